import os

import pytest

import dispatch
import support
from dispatch.runtime.cpus import usable_cpus
from dispatch.runtime.policy import current_settings
from dispatch.runtime.settings import load_settings
from support import W

FILE = 'threads = 3\nbackend = "a"\nprefer = ["b", "c"]\n\n[ops.embedding_bag]\nbackend = "numpy"\n'


@pytest.fixture
def config(tmp_path, monkeypatch, fresh_dispatch):
    path = tmp_path / "dispatch.toml"
    path.write_text(FILE)
    monkeypatch.setenv("DISPATCH_CONFIG", str(path))
    return path


def test_the_file_can_name_a_backend_for_one_op(config):
    assert dispatch.explain("embedding_bag", W, [[0]])[::2][:2] == ("numpy", "named")
    with pytest.raises(dispatch.BackendError, match="'a' is not installed"):
        dispatch.call("quantize_rowwise", W)


def test_using_beats_the_environment_which_beats_the_file(config, monkeypatch):
    monkeypatch.setenv("DISPATCH_BACKEND", " Env ")
    monkeypatch.setenv("DISPATCH_NUM_THREADS", "")
    settings = current_settings()
    assert (settings.named_backend("embedding_bag"), settings.threads, settings.prefer) == (
        "env",
        3,
        ("b", "c"),
    )
    with dispatch.using(backend="block", threads=9):
        assert (current_settings().named_backend("embedding_bag"), dispatch.get_num_threads()) == (
            "block",
            9,
        )


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
def test_files_as_windows_saves_them(config, encoding):
    config.write_bytes(("# café\n" + FILE).replace("\n", "\r\n").encode(encoding))
    assert load_settings().threads == 3


def test_a_relative_cache_folder_is_beside_the_file(config, monkeypatch):
    monkeypatch.delenv("DISPATCH_CACHE_DIR")
    config.write_text('cache_dir = "cache"')
    assert load_settings().cache_dir == str(config.parent / "cache")


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"threads = ", "not valid TOML"),
        (b"\n\nbackend = avx2", "line 3"),
        (b"thread = 2", "did you mean 'threads'"),
        (b"threads = 0", "from 1 to"),
        (b"threads = 2.5", "not 2.5"),
        (b"threads = true", "not True"),
        (b"prefer = [1]", "prefer must be a list"),
        (b'backend = "a, b"', "one backend"),
        (b'tuning = "on"', "'stored' or 'off'"),
        (b"ops = 3", "ops must hold tables"),
        (b"[ops.embedding_bag]\nthreads = 1", "`backend` alone"),
        (b'[ops.embeding_bag]\nbackend = "numpy"', "did you mean 'embedding_bag'"),
        (b"\n# \xe9", "line 2 is not UTF-8; save the file as UTF-8"),
        ("threads = 2".encode("utf-16"), "line 1 is not UTF-8"),
        pytest.param(b"#" * 1_000_001, "the limit of 1,000,000 bytes", id="too large"),
        (b'prefer = ["nunpy"]', "did you mean 'numpy'"),
    ],
)
def test_a_malformed_file_is_named_with_the_cause(config, content, cause):
    config.write_bytes(content)
    with pytest.raises(dispatch.ConfigError, match=cause) as raised:
        dispatch.call("embedding_bag", W, [[0]])
    assert str(config) in str(raised.value)


def test_only_a_named_file_must_exist(config, monkeypatch):
    config.unlink()
    with pytest.raises(dispatch.ConfigError, match="No such file"):
        load_settings()
    monkeypatch.delenv("DISPATCH_CONFIG")
    monkeypatch.setenv("XDG_CONFIG_HOME", str(config.parent))
    assert load_settings().threads == usable_cpus()


def test_a_bad_variable_is_named(config, monkeypatch):
    monkeypatch.setenv("DISPATCH_NUM_THREADS", "many")
    with pytest.raises(dispatch.ConfigError, match="DISPATCH_NUM_THREADS.*'many'"):
        dispatch.get_num_threads()


@pytest.mark.parametrize(
    ("threads", "error"), [(0, ValueError), (-1, ValueError), (1.5, TypeError)]
)
def test_a_bad_thread_count_changes_nothing(config, threads, error):
    with pytest.raises(error, match="threads must be"):
        dispatch.set_num_threads(threads)
    assert dispatch.get_num_threads() == 3


