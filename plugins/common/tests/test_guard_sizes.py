"""Calls of one form and many sizes, valid and not: the guard gives what `prepare` would."""

import copy

import numpy as np
import pytest

import dispatch
from dispatch.arrays.holders import arrays_in
from dispatch.runtime import guards, policy, registry, routes
from support.examples import EFFORT

DIM = 3


class Sizes:
    """Makes arrays whose lengths are now and then off by one."""

    def __init__(self, rng):
        self.rng = rng

    def pick(self, *choices):
        return choices[self.rng.integers(len(choices))]

    def count(self):
        return int(self.rng.integers(0, 8))

    def nearly(self, *shape):
        return tuple(max(0, n + self.pick(-1, 1)) if self.rng.random() < 0.03 else n for n in shape)

    def floats(self, *shape):
        return self.rng.integers(-4, 5, self.nearly(*shape)).astype(np.float32)

    def ids(self, *shape):
        return self.rng.integers(0, 3, shape)

    def lengths(self, *shape):
        return self.rng.integers(0, 3, self.nearly(*shape))

    def out(self, *shape, dtype=np.float32):
        return {"out": np.zeros(self.nearly(*shape), dtype)} if self.rng.random() < 0.3 else {}


def one_table(make, form):
    """(table, indices, offsets), the keywords, and the number of bags."""
    table = make.floats(3 + make.count(), DIM)
    table = table if form % 2 else dispatch.Table.from_array(table, "float16")
    options = {"padding_idx": (None, 5, -5)[form % 3]}
    if form < 2:
        ids = make.ids(make.count(), make.count())
        return (table, ids, None), options, len(ids)
    lengths = make.lengths(make.count())
    ids, ends = make.ids(*make.nearly(lengths.sum())), np.r_[0, lengths.cumsum()]
    if form < 4:
        return (table, ids, None), {**options, "lengths": lengths}, len(lengths)
    options["include_last_offset"] = is_closed = form == 4
    return (table, ids, ends if is_closed else ends[:-1]), options, len(lengths)


def embedding_bag(make, form):
    args, options, bags = one_table(make, form)
    weights = make.floats(*args[1].shape) if form in (0, 3, 4) else None
    return args, {**options, "per_sample_weights": weights, **make.out(bags, DIM)}


def embedding_bag_backward(make, form):
    args, options, bags = one_table(make, form)
    return (*args, make.floats(bags, DIM)), {**options, "mode": "max" if form > 3 else "sum"}


def per_sample_weights_backward(make, form):
    args, options, bags = one_table(make, form)
    return (*args, make.floats(bags, DIM)), {**options, **make.out(args[1].size)}


def group_of_two(make, form):
    """(group, indices, offsets), the keywords, and the shape of the look-up's result."""
    group = dispatch.TableGroup([np.ones((3 + make.pick(0, 1), DIM), np.float32) for _ in "ab"])
    batch, mode = make.count(), "none" if form % 2 else ["sum", "mean"]
    lengths = make.lengths(2, batch) if form < 2 else make.lengths(2 * batch)
    ids = make.ids(*make.nearly(lengths.sum()))
    shape = (len(ids), DIM) if form % 2 else (batch, 2 * DIM)
    if form < 4:
        return (group, ids, None), {"mode": mode, "lengths": lengths}, shape
    return (group, ids, np.r_[0, lengths.cumsum()]), {"mode": mode}, shape


def table_batched_embedding_bag(make, form):
    args, options, shape = group_of_two(make, form)
    return args, {**options, **make.out(*shape)}


def table_batched_update(make, form):
    args, options, shape = group_of_two(make, form)
    rule = make.pick(dispatch.optim.SGD(0.5), dispatch.optim.Adam(0.5, lazy=make.pick(True, False)))
    return (*args, make.floats(*shape), rule), options


