import json
import shutil
import signal
import subprocess
import sys

import pytest

import dispatch
import support
from dispatch.runtime import store
from support import W

FIXTURE = support.ROOT / "tests/stored/tuning-v1.json"
WRITER = """
import sys
from dispatch.runtime import store
def add(name):
    winner = store.Winner("numpy", "kernel", {}, 1, 1.0)
    assert store.add(sys.argv[1], [store.Entry("op", name, "cpu", 1, {"numpy": "1"}, (winner,))])
"""


@pytest.fixture
def path(fresh_dispatch, monkeypatch, tmp_path):
    monkeypatch.setenv("DISPATCH_CACHE_DIR", str(tmp_path))
    return tmp_path / "tuning.json"


def tune():
    return dispatch.tune("embedding_bag", W, [[0, 3]], backend="numpy", budget=60)


def is_tuned():
    return dispatch.explain("embedding_bag", W, [[0, 3]], backend="numpy").tuned


def signatures(path):
    return {entry.signature for entry in store.entries(str(path.parent))}


def test_format_1_opens_and_survives_a_write(path):
    shutil.copy(FIXTURE, path)
    (entry,) = store.entries(str(path.parent))
    assert (entry.op, entry.thread_limit, sorted(entry.builds)) == (
        "embedding_bag",
        2,
        ["avx2", "numpy"],
    )
    assert entry.ranking[0][:4] == ("avx2", "embedding_bag_avx2", {"prefetch": 32}, 2)
    assert tune().saved
    assert entry in store.entries(str(path.parent))
    assert dispatch.info()["tuning_store"] == {"path": str(path), "entries": 2}


def test_eight_processes_lose_no_entry(path):
    script = WRITER + "print(flush=True); input()\nfor n in range(10): add(f'{sys.argv[2]} {n}')"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    writers = [
        subprocess.Popen([sys.executable, "-c", script, path.parent, str(n)], **pipes)
        for n in range(8)
    ]
    for writer in writers:
        writer.stdout.readline()
    for writer in writers:
        writer.stdin.write(b"\n")
        writer.stdin.flush()
    for writer in writers:
        writer.communicate()
        assert writer.returncode == 0
    assert signatures(path) == {f"{writer} {n}" for writer in range(8) for n in range(10)}


def test_a_writer_killed_while_it_holds_the_lock_damages_nothing(path):
    script = (
        WRITER
        + "add('kept')\nimport os\nos.replace = lambda *_: os.kill(os.getpid(), 9)\nadd('lost')"
    )
    support.run("-c", script, path.parent, status=-signal.SIGKILL)
    assert list(path.parent.glob(".*.partial"))
    assert signatures(path) == {"kept"}
    assert tune().saved
    assert len(signatures(path)) == 2
    assert not list(path.parent.glob(".*.partial"))


@pytest.mark.parametrize(
    "content",
    [b"", b'{"version": 1, "entr', b"\xff\x00\xfe", b"[]", b'{"version": 1}', b"[" * 9999],
)
def test_a_corrupt_store_is_a_warning_and_is_kept_aside(path, content):
    path.write_bytes(content)
    with pytest.warns(dispatch.TuningWarning, match="is ignored"):
        assert dispatch.call("embedding_bag", W, [[0, 3]]).tolist() == [[9, 90]]
    with pytest.warns(dispatch.TuningWarning, match="started anew"):
        assert tune().saved
    assert is_tuned()
    assert path.with_name("tuning.json.damaged").read_bytes() == content


def test_damaged_entries_do_not_hide_the_others(path):
    document = json.loads(FIXTURE.read_text())
    (good,) = document["entries"]
    no_threads = {**good, "ranking": [{**good["ranking"][0], "threads": 0}]}
    document["entries"] = [
        None,
        5,
        {},
        {**good, "builds": []},
        {**good, "ranking": []},
        no_threads,
        good,
    ]
    path.write_text(json.dumps(document))
    with pytest.warns(dispatch.TuningWarning, match="left out: 6"):
        assert signatures(path) == {good["signature"]}


def test_a_newer_format_is_neither_read_nor_overwritten(path):
    path.write_text('{"version": 2}')
    with pytest.warns(dispatch.TuningWarning, match="format 2.*upgrade"):
        assert not tune().saved
        assert is_tuned()
    assert path.read_text() == '{"version": 2}'


def test_a_read_only_store_is_a_warning_and_the_process_keeps_the_result(path):
    shutil.copy(FIXTURE, path)
    path.chmod(0o444)
    with pytest.warns(dispatch.TuningWarning, match="read-only"):
        assert not tune().saved
    assert is_tuned()
    assert path.read_bytes() == FIXTURE.read_bytes()


def test_a_folder_that_cannot_be_made_is_a_warning(path):
    path.touch()
    with dispatch.using(cache_dir=path / "below a file"):
        with pytest.warns(dispatch.TuningWarning, match="cannot be written"):
            assert not tune().saved
        assert is_tuned()