def test_backends_names_apply_however_they_are_written(add_plugin, monkeypatch):
    add_plugin("avx1024", "raise SystemExit('a disabled plugin was imported')")
    monkeypatch.setenv("DISPATCH_DISABLE", "AVX-1024, avx10, absent")
    assert current_settings().disable == ("avx1024", "avx10", "absent")
    for name in ("avx_1024", "dispatch-avx1024"):
        with dispatch.using(prefer=name):
            assert current_settings().prefer == ("avx1024",)
    assert dispatch.explain("lengths_to_offsets", [1], backend="Num-Py").backend == "numpy"
    for slip in ("avx1042", "avx102", "avx1024f", "avz1024"):
        with pytest.raises(ValueError, match=f"did you mean 'avx1024'.*{slip}"):
            dispatch.using(disable=[slip]).__enter__()


def quota(folder, microseconds):
    return {f"{folder}/cpu.cfs_quota_us": microseconds, f"{folder}/cpu.cfs_period_us": 100000}


V2 = "/ /sys/fs/cgroup rw shared:4 - cgroup2 cgroup2 rw"
V1 = "{} rw,relatime - cgroup cgroup rw,cpu,cpuacct".format


@pytest.mark.parametrize(
    ("membership", "mount", "files", "expected"),
    [
        ("0::/", V2, {"sys/fs/cgroup/cpu.max": "max 100000"}, 8),
        ("0::/", V2, {"sys/fs/cgroup/cpu.max": "250000 100000"}, 3),
        ("0::/pod/app", V2, {"sys/fs/cgroup/pod/cpu.max": "200000 100000"}, 2),
        ("0::/unseen", V2, {"sys/fs/cgroup/cpu.max": "1600000 100000"}, 8),
        ("4:cpu,cpuacct:/docker/1", V1("/docker/1 /cg/cpu"), quota("cg/cpu", 50000), 1),
        ("4:cpu,cpuacct:/docker/1/job", V1("/docker/1 /cg/cpu"), quota("cg/cpu/job", 200000), 2),
        ("4:cpu,cpuacct:/docker/1", V1("/docker/1 /cg/cpu"), quota("cg/cpu/docker", 200000), 8),
        ("4:cpuacct,cpu:/job\n3:cpuset:/", V1("/ /cgroup"), quota("cgroup/job", 300000), 3),
        ("4:cpu:/a b", V1(r"/a\040b /c\040d"), quota("c d", 300000), 3),
        ("4:cpu:/elsewhere", V1("/docker/1 /cgroup"), quota("cgroup", 400000), 4),
        ("4:cpu:/", V1("/ /cgroup"), quota("cgroup", -1), 8),
        ("damaged", "damaged - cgroup", {}, 8),
    ],
)
def test_threads_default_to_the_lesser_of_affinity_and_quota(
    tmp_path, monkeypatch, membership, mount, files, expected
):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(8), raising=False)
    mounts = f"20 1 8:1 / / rw - ext4 /dev/sda rw\n30 20 0:33 {mount}"
    contents = {"proc/self/cgroup": membership, "proc/self/mountinfo": mounts, **files}
    for name, text in contents.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{text}\n")
    assert usable_cpus(tmp_path) == expected


@pytest.mark.parametrize(
    ("openmp", "own", "expected"),
    [("1", "", 1), ("1,4", "", 1), ("1", "3", 3), ("9999", "", None), ("many", "", None)],
)
def test_openmps_variable_lowers_the_default(monkeypatch, openmp, own, expected):
    monkeypatch.setenv("OMP_NUM_THREADS", openmp)
    monkeypatch.setenv("DISPATCH_NUM_THREADS", own)
    assert load_settings().threads == (expected or usable_cpus())


def test_a_using_block_stays_out_of_a_thread_that_inherits_its_context():
    support.run_script("""
        import contextvars, sys, threading, types
        if not getattr(sys.flags, "thread_inherit_context", False):  # As free-threaded Python has.
            flags = {name: getattr(sys.flags, name) for name in dir(sys.flags) if name[0] != "_"}
            sys.flags = types.SimpleNamespace(**{**flags, "thread_inherit_context": 1})
        import dispatch

        seen = []
        with dispatch.using(threads=77):
            look = lambda: seen.append(dispatch.get_num_threads())
            thread = threading.Thread(target=contextvars.copy_context().run, args=[look])
            thread.start()
            thread.join()
            look()
        assert seen == [dispatch.get_num_threads(), 77]
    """)
