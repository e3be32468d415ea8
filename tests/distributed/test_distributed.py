import os
import subprocess
import sys

import numpy as np
import pytest

import support
from dispatch import Table
from dispatch.distributed.placement import place


@pytest.mark.parametrize("ranks", [2, 3])
def test_on_real_ranks(cpu_backend, tmp_path, ranks):
    # Run through mpi4py, a failed assertion aborts every rank.
    arguments = (
        "-W",
        "error",
        "-m",
        "mpi4py",
        support.ROOT / "tests/distributed/on_ranks.py",
        tmp_path,
        cpu_backend,
    )
    paths = os.pathsep.join([str(support.ROOT / "tests"), os.environ.get("PYTHONPATH", "")])
    done = support.run(*arguments, prefix=support.mpiexec(ranks), env={"PYTHONPATH": paths})
    assert done.stdout.split() == ["finished", *map(str, range(ranks))]


@pytest.mark.parametrize(
    ("failure", "error"),
    [("1 / 0", "ZeroDivisionError"), ("signal.raise_signal(signal.SIGINT)", "KeyboardInterrupt")],
)
def test_the_documented_launch_ends_the_job_when_one_rank_fails(tmp_path, failure, error):
    # An abort may lose what a rank has printed, so they write to files.
    script = (
        "import signal, sys, numpy, dispatch\n"
        "signal.signal(signal.SIGINT, signal.default_int_handler)\n"
        "sharded = dispatch.distributed.ShardedTableGroup([numpy.ones((1, 1), 'f')])\n"
        "sys.stderr = open(str(sharded.comm.rank), 'w', buffering=1)\n"
        "print(sharded.embedding_bag([0], [0, 1]), file=sys.stderr)\n"
        "sharded.comm.Barrier()\n"
        f"{failure} if sharded.comm.rank else sharded.embedding_bag([0], [0, 1])"
    )
    command = [*support.mpiexec(2), sys.executable, "-m", "mpi4py", "-c", script]
    assert subprocess.run(command, capture_output=True, timeout=120, cwd=tmp_path).returncode
    waiting, failing = ((tmp_path / rank).read_text().splitlines() for rank in "01")
    assert waiting == failing[:1] == ["[[1.]]"]
    assert failing[-1].startswith(error)


def test_only_a_table_above_an_even_share_is_cut():
    heights = (100, 10, 30, 20, 20)
    tables = {t: Table.from_array(np.zeros((rows, 1))) for t, rows in enumerate(heights)}
    shards = place(tables, 3, None)
    assert shards[:3] == [(0, 0, 0, 34), (0, 1, 34, 68), (0, 2, 68, 100)]
    assert shards[3:] == [(1, 0, 0, 10), (2, 2, 0, 30), (3, 0, 0, 20), (4, 1, 0, 20)]


def test_without_mpi4py_the_error_says_what_to_install():
    script = """
        import sys, dispatch
        sys.modules["mpi4py"] = None
        dispatch.distributed.ShardedTableGroup([])
    """
    assert "pip install '.[mpi]'" in support.run_script(script, status=1).stderr
