"""The checks that test_distributed.py runs on every rank of an mpiexec."""

import gc
import resource
import signal
import sys
from pathlib import Path

import numpy as np
import pytest
from mpi4py import MPI

import dispatch
from dispatch.distributed import ShardedTableGroup
from dispatch.ops.bags.table_batched_embedding_bag import SPEC
from dispatch.optim import Adagrad
from dispatch.plugin import Arguments
from dispatch.testing.compare import compare, expected_result
from dispatch.workloads.samples import random_feature_bags, random_table
from support import bag_forms

comm = MPI.COMM_WORLD
RANK, LAST = comm.Get_rank(), comm.Get_size() - 1
FOLDER, CPU_BACKEND = Path(sys.argv[1]), sys.argv[2]
rng = np.random.default_rng(RANK + 1)


def make_group(dims):
    same = np.random.default_rng(0)
    forms = (
        (40_000, "int8", "split"),
        (50, "float16", "plain"),
        (2, "int4", "tbe"),
        (30, "float32", "plain"),
    )
    tables = [
        random_table(same, rows, dim, *storage)
        for (rows, *storage), dim in zip(forms, dims, strict=True)
    ]
    return dispatch.TableGroup(
        tables, [1, 0, 2, 3, 0], [None, same.integers(-1, 50, 70), None, None]
    )


def batch_for(group, size):
    return random_feature_bags(rng, group, rng.integers(0, 6, (len(group.dims), size)))


def agrees(sharded, group, *bags, **options):
    expected = expected_result(SPEC, *SPEC.examine(Arguments(group, *bags, **options)))
    compare(sharded.embedding_bag(*bags, **options), expected)


def results_equal_the_one_process_result():
    for dims, modes in (
        ((16, 5, 9, 0), ("sum", "mean", "max")),
        ((8,) * 4, ("none", "max", "mean")),
    ):
        group = make_group(dims)
        for shift, limit in enumerate((None, 0, 10**9)):
            sharded = ShardedTableGroup(group, max_table_bytes=limit, mmap=limit is None)
            assert (len(sharded.shards) == 4) == (limit == 10**9)
            # Each rank has its own mode and batch size, which in turn is 0.
            for turn in range(3):
                indices, offsets = batch_for(group, 3 * ((turn + shift + 2 * RANK) % 3))
                options = {"mode": modes[(turn + RANK) % 3]}
                agrees(sharded, group, indices, offsets, **options)
                if options["mode"] in ("sum", "mean"):
                    options["per_sample_weights"] = rng.standard_normal(len(indices))
                indices[::4] = -1
                agrees(
                    sharded,
                    group,
                    indices.astype(np.int32),
                    lengths=np.diff(offsets),
                    bounds="skip",
                    **options,
                )


def hashed_ids_mixed_modes_and_narrow_results():
    group = make_group((8,) * 4)
    sharded = ShardedTableGroup(group, max_table_bytes=1000)
    mixed = np.roll(["sum", "max", "mean", "max", "sum"], RANK)
    for mode, dtype, out_dtype in ((mixed, np.uint64, "bfloat16"), ("none", np.int64, "float16")):
        indices, offsets = batch_for(group, 3)
        hashed = rng.integers(-(2**63), 2**63, len(indices)).astype(dtype)
        options = {"mode": mode, "bounds": "wrap", "out_dtype": out_dtype}
        agrees(sharded, group, hashed, offsets, **options)
        assert sharded.embedding_bag(hashed, offsets, **options).dtype.name == out_dtype


def trained_group():
    same = np.random.default_rng(0)
    tables = [random_table(same, rows, 8, "float32") for rows in (400, 50, 9, 2)]
    return dispatch.TableGroup(tables, [1, 0, 3, 0], [None, same.integers(-1, 50, 70), None, None])


def training_equals_one_process_on_all_batches():
    mixed = ["sum", "mean", "mean", "sum"]
    for limit, mode in ((None, "none"), (0, mixed), (10**9, "mean"), (0, "none")):
        group = trained_group()
        sharded = ShardedTableGroup(group, max_table_bytes=limit, mmap=False)
        ours, whole = (Adagrad([0.1, 0.5, 9, 0.3], initial_accumulator_value=1) for _ in range(2))
        for turn in range(3):
            lengths = rng.integers(0, 6, (4, 3 * ((turn + RANK) % 3)))
            ids, pools = rng.integers(-999, 999, lengths.sum()), mode != "none"
            grad = rng.standard_normal((lengths.shape[1], 32) if pools else (len(ids), 8))
            weights = rng.random(len(ids)) if pools and RANK == 1 else None
            options = {"mode": mode, "bounds": "wrap"}
            sharded.update(
                ids, None, grad, ours, lengths=lengths, per_sample_weights=weights, **options
            )

            def joined(values, lengths=lengths):
                parts = comm.allgather(np.split(values, np.cumsum(lengths.sum(axis=1))[:-1]))
                return np.concatenate([own[feature] for feature in range(4) for own in parts])

            options["lengths"] = np.hstack(comm.allgather(lengths))
            if pools:
                options["per_sample_weights"] = joined(
                    np.ones(len(ids)) if weights is None else weights
                )
            grad = np.vstack(comm.allgather(grad)) if pools else joined(grad)
            dispatch.ops.table_batched_update(
                group, joined(ids), None, grad, whole, backend="numpy", **options
            )
        own = [shard for shard in sharded.shards if shard.rank == RANK]
        assert ours.step == 3 and ours.lr == whole.lr and len(ours.state) == len(own)
        for position, (table, _, start, stop) in enumerate(own):
            rows = sharded.local.tables[position].data, ours.state[position][0]
            wanted = group.tables[table].data, whole.state[table][0]
            np.testing.assert_allclose(rows, np.stack(wanted)[:, start:stop], 1e-5, 1e-5)


