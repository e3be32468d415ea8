"""What the system says about its CPUs."""

import contextlib
import functools
import importlib
import math
import os
import re
from collections.abc import Iterator
from pathlib import Path

# In mountinfo: the group at the mount's root, the mount's place, its version and its controllers.
_CGROUP_MOUNT = re.compile(r"^\S+ \S+ \S+ (\S+) (\S+) .* - (cgroup2?) \S+ (\S+)$", re.MULTILINE)


def usable_cpus(root: Path = Path("/")) -> int:
    """The lesser of the CPU affinity and the cgroup quota."""
    if hasattr(os, "sched_getaffinity"):
        affinity = len(os.sched_getaffinity(0))
    else:
        affinity = os.cpu_count() or 1
    return min([affinity, *_cgroup_quotas(root)])


def default_threads() -> int:
    """The usable CPUs, or fewer if OpenMP's variable says so, as launchers of many ranks do."""
    outermost = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    usable, wanted = usable_cpus(), int(outermost) if outermost.isdecimal() else 0
    return min(usable, wanted or usable)


def cpu_fields() -> dict[str, str]:
    """What Linux says of the first CPU. It would take milliseconds to describe them all."""
    fields = {}
    with contextlib.suppress(OSError), open("/proc/cpuinfo", errors="replace") as file:
        while line := file.readline().strip():
            name, _, value = line.partition(":")
            fields[name.strip()] = value.strip()
    return fields


def cpu_features() -> dict[str, bool]:
    """As NumPy's own probe found them."""
    return dict(importlib.import_module("numpy._core._multiarray_umath").__cpu_features__)


@functools.cache
def cache_bytes(level: int) -> int:
    """The size of the first CPU's data cache of that level, or 0 if the system does not say."""
    for folder in Path("/sys/devices/system/cpu/cpu0/cache").glob("index*"):
        size = _read(folder / "size").removesuffix("K")
        is_wanted = (
            _read(folder / "level") == str(level) and _read(folder / "type") != "Instruction"
        )
        if is_wanted and size.isdecimal():
            return int(size) << 10
    return 0


def _cgroup_quotas(root: Path) -> Iterator[int]:
    for folder in _cgroup_folders(root):
        version_1 = [_read(folder / "cpu.cfs_quota_us"), _read(folder / "cpu.cfs_period_us")]
        limit = _read(folder / "cpu.max").split() or version_1
        if len(limit) == 2 and all(word.isdecimal() and int(word) for word in limit):
            yield math.ceil(int(limit[0]) / int(limit[1]))


def _cgroup_folders(root: Path) -> Iterator[Path]:
    """Those of this process's CPU group and of its parents, whose limits bind too."""
    groups = {}
    for membership in _read(root / "proc/self/cgroup").splitlines():
        controllers, _, group = membership.partition(":")[2].partition(":")
        if not controllers or "cpu" in controllers.split(","):
            groups["cgroup" if controllers else "cgroup2"] = Path(group)
    for top, place, kind, options in _CGROUP_MOUNT.findall(_read(root / "proc/self/mountinfo")):
        if kind in groups and (kind == "cgroup2" or "cpu" in options.split(",")):
            # A container's mount starts at its own group, and not at the top of the hierarchy.
            is_inside = groups[kind].is_relative_to(top := _unescaped(top))
            path = groups[kind].relative_to(top) if is_inside else Path()
            mount = root / _unescaped(place).lstrip("/")
            yield from (mount / part for part in (path, *path.parents))


def _unescaped(path: str) -> str:
    return re.sub(r"\\([0-7]{3})", lambda code: chr(int(code[1], 8)), path)


def _read(path: Path) -> str:
    try:
        return path.read_text(errors="replace").strip()
    except OSError:
        return ""
