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
    done = support.run(*arguments, prefix=support.mpiexec(ranks))
    assert done.stdout.split() == ["finished", *map(str, range(ranks))]


@pytest.mark.parametrize("failure", ["1 / 0", "signal.raise_signal(signal.SIGINT)"])
def test_the_documented_launch_ends_the_job_when_one_rank_fails(failure):
    script = (
        "import signal, dispatch\n"
        "signal.signal(signal.SIGINT, signal.default_int_handler)\n"
        "sharded = dispatch.distributed.ShardedTableGroup([[[1.0]]])\n"
        f"{failure} if sharded.comm.rank else sharded.embedding_bag([0], [0, 1])"
    )
    command = [*support.mpiexec(2), sys.executable, "-m", "mpi4py", "-c", script]
    assert subprocess.run(command, capture_output=True, timeout=120).returncode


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