def a_bad_update_changes_no_rank():
    sharded = ShardedTableGroup(trained_group(), max_table_bytes=0, mmap=False)
    before = [array.copy() for array in sharded.local.arrays()]
    stale = Adagrad(1)
    stale.state = [[np.zeros(1, np.float32)]]
    for fault, error, match in (
        ({"indices": [0, 400, 1, 399]}, IndexError, "400"),
        ({"grad": np.ones((1, 8))}, ValueError, "grad has shape"),
        ({"mode": "max"}, ValueError, "not 'max'"),
        ({"mode": "none", "grad": np.ones((4, 8))}, ValueError, "on every rank"),
        ({"optimizer": Adagrad([1, 2])}, ValueError, "rates for 2 tables"),
        ({"optimizer": stale}, ValueError, "state for 1 tables"),
        ({"optimizer": 0.1}, TypeError, "dispatch.optim"),
        ({"backend": "absent"}, dispatch.BackendError, "absent"),
    ):
        optimizer = Adagrad(1)
        given = {"indices": [0, 0, 1, 399], "grad": np.ones((1, 32)), "optimizer": optimizer}
        given |= fault if RANK == LAST else {}
        with dispatch.using(backend=given.pop("backend", None)), pytest.raises(error, match=match):
            sharded.update(offsets=range(5), **given)
        assert (optimizer.step, optimizer.state) == (0, ())
        assert all(map(np.array_equal, sharded.local.arrays(), before))


def a_rank_may_hold_nothing():
    group = dispatch.TableGroup([np.eye(3, dtype=np.float32)])
    sharded = ShardedTableGroup(group, max_table_bytes=99)
    assert (sharded.local is None) == (RANK > 0)
    agrees(sharded, group, *batch_for(group, 4))
    sgd = dispatch.optim.SGD(1)
    sharded.update([1], [0, 1], [[1, 0, 2]], sgd)
    stepped = [[-comm.size, 1, -2 * comm.size]]
    assert sgd.step == 1 and sharded.embedding_bag([1], [0, 1]).tolist() == stepped


def features_may_come_by_name():
    names, unnamed = list("abcde"), make_group((4, 3, 2, 1))
    parts = unnamed.tables, unnamed.feature_table_map, unnamed.index_remapping
    group = dispatch.TableGroup(*parts, names)
    sharded = ShardedTableGroup(group, max_table_bytes=0)
    assert (sharded.feature_names, sharded.columns) == (group.feature_names, group.columns)
    indices, offsets = batch_for(group, 3)
    expected = sharded.embedding_bag(indices, offsets)
    edges = {name: offsets[3 * t : 3 * t + 4] for t, name in enumerate(names)}
    features = {name: (indices[e[0] : e[-1]], e - e[0]) for name, e in reversed(edges.items())}
    # Each rank has another form.
    frames = bag_forms.installed(bag_forms.FRAMES)
    for bags in (
        bag_forms.frame(frames[RANK % len(frames)], features),
        bag_forms.column("null_objects", indices, offsets),
    ):
        assert (sharded.embedding_bag(bags) == expected).all()
    with pytest.raises(ValueError, match="lacks the feature 'e'"):
        sharded.embedding_bag({name: [0] for name in (names[:-1] if RANK == LAST else names)})
    with pytest.raises(ValueError, match=f"rank {LAST} was given other tables"):
        ShardedTableGroup(unnamed if RANK == LAST else group)


def each_rank_maps_only_its_shard():
    group, path = make_group((64, 8, 8, 8)), FOLDER / "group.safetensors"
    if RANK == 0:
        group.save(path)
    comm.Barrier()
    sharded = ShardedTableGroup(path)
    gc.collect()
    spans = [
        line.split()[0].split("-")
        for line in Path("/proc/self/maps").read_text().splitlines()
        if str(path) in line
    ]
    mapped = sum(int(end, 16) - int(start, 16) for start, end in spans)
    assert sharded.local.nbytes <= mapped < group.nbytes / (LAST + 1) + 100_000
    agrees(sharded, group, *batch_for(group, 5))