def find_ids(make, form):
    slots, ids = make.ids(*make.nearly(1 + make.count(), 2)), make.ids(*[make.count()] * (form % 3))
    return (slots, np.asarray(ids), form // 3), make.out(*np.shape(ids), dtype=np.int64)


def gemm(make, form):
    rows = ((), (make.count(),), (make.count(), make.count()))[form % 3]
    a, b = make.floats(*rows, DIM), make.floats(DIM, 2)
    b = (b, np.asfortranarray(b), dispatch.pack(b), np.stack([b, b]))[form % 4]
    a = np.asfortranarray(a) if form == 4 else a
    return (a, b), {"bias": make.floats(2), **make.out(*rows, 2)}


def gemm_int8(make, form):
    a, b = make.ids(make.count(), DIM).astype(np.uint8), make.ids(DIM, 2).astype(np.int8)
    zero_point = make.ids(*make.nearly(len(a))).astype(np.uint8) if form % 2 else 1
    return (a, b, zero_point), make.out(len(a), 2, dtype=np.int32)


def linear(make, form):
    rows, weight = (make.count(), make.count())[: form % 3], make.floats(2, DIM)
    weight = dispatch.pack(weight.T, "int8") if form > 2 else weight
    return (make.floats(*rows, DIM), weight, make.floats(2)), make.out(*rows, 2)


def top_k(make, form):
    table = make.floats(make.count(), DIM)
    allowed = make.floats(len(table)) > 0 if form % 2 else None
    queries = make.floats(make.count(), DIM) if form < 4 else make.floats(DIM)
    return (table, queries, 2), {"allowed": allowed}


def permute_sparse_features(make, form):
    lengths = make.lengths(2, make.count())
    values = make.ids(*make.nearly(lengths.sum()))
    return (np.array([1, 0]), lengths, values, make.floats(len(values)) if form % 2 else None), {}


def permute_pooled_embeddings(make, form):
    pooled, dims = make.floats(make.count(), DIM), np.array([1, 2, make.pick(0, 0, 0, 1)])
    return (pooled, dims, make.rng.permutation(3)), make.out(len(pooled), DIM)


def block_bucketize(make, form):
    lengths = make.lengths(2, make.count())
    ids, sizes = make.ids(*make.nearly(lengths.sum())), 1 + make.lengths(*(2, 3)[: 1 + form // 3])
    return (lengths, ids, sizes, 3, make.floats(len(ids)) if form % 2 else None), {}


def lengths_to_offsets(make, form):
    lengths = make.lengths(make.count())
    return (lengths,), make.out(len(lengths) + 1, dtype=np.int64)


def choose_qparams(make, form):
    return (make.floats(make.count(), make.count()),), {"axis": 1 if form == 5 else None}


def quantize_per_tensor(make, form):
    x = make.floats(make.count(), make.count())
    return (x, 0.5, 1), make.out(*x.shape, dtype=np.int8)


def dequantize_per_tensor(make, form):
    codes = make.ids(make.count(), make.count()).astype(np.int8)
    return (codes, 0.5, 1), make.out(*codes.shape)


def quantize_rowwise(make, form):
    x = make.floats(make.count(), DIM)
    return (x,), make.out(len(x), DIM + 8, dtype=np.uint8)


def dequantize_rowwise(make, form):
    table = dispatch.Table.from_array(make.floats(make.count(), DIM), "int8")
    return (table if form % 2 else table.data,), make.out(table.rows, DIM)


GUARDED = [name for name, spec in registry.core_ops.items() if spec.guard]


@pytest.fixture
def signatures(monkeypatch):
    """Those of the kernels that have run."""
    seen, bind = [], routes.bind

    def watched(*chosen):
        binding = bind(*chosen)
        runner = binding.runner
        binding.runner = lambda *a, **out: seen.append(binding.signature) or runner(*a, **out)
        return binding

    monkeypatch.setattr(routes, "bind", watched)
    return seen


@pytest.mark.parametrize("op", GUARDED)
def test_the_guard_runs_the_kernel_that_prepare_would(long_calls, signatures, rng, op):
    route = policy.current_policy().route(op)

    def outcome(run, args, kwargs):
        args, kwargs = copy.deepcopy((args, kwargs)) if route.spec.writes else (args, {**kwargs})
        out = kwargs.pop("out", None)
        signatures.clear()
        try:
            result = run(args, kwargs, None if out is None else out.copy())
        except (TypeError, ValueError, IndexError) as error:
            return repr(error)
        if result is NotImplemented:
            return result
        arrays = arrays_in(args if route.spec.writes else result)
        return signatures[-1], [(x.dtype, x.shape, x.tobytes()) for x in arrays] or result

    guarded = 0
    for call in range(240 * EFFORT):
        args, kwargs = globals()[op](Sizes(rng), call % 6)
        short = outcome(route.guard, args, kwargs)
        guarded += short is not NotImplemented
        assert short in (outcome(route.run, args, kwargs), NotImplemented), (args, kwargs)
    assert guarded >= 10


def test_a_server_with_many_tables_and_batch_sizes_learns_each_size_class_once(long_calls):
    tables = [np.full((rows, 8), rows, np.float32) for rows in range(1100, 1152)]
    for batch in range(1, 65):
        for table in tables:
            sums = dispatch.call("embedding_bag", table, np.zeros((batch, 1), int), padding_idx=1)
            assert sums.shape == (batch, 8) and sums[-1, 0] == len(table)
    assert len(long_calls) == (64).bit_length()


def test_a_full_guard_starts_again(long_calls, monkeypatch):
    monkeypatch.setattr(guards, "MOST_RECIPES", 3)
    x = np.full(1, 60, np.float32)
    for scale in (1, 2, 3, 1, 4, 1, 4):
        assert dispatch.call("quantize_per_tensor", x, scale, 0) == 60 / scale
    assert len(long_calls) == 5
