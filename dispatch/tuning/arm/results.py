"""Arm's result files, and reducing them as `GemmTuner.py` does."""

import json
import math
import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from ...arrays.wording import quoted
from ...runtime.atomic import replacing
from ...runtime.small_files import read_bytes
from ...workloads.csv_files import MAX_FILE_BYTES, listed
from ...workloads.products import Shape
from .strategies import IMAGE_FLAG, STRATEGIES, Strategy

SUFFIXES = (".gemmtuner_benchmark", ".gemm_benchmark", ".mlgo_benchmark")
TIMER = "OpenCLTimer"


class Run(NamedTuple):
    """One shape in one configuration. Arm's files name no backend."""

    shape: Shape
    type: str
    strategy: Strategy
    values: tuple[int, ...]
    backend: str | None = None

    @property
    def key(self) -> str:
        return f"{self.shape},{self.type}"

    @property
    def spelled(self) -> str:
        """Its configuration, with flags as True and False."""
        return ",".join(map(str, list(self.strategy.config(self.values).values())[1:]))


class Record(NamedTuple):
    """Means in milliseconds. Without `kernel_ms`, the device refused the configuration."""

    path: Path
    run: Run
    reshape_ms: float
    kernel_ms: float | None

    @property
    def total_ms(self) -> float:
        return math.inf if self.kernel_ms is None else self.reshape_ms + self.kernel_ms


def write_result(folder: Path, run: Run, milliseconds: Sequence[float]) -> Path:
    """Arm's script reads no other timer's name, so ours has it on every backend."""
    numbers = ",".join(map(str, (*run.shape, *run.values)))
    options = f"--iterations={len(milliseconds)} --backend={run.backend}"
    command = f"./{run.strategy.test} --example_args={numbers},--type={run.type} {options}"
    kernel = f"{TIMER}/gemm_mm_{run.strategy.key} #0"
    outcome = {"measurements": {kernel: {"raw": list(milliseconds), "unit": "ms"}}}
    name = f"{run.backend}_{run.strategy.key}_{run.type}_{numbers.replace(',', '-')}"
    path = folder / f"{name}{SUFFIXES[0]}"
    write_json(path, {"CommandLine": command, "tests": {f"Examples/{run.strategy.test}": outcome}})
    return path


def write_json(path: Path, document: object) -> None:
    with replacing(path) as file:
        file.write(f"{json.dumps(document, indent=2)}\n".encode())


def read_results(folder: Path) -> list[Record]:
    """In path order. A bad file is a ValueError that names it."""
    # macOS leaves a "._" twin beside each file that it copies to another file system.
    paths = sorted(
        path
        for path in folder.rglob("*")
        if path.name.endswith(SUFFIXES) and not path.name.startswith("._") and path.is_file()
    )
    if not paths:
        raise ValueError(f"there is no *{' or *'.join(SUFFIXES)} file below {folder}")
    records = []
    for path in paths:
        try:
            records.append(_record(path, json.loads(read_bytes(path, MAX_FILE_BYTES))))
        except json.JSONDecodeError as error:
            raise ValueError(f"{path}: not valid JSON: {error}") from None
        except KeyError as error:
            raise ValueError(f"{path}: it lacks {error}") from None
        except (AttributeError, TypeError, RecursionError):
            raise ValueError(f"{path}: not laid out as a benchmark's result") from None
        except ValueError as error:
            raise ValueError(f"{path}: {error}") from None
    return records


def keep_fastest(records: Sequence[Record], tolerance_ms: float) -> list[Record]:
    """Per shape, type and strategy, those less than the tolerance behind, fastest first."""
    groups: dict[tuple[str, str], list[Record]] = {}
    for record in records:
        if record.kernel_ms is not None:
            groups.setdefault((record.run.key, record.run.strategy.name), []).append(record)
    kept = []
    for group in groups.values():
        first, *others = sorted(group, key=lambda record: record.total_ms)
        kept += [first, *(r for r in others if r.total_ms - first.total_ms < tolerance_ms)]
    return kept


def by_shape(records: Sequence[Record]) -> dict[str, list[Record]]:
    """Fastest first, with ties in path order."""
    groups: dict[str, list[Record]] = {record.run.key: [] for record in records}
    for record in sorted(records, key=lambda record: (record.total_ms, record.path)):
        groups[record.run.key].append(record)
    return groups


def output_files(kept: Sequence[Record]) -> dict[str, dict[str, Any]]:
    selection = {key: group[0].run.strategy.name for key, group in by_shape(kept).items()}
    files: dict[str, dict[str, Any]] = {"gemm_type_selection.json": selection}
    for _, run, reshape_ms, kernel_ms in kept:
        shapes = files.setdefault(f"gemm_config_{run.strategy.name.lower()}.json", {})
        shapes.setdefault(run.key, []).append(
            {
                "GEMMConfig": run.spelled,
                "OpenCL_Timer_ms_reshape": str(reshape_ms),
                "OpenCL_Timer_ms_kernel": str(kernel_ms),
            }
        )
    return files


def most_voted(fastest: Sequence[Record]) -> dict[str, tuple[str, int]]:
    """For each strategy, the configuration that is most often among these, and how often."""
    votes: dict[str, Counter[str]] = {}
    for _, run, *_ in fastest:
        votes.setdefault(run.strategy.name, Counter())[run.spelled] += 1
    return {name: counts.most_common(1)[0] for name, counts in votes.items()}


def _record(path: Path, document: Any) -> Record:
    if len(document["tests"]) != 1:
        raise ValueError(f"it has {len(document['tests'])} tests, not one")
    ((test, outcome),) = document["tests"].items()
    strategy = next((s for s in STRATEGIES if s.test == test.rpartition("/")[2]), None)
    if strategy is None:
        raise ValueError(
            f"the test {quoted(test)} is none of {', '.join(s.test for s in STRATEGIES)}"
        )
    reshape_ms: float = 0  # Arm writes an absent time as "0".
    kernel_ms = None
    for name, measured in outcome["measurements"].items():
        timer, _, kernel = name.partition("/")
        if timer != TIMER or measured["unit"] != "ms":
            raise ValueError(f"it has {timer} in {measured['unit']}, not {TIMER} in ms")
        times = [float(time) for time in measured["raw"]]
        if not times or not all(0 <= time < math.inf for time in times):
            raise ValueError(f"the times of {name!r} are {measured['raw']}")
        if "reshape" in kernel.partition(" ")[0].split("_"):
            reshape_ms += sum(times) / len(times)
        else:
            kernel_ms = (kernel_ms or 0) + sum(times) / len(times)
    return Record(path, _run(document["CommandLine"], strategy), reshape_ms, kernel_ms)


def _run(command: str, strategy: Strategy) -> Run:
    # Looking for the options, unlike splitting the line, is blind to switches and paths.
    options = dict(re.findall(r"--(example_args|type|backend)=[\"']?([\w,]*)", command))
    if "example_args" not in options:
        raise ValueError("its CommandLine has no --example_args")
    words = options["example_args"].rstrip(",").split(",")
    if len(words) == 3 + len(strategy.columns) and strategy.columns[-1].name == IMAGE_FLAG:
        words.append("0")
    if len(words) != 4 + len(strategy.columns) or not all(map(str.isdecimal, words)):
        wanted = listed(strategy.columns)
        raise ValueError(f"example_args is {options['example_args']!r}, not M,N,K,B,{wanted}")
    numbers = tuple(map(int, words))
    kind = options.get("type", "f32").rstrip(",")
    return Run(Shape(*numbers[:4]), kind, strategy, numbers[4:], options.get("backend"))
