"""Valid calls of every op, drawn by Hypothesis."""

import functools

import numpy as np

import dispatch
from dispatch import optim
from dispatch.runtime.spec import Arguments
from dispatch.workloads.samples import STORAGES

from .draws import closed

BOUNDS = ("raise", "skip", "warn", "wrap")
OUT_TYPES = (None, None, "float16", "bfloat16")


def bag_arguments(d, modes):
    """(table, indices, offsets, number of bags, options), with the bags in any of their forms."""
    table, lengths = d.table(), d.lengths(d.size(9))
    form = d.pick("offsets", "closed", "lengths", "rectangle", "lists", "column", "column")
    if form == "rectangle":
        lengths[:] = width = d.size(6)
    options = {"mode": d.variant(*modes), "bounds": d.variant(*BOUNDS)}
    indices, offsets = d.integers(0, table.rows, lengths.sum()), d.typed(closed(lengths))
    if options["bounds"] == "wrap":
        indices = d.hashed(len(indices))
    flat = [indices]
    if options["mode"] != "max" and d.variant(False, True):
        flat.append(d.weights(len(indices)))
    if d.variant(False, True):
        options["padding_idx"] = d.size(table.rows - 1, -table.rows)
    if form == "rectangle":
        flat = [array.reshape(len(lengths), width) for array in flat]
    elif form == "lists":
        flat = [[bag.tolist() for bag in np.split(a, closed(lengths)[1:])[:-1]] for a in flat]
    elif form == "column":
        flat = [d.column(array, lengths) for array in flat]
    elif form == "lengths":
        options["lengths"] = d.typed(lengths)
    options["include_last_offset"] = form == "closed"
    options["per_sample_weights"] = flat[1] if len(flat) > 1 else None
    if table.dtype in ("float32", "float16") and d.pick(False, True):
        table = table.data
    offsets = {"offsets": offsets[:-1], "closed": offsets}.get(form)
    return table, flat[0], offsets, len(lengths), options


def embedding_bag(d):
    table, indices, offsets, _, options = bag_arguments(d, ("sum", "mean", "max"))
    if options["mode"] != "max" and d.variant(False, False, True):
        options["positional_weights"] = d.weights(40)
    options["out_dtype"] = d.variant(*OUT_TYPES)
    return Arguments(table, indices, offsets, l2_normalize=d.variant(False, False, True), **options)


def embedding_bag_backward(d, modes=("sum", "mean", "max")):
    table, indices, offsets, bags, options = bag_arguments(d, modes)
    dim = table.shape[1] if isinstance(table, np.ndarray) else table.dim
    return Arguments(table, indices, offsets, d.reals((bags, dim)), **options)


def per_sample_weights_backward(d):
    arguments = embedding_bag_backward(d, ("sum", "mean"))
    del arguments.kwargs["per_sample_weights"]
    return arguments


def group_arguments(d, tables, mode):
    """(group, indices, offsets, rows of the result, options)."""
    features = [d.size(len(tables) - 1) for _ in range(d.size(4, 1))]
    remappings = [
        d.rng.integers(-1, table.rows, d.size(9)) if d.variant(False, False, True) else None
        for table in tables
    ]
    names = [f"feature {number}" for number in range(len(features))]
    group, batch = dispatch.TableGroup(tables, features, remappings, names), d.size(6)
    lengths = d.lengths(len(features), batch)
    ids = [
        d.rng.integers(0, group.id_limit(table), row.sum())
        for table, row in zip(features, lengths, strict=True)
    ]
    indices, offsets = d.typed(np.concatenate(ids)), d.typed(closed(lengths))
    options = {"mode": mode, "bounds": d.variant(*BOUNDS)}
    if options["bounds"] == "wrap":
        indices = d.hashed(len(indices))
    if mode != "none" and d.variant(False, True):
        options["mode"] = [d.pick(mode, "sum", "mean") for _ in features]
    form = d.pick("offsets", "lengths", "column", "frame")
    if form == "lengths":
        offsets, options["lengths"] = None, d.typed(lengths)
    if mode in ("sum", "mean") and d.variant(False, True):
        options["per_sample_weights"] = d.weights(len(indices))
    if form in ("column", "frame"):
        make = d.column if form == "column" else functools.partial(d.frame, names)
        indices, offsets = make(indices, lengths), None
        if "per_sample_weights" in options:
            options["per_sample_weights"] = make(options["per_sample_weights"], lengths)
    return group, indices, offsets, int(lengths.sum()) if mode == "none" else batch, options


