"""Seeded random arguments for each `torch.ops.fbgemm` op, within what FBGEMM gets right."""

import itertools
import random

import torch

from dispatch.torch.fbgemm import permute_modules

CALLS = {}
ONLY_ON_GPUS = ["keyed_jagged_index_select_dim1", "jagged_unique_indices"]  # In FBGEMM.
CPU = torch.device("cpu")


class Draw(random.Random):
    def __init__(self, seed):
        super().__init__(seed)
        self.generator = torch.Generator().manual_seed(seed)
        self.index_type = self.choice([torch.int32, torch.int64])

    def size(self, least=0, most=5):
        return self.randint(least, most)

    def flag(self):
        return self.random() < 0.5

    def maybe(self, value):
        return value if self.flag() else None

    def ints(self, shape, high=5, low=0, dtype=None):
        shape = shape if isinstance(shape, tuple) else (shape,)
        kind = dtype or self.index_type
        return torch.randint(low, max(high, low + 1), shape, generator=self.generator).to(kind)

    def floats(self, *shape, dtype=torch.float32, grad=False):
        return torch.randn(shape, generator=self.generator).to(dtype).requires_grad_(grad)

    def float_type(self):
        return self.choice([torch.float32, torch.float32, torch.float16, torch.bfloat16])

    def order(self, count, dtype=torch.int32):
        return torch.tensor(self.sample(range(count), count), dtype=dtype)


def calls(*names):
    def note(function):
        CALLS.update(dict.fromkeys(names or [function.__name__], function))
        return function

    return note


def offsets_of(lengths):
    return torch.cat([lengths.new_zeros(1), lengths.flatten().cumsum(0, dtype=lengths.dtype)])


@calls(*(f"asynchronous_{kind}_cumsum" for kind in ("complete", "inclusive", "exclusive")))
def running_sums(draw):
    shape = draw.choice([draw.size(most=40), draw.size(most=40), (draw.size(1), draw.size(1))])
    return (draw.ints(shape, low=draw.choice([0, 0, -3])),)


@calls()
def offsets_range(draw):
    offsets = offsets_of(draw.ints(draw.size(1)))
    return offsets[: draw.choice([-1, None])], int(offsets[-1])


@calls()
def invert_permute(draw):
    return (draw.order(draw.size(most=20), draw.index_type),)


@calls()
def expand_into_jagged_permute(draw):
    lengths = draw.ints(draw.size(1))
    order = draw.order(len(lengths), draw.index_type)
    return order, offsets_of(lengths), offsets_of(lengths[order]), int(lengths.sum())


@calls()
def segment_sum_csr(draw):
    batch, edges = draw.size(1, 3), offsets_of(draw.ints(draw.size(1))) + draw.size(0, 1)
    count = batch * int(edges[-1]) + draw.size(0, 1)
    return batch, edges, draw.choice([draw.floats(count), draw.ints(count, low=draw.size(-1, 0))])


def _features(draw, lengths, has_gradient=False):
    """A permutation, values, weights and perhaps the size of the result."""
    count, total = len(lengths), int(lengths.sum())
    grad = has_gradient and draw.flag()
    # FBGEMM's gradient is right only if each feature is taken once.
    order = draw.order(count) if grad or draw.flag() else draw.ints(draw.size(), count).int()
    total += 0 if grad else draw.choice([0, 0, 2])
    values = draw.choice([draw.ints(total, 1000), draw.floats(total, grad=grad)])
    weights = draw.maybe(draw.floats(total, grad=grad))
    return order, values, weights, draw.maybe(int(lengths[order].sum()))


@calls("permute_1D_sparse_data")
def permute_1d(draw):
    lengths = draw.ints(draw.size(1, 9))
    order, *others = _features(draw, lengths)
    return order, lengths, *others


@calls("permute_2D_sparse_data")
def permute_2d(draw):
    lengths = draw.ints((draw.size(1), draw.size()))
    order, *others = _features(draw, lengths, has_gradient=True)
    return order, lengths, *others


@calls("permute_2D_sparse_data_input1D")
def permute_flat_2d(draw):
    lengths = draw.ints((draw.size(1), draw.size(1)))
    order, values, *others = _features(draw, lengths)
    return order, lengths.flatten(), values, lengths.shape[1], *others


@calls()
def keyed_jagged_index_select_dim1(draw):
    lengths = draw.ints((draw.size(1), batch := draw.size(1)))
    samples, total = draw.ints(draw.size(), batch), int(lengths.sum())
    values, weights = (draw.floats(total, grad=draw.flag()) for _ in range(2))
    sizes = (batch, draw.maybe(weights), draw.maybe(int(lengths[:, samples].sum())))
    return values, lengths.flatten(), offsets_of(lengths), samples, *sizes