def many_tables_keep_no_files_open():
    path, limits = FOLDER / "many.safetensors", resource.getrlimit(resource.RLIMIT_NOFILE)
    group = dispatch.TableGroup([np.full((2, 1), t, np.float32) for t in range(600)])
    if RANK == 0:
        group.save(path)
    comm.Barrier()
    resource.setrlimit(resource.RLIMIT_NOFILE, (128, limits[1]))
    sharded = ShardedTableGroup(path)
    resource.setrlimit(resource.RLIMIT_NOFILE, limits)
    assert sharded.embedding_bag([0] * 600, range(601)).tolist() == [[*range(600)]]
    with pytest.raises(AttributeError, match="local cannot be changed"):
        sharded.local = group


def too_large_a_count_is_raised_on_all():
    sharded = ShardedTableGroup([np.zeros((1, 2**20), np.float32)])
    with pytest.raises(ValueError, match="2,147,483,648 values"):
        sharded.embedding_bag([], lengths=np.zeros(2**11 * (RANK == LAST), int))


def an_error_on_one_rank_is_raised_on_all():
    group = make_group((4, 4, 4, 4))
    sharded = ShardedTableGroup(group)
    indices, offsets = np.zeros(5, int), np.arange(6)
    for error, match, bad, options in (
        (IndexError, r"2 at position 2 \(feature 2, bag 0\)", (indices + 2, offsets), {}),
        (ValueError, "must not decrease", (indices, [0, 3, 1, 3, 4, 5]), {}),
        (ValueError, r"5 \* batch \+ 1", (indices, offsets[1:]), {}),
        (TypeError, "integers", (indices * 1.0, offsets), {}),
        (ValueError, "mode must be", (indices, offsets), {"mode": "avg"}),
        (RuntimeWarning, "skipped 1 ", (indices + 2, offsets), {"bounds": "warn"}),
    ):
        with pytest.raises(error, match=match if RANK == LAST else f"on rank {LAST}: .*{match}"):
            sharded.embedding_bag(*bad, **options) if RANK == LAST else sharded.embedding_bag(
                indices, offsets
            )
        agrees(sharded, group, indices, offsets)
    # This one strikes while a rank answers the others.
    with (
        dispatch.using(backend="absent" if RANK == 0 else None),
        pytest.raises(dispatch.BackendError, match="absent"),
    ):
        sharded.embedding_bag(indices, offsets)
    with pytest.raises(FileNotFoundError, match="missing"):
        ShardedTableGroup(FOLDER / "missing" if RANK == LAST else group)
    with pytest.raises(ValueError, match=f"rank {LAST} was given other tables"):
        ShardedTableGroup(make_group((4, 4, 4, 5)) if RANK == LAST else group)
    agrees(sharded, group, indices, offsets)


def ctrl_c_on_one_rank_stops_all_after_the_same_step():
    class Interrupted(MPI.Intracomm):
        def Alltoall(self, *buffers):  # Where a rank spends its time waiting.
            super().Alltoall(*buffers)
            if RANK == LAST:
                signal.raise_signal(signal.SIGINT)

    class InterruptedIds:
        def __array__(self, *args, **kwargs):
            signal.raise_signal(signal.SIGINT)
            return np.array([0])

    signal.signal(signal.SIGINT, signal.default_int_handler)
    table, sgd = np.zeros((comm.size, 1), np.float32), dispatch.optim.SGD(1)
    sharded = ShardedTableGroup([table], comm=Interrupted(comm), max_table_bytes=0, mmap=False)
    with pytest.raises(KeyboardInterrupt):
        sharded.embedding_bag([0], [0, 1])
    with pytest.raises(KeyboardInterrupt):
        sharded.update([RANK], [0, 1], [[1]], sgd)
    assert (sgd.step, sharded.local.tables[0].data.tolist()) == (1, [[-1]])
    with pytest.raises(KeyboardInterrupt):  # Even beside an earlier rank's error.
        sharded.embedding_bag(InterruptedIds() if RANK == LAST else [99], [0, 1])


with dispatch.using(backend=CPU_BACKEND if RANK % 2 == 0 else "numpy"):
    results_equal_the_one_process_result()
    training_equals_one_process_on_all_batches()
    a_bad_update_changes_no_rank()
    a_rank_may_hold_nothing()
    features_may_come_by_name()
    each_rank_maps_only_its_shard()
    many_tables_keep_no_files_open()
    too_large_a_count_is_raised_on_all()
    an_error_on_one_rank_is_raised_on_all()
    ctrl_c_on_one_rank_stops_all_after_the_same_step()
hashed_ids_mixed_modes_and_narrow_results()
finished = comm.gather(RANK)
if RANK == 0:
    print("finished", *finished)