def table_batched_embedding_bag(d):
    mode = d.variant("sum", "mean", "max", "none")
    tables = [d.table() for _ in range(1 if mode == "none" else d.size(3, 1))]
    group, indices, offsets, _, options = group_arguments(d, tables, mode)
    return Arguments(group, indices, offsets, out_dtype=d.variant(*OUT_TYPES), **options)


def table_batched_update(d):
    mode = d.variant("sum", "mean", "none")
    tables = [d.table(STORAGES[:3]) for _ in range(1 if mode == "none" else d.size(3, 1))]
    group, indices, offsets, rows, options = group_arguments(d, tables, mode)
    shape = (rows, group.dims[0] if mode == "none" else sum(group.dims))
    # Of one sign: the bound on a step does not hold for sums that cancel.
    grad = d.rng.integers(1, 9, shape).astype(d.pick("float32", "float64"))
    kind = d.variant(optim.SGD, optim.Adagrad, optim.RowwiseAdagrad, optim.Adam)
    optimizer = kind(d.variant(0.25, [d.pick(0.25, 0, 2) for _ in tables]), seed=d.size(3))
    for setting in ("weight_decay", "initial_accumulator_value"):
        if hasattr(optimizer, setting):
            setattr(optimizer, setting, d.pick(0, 0.125))
    if kind is optim.Adam:
        optimizer.lazy = d.variant(True, False)
        optimizer.decoupled_weight_decay = d.variant(True, False)
    return Arguments(group, indices, offsets, grad, optimizer, **options)


def quantize_rowwise(d):
    return Arguments(
        d.reals((d.size(20), d.width())),
        d.variant(8, 4, 2),
        layout=d.variant("fused", "tbe"),
        method=d.variant("minmax", "fit"),
    )


def dequantize_rowwise(d):
    table = d.table()
    if table.layout != "fused":
        return Arguments(table)
    return Arguments(table.data, int(table.dtype[3:]), d.variant(table.dim, None))


def code_range(d):
    dtype, low = d.variant(("int8", -128), ("uint8", 0))
    limits = d.pick({}, {"qmin": low + d.size(100), "qmax": low + 255 - d.size(100)})
    return dtype, low, limits


def quantize_per_tensor(d):
    dtype, low, limits = code_range(d)
    scale = d.pick(0.5, 0.1, 1 / 3, 1e-40, 1e30)
    return Arguments(d.reals(d.shape()), scale, low + d.size(155, 100), dtype, **limits)


def dequantize_per_tensor(d):
    dtype, low, _ = code_range(d)
    codes = d.rng.integers(low, low + 256, d.shape()).astype(dtype)
    return Arguments(codes, d.pick(0.5, 0.1, 1e38), low + d.size(255))