@calls()
def jagged_unique_indices(draw):
    features = draw.ints(draw.size(1, 3), 3, 1, torch.int64)
    repeats = torch.cat([features, features.new_ones(1)])
    first_rows = 9 * torch.repeat_interleave(repeats)
    offsets = offsets_of(draw.ints(int(features.sum()) * draw.size(1)))
    tables = offsets_of(features).repeat_interleave(repeats)
    return first_rows, tables, offsets, draw.ints(int(offsets[-1]), 9)


def _bucketing(draw):
    """The arguments before the weights, those between them and `keep_orig_idx`, and the rest."""
    features, shards = draw.size(1, 3), draw.size(1, 4)
    batches = draw.maybe(draw.ints(features))
    lengths = draw.ints(features * draw.size() if batches is None else int(batches.sum()))
    huge = torch.iinfo(draw.index_type).max
    low, high = draw.choice([(0, 30), (0, 100), (-50, 50), (0, huge), (-huge, huge)])
    ids, sizes = draw.ints(int(lengths.sum()), high, low), draw.ints(features, 12, 1)
    blocks = edges = per_feature = None
    if draw.random() < 0.4:
        blocks = draw.ints(features, 4, 1) * shards
    if draw.random() < 0.4:
        edges = [offsets_of(draw.ints(shards, 20)) for _ in range(features)]
        if blocks is not None:
            blocks += draw.ints(features, 2)
            edges = [offsets_of(draw.ints(shards, 9, 1)) * int(count) for count in blocks]
    if draw.random() < 0.3:
        sizes *= draw.ints(features, 2)
    if draw.random() < 0.2:
        per_feature = draw.ints(features, 2).bool()
    if blocks is not None and draw.flag():
        blocks = blocks[None]  # As TorchRec's managed collisions give them.
    most = -1 if batches is None else int(batches.max())
    first = (lengths, ids, draw.flag(), draw.flag(), sizes, shards)
    return first, (batches, most, edges), (draw.random() < 0.3, blocks, per_feature)


@calls()
def block_bucketize_sparse_features(draw):
    first, middle, last = _bucketing(draw)
    return *first, draw.maybe(draw.floats(len(first[1]))), *middle, *last


@calls()
def block_bucketize_sparse_features_inference(draw):
    first, middle, last = _bucketing(draw)
    mapping = first[3] and draw.flag()  # FBGEMM writes it only for a sequence.
    return *first, draw.maybe(draw.floats(len(first[1]))), *middle, mapping, *last


@calls()
def block_bucketize_sparse_features_2d_weights(draw):
    (first, middle, last), width = _bucketing(draw), draw.size(1)
    return *first, draw.floats(len(first[1]), width), width, *middle, *last


@calls()
def jagged_to_padded_dense(draw):
    offsets, count = [], draw.size(1)
    for _ in range(draw.choice([1, 1, 2])):
        offsets.append(offsets_of(draw.ints(count)))
        count = int(offsets[-1][-1])
    if draw.random() < 0.3:
        offsets[-1], count = offsets[-1] + 1, count + draw.size(1, 2)
    shape = (count, *draw.choice([(), (1,), (3,)]))
    floats = draw.floats(*shape, dtype=draw.float_type(), grad=draw.flag())
    values = draw.choice([floats, floats, draw.ints(shape)])
    return values, offsets, [draw.size() for _ in offsets], draw.choice([0, -1, 0.1, 2.5, -6e4])


@calls()
def jagged_2d_to_dense(draw):
    offsets = offsets_of(draw.ints(draw.size(1)))
    return draw.floats(int(offsets[-1]), draw.size(1), grad=draw.flag()), offsets, draw.size()


@calls("permute_pooled_embs_auto_grad", "permute_pooled_embs_auto_grad_split")
def permute_columns(draw):
    dims = draw.ints(draw.size(1), 9, 1).tolist()
    lists = permute_modules.PermutePooledEmbeddings(dims, draw.order(len(dims)).tolist())
    pooled = draw.floats(draw.size(), sum(dims), dtype=draw.float_type(), grad=draw.flag())
    names = ("_offset_dim_list", "_permute", "_inv_offset_dim_list", "_inv_permute")
    return pooled, *(getattr(lists, name) for name in names)


@calls()
def regroup_keyed_tensor(draw):
    widths = [draw.ints(draw.size(1, 3), 5, 1).tolist() for _ in range(draw.size(1, 3))]
    names = map("key{}".format, itertools.count())
    keys = [[next(names) for _ in each] for each in widths]
    # FBGEMM leaves the gradient of an unused key unwritten.
    used = [*itertools.chain(*keys)]
    used += draw.choices(used, k=draw.size(0, 3))
    draw.shuffle(used)
    cut, height, grad = draw.size(1, len(used)), draw.size(1), draw.flag()
    pooled = [draw.floats(height, sum(each), grad=grad) for each in widths]
    return pooled, keys, widths, [group for group in (used[:cut], used[cut:]) if group]


@calls()
def kt_regroup_arguments(draw):
    pooled, *names = regroup_keyed_tensor(draw)
    return pooled[0].detach(), *names


@calls()
def permute_multi_embedding(draw):
    pooled, *names = regroup_keyed_tensor(draw)
    return pooled, *torch.ops.fbgemm.kt_regroup_arguments(pooled[0].detach(), *names)


@calls()
def group_index_select_dim0(draw):
    count, grad = draw.size(1), draw.flag()
    inputs = [draw.floats(draw.size(1), draw.size(1), grad=grad) for _ in range(draw.size(1))]
    return inputs, [draw.ints(count, len(rows), dtype=torch.int64) for rows in inputs]


@calls()
def batch_index_select_dim0(draw):
    count, side_by_side = draw.size(1, 3), draw.flag()
    heights = draw.ints(count, 5, 1).tolist()
    widths = draw.choice([draw.ints(count, 5, 1).tolist(), [draw.size(1)] * count])
    counts = [draw.size(1)] * count if side_by_side else draw.ints(count, 5, 1).tolist()
    inputs = draw.floats(sum(map(int.__mul__, heights, widths)), grad=draw.flag())
    ids = torch.cat([*map(draw.ints, counts, heights)]).long()
    return inputs, ids, counts, heights, widths, side_by_side


@calls()
def jagged_index_select_2d_forward_v2(draw):
    lengths = draw.ints(draw.size(1), dtype=torch.int64)
    ids = draw.ints(draw.size(1), len(lengths))
    values, ends = draw.floats(int(lengths.sum()), draw.size(1)), lengths[ids].cumsum(0)
    return values, ids, lengths.cumsum(0), ends, draw.maybe(int(ends[-1]))


@calls("FloatOrHalfToFusedNBitRowwiseQuantizedSBHalf")
def quantize_rows(draw):
    rows = draw.floats(draw.size(most=30), 8 * draw.size(1)) * draw.choice([0.1, 1, 100])
    # Where FBGEMM's grid leaves a value more than a step off, as in other flat rows, ours differs.
    rows[:1] = draw.choice([0, 0.5])
    return rows.to(draw.choice([torch.float32, torch.float16])), draw.choice([8, 4, 2])


@calls("all_to_one_device", "sum_reduce_to_one")
def tensors_of_devices(draw):
    shape = draw.size(), draw.size()
    return [draw.floats(*shape) for _ in range(draw.size(1))], CPU


@calls()
def merge_pooled_embeddings(draw):
    size, axis = draw.size(1), draw.size(0, 1)
    shapes = [(draw.size(1), size)[:: 1 - 2 * axis] for _ in range(draw.size(1))]
    return [draw.floats(*shape) for shape in shapes], size, CPU, axis


@calls()
def is_uvm_tensor(draw):
    return (draw.floats(2),)


@calls()
def create_zch_buffer(draw):
    return draw.size(1), draw.flag(), draw.maybe(CPU), draw.flag()


@calls()
def zero_collision_hash(draw):
    """Tables of a few ids, whose slots are drawn at random, so that searches end in every way."""
    size, parts, count = draw.size(3, 12), draw.size(1, 3), draw.size(most=30)
    huge = torch.iinfo(draw.index_type).max
    known = torch.cat([draw.ints(3, huge, -huge), draw.ints(4, 3, -1)])
    ids, identities = known[draw.ints(count, 7)], known[draw.ints((size * parts, 1), 7)]
    if draw.flag():
        identities = identities.fmod(2**31 - 1).int()
    sizes = starts = None
    if draw.flag():
        sizes, starts = torch.full((count,), size), draw.ints(count, parts).long() * size
    reserving = draw.choice([(-1, -1), (50, 2), (100, 1)])
    reading = (True, -1, True, sizes, starts, None, False, draw.flag(), False, None, -1, 0)
    return ids, identities, draw.size(1, 50), *reading, *reserving