def channels(d, low):
    """(shape, (scales, zero points, axis), group size)."""
    shape = d.shape() or (d.size(70),)
    axis, group = d.size(len(shape) - 1, -len(shape)), d.variant(None, 1, 3, 32)
    wanted = list(shape) if group else [shape[axis]]
    if group:
        wanted[axis] = -(-shape[axis] // group)
    scales = d.rng.choice([0.5, 0.1, 0.013, 3], wanted).astype(d.pick("float32", "float64"))
    points = d.pick(d.integers(low + 100, low + 156, wanted), low + 128)
    return shape, (scales, points, axis), group


def quantize_per_channel(d):
    dtype, low, limits = code_range(d)
    shape, parameters, group = channels(d, low)
    return Arguments(d.reals(shape), *parameters, dtype, group_size=group, **limits)


def dequantize_per_channel(d):
    dtype, low, _ = code_range(d)
    shape, parameters, group = channels(d, low)
    codes = d.rng.integers(low, low + 256, shape).astype(dtype)
    return Arguments(codes, *parameters, group_size=group)


def choose_qparams(d):
    x = d.reals(d.shape())
    axis = d.variant(None, *range(-x.ndim, x.ndim))
    return Arguments(x, d.variant("int8", "uint8"), axis=axis, symmetric=d.variant(False, True))


def factors(d, make_a, make_b):
    m, n, k = (d.variant(size, d.size(40), d.size(9)) for size in (13, 21, 18))
    a_batch, b_batch = d.variant(((), ()), ((2,), ()), ((2, 1), (3,)), ((), (2,)), ((0,), (1,)))
    a, b = make_a((*a_batch, m, k)), make_b((*b_batch, k, n))
    return a, dispatch.pack(b) if not b_batch and d.variant(False, True) else b, n


def gemm(d):
    dtypes = [d.variant("float32", "float16")]
    a, b, n = factors(d, *[lambda shape: d.reals(shape, dtypes)] * 2)
    bias = d.variant(None, d.reals(n, ["float32"]))
    return Arguments(a, b, bias=bias, activation=d.variant(None, "relu"))


def gemm_int8(d):
    def codes(dtype):
        return lambda shape: d.rng.integers(0, 256, shape, np.uint8).view(dtype)[()]

    left, right = codes(d.variant("int8", "uint8")), codes(d.variant("int8", "uint8"))
    a, b, n = factors(d, left, right)
    rows = d.variant((), a.shape[-2:-1], (*a.shape[:-1], 1))
    columns = d.variant((), (n,), (*b.shape[:-2], 1, n))
    return Arguments(a, b, d.pick(0, left(rows)), d.pick(0, right(columns)))


def linear(d):
    weight = d.table()
    outputs, inputs = weight.rows, weight.dim
    if packed := d.variant(None, None, "float32", "float16", "bfloat16", "int8", "int8"):
        outputs = d.size(d.pick(20, 150))
        weight = dispatch.pack(d.reals((inputs, outputs), ["float32"]), packed)
    rows = d.pick((), (d.size(9),), (d.size(40),), (d.size(3), d.size(5)))
    bias = d.variant(None, d.reals(outputs))
    activation = d.variant(None, "relu", "gelu", "silu", "sigmoid", "tanh")
    return Arguments(d.reals((*rows, inputs)), weight, bias, activation=activation)


def top_k(d):
    table = d.table()
    queries = d.reals((*d.pick((), (d.size(5),), (d.size(40),)), table.dim))
    allowed = d.variant(None, d.rng.random(table.rows) < 0.5)
    metric = d.variant("dot", "cosine", "l2")
    filters = {"allowed": allowed}
    for name in d.variant((), ("exclude",), ("candidates",), ("exclude", "candidates")):
        lengths = d.lengths(len(queries) if queries.ndim == 2 else 1)
        rows = d.integers(0, table.rows, lengths.sum())
        filters[name] = d.column(rows, lengths) if queries.ndim == 2 else rows
    return Arguments(table, queries, d.size(d.pick(4, 40)), metric=metric, **filters)


def lengths_to_offsets(d):
    return Arguments(d.typed(d.lengths(d.size(300))))


def item_shape(d):
    return d.variant((), (d.size(20),), (2, d.size(3)))


def jagged_to_padded_dense(d):
    offsets = closed(d.lengths(d.size(9)))
    values = d.items(offsets[-1], *item_shape(d))
    padding = d.pick(0, d.rng.integers(1, 99, 1).astype(values.dtype)[0])
    return Arguments(values, d.typed(offsets), d.pick(None, d.size(12)), padding)


def dense_to_jagged(d):
    rows = d.size(9)
    return Arguments(d.items(rows, d.size(12), *item_shape(d)), d.typed(closed(d.lengths(rows))))


def permute_pooled_embeddings(d):
    dims = d.lengths(d.size(6))
    order = d.rng.permutation(len(dims))
    return Arguments(d.items(d.size(9), dims.sum()), d.typed(dims), d.typed(order))


def permute_sparse_features(d):
    lengths = d.lengths(d.size(5, 1), d.size(5))
    order, total = d.integers(0, len(lengths), d.size(7)), lengths.sum()
    weights = d.variant(None, d.items(total))
    return Arguments(order, d.typed(lengths), d.items(total, *item_shape(d)), weights)


def block_bucketize(d):
    lengths = d.lengths(d.size(4), d.size(5))
    indices = d.integers(0, d.pick(50, 2**31, 2**33, 2**63), lengths.sum())
    shards, most = d.size(9, 1), d.pick(9, 2**31, 2**62)
    uneven = d.integers(0, most, (len(lengths), shards))
    blocks = d.variant(d.integers(1, most, len(lengths)), uneven)
    weights = d.variant(None, d.items(len(indices)))
    return Arguments(d.typed(lengths), indices, blocks, shards, weights)


def _slots(d):
    """With some room, the ids that may be in them, and the salt."""
    known = d.integers(*d.pick((-9, 9), (-(2**63), 2**63)), d.size(40, 1))
    slots, salt = (
        np.zeros((2 * len(known) + d.size(9, 4), 2), np.int64),
        d.pick(0, 2**63 - 1, 12345),
    )
    dispatch.ops.assign_ids(slots, known, d.rng.integers(0, 4, len(known)), salt)
    return slots, known, salt


def find_ids(d):
    slots, known, salt = _slots(d)
    return Arguments(slots, np.asarray(d.rng.choice(known, d.shape())), salt)


def assign_ids(d):
    slots, known, salt = _slots(d)
    count = d.size(90)
    return Arguments(slots, d.rng.choice(known, count), d.integers(0, 3, count), salt)
