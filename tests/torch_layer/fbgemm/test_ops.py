"""Each `torch.ops.fbgemm` op, against real FBGEMM, PyTorch's op checks and bad input."""

import functools
import itertools
import re
import warnings
from pathlib import Path

import pytest
import torch
from torch import Tensor, tensor
from torch.utils._pytree import tree_leaves, tree_map_only

import dispatch
import support
from support import fbgemm_sides
from support.fbgemm_calls import CALLS, ONLY_ON_GPUS, Draw, offsets_of

pytestmark = pytest.mark.host
torchrec = support.optional_module("torchrec")

with warnings.catch_warnings(action="ignore"):  # TorchRec uses deprecated parts of PyTorch.
    from support.fbgemm_uses import USES

ops = torch.ops.fbgemm
OWN_CASES = {}
SEEDS = range(60)
PRUNING = ["init_address_lookup", "prune_embedding_tables", "remap_indices_update_utils"]
REFUSED = [*PRUNING, "bounds_check_indices"]
NAMED = {
    name
    for path in Path(torchrec.__file__).parent.rglob("*.py")
    for name in re.findall(r"ops\.fbgemm\.(\w+)", path.read_text())
}


def tensors_in(value):
    return [leaf for leaf in tree_leaves(value) if isinstance(leaf, Tensor)]


def result_and_gradients(op, args, draw):
    result = op(*args)
    inputs, outputs = ([x for x in tensors_in(each) if x.requires_grad] for each in (args, result))
    upstream = [draw.floats(*x.shape, dtype=x.dtype) for x in outputs]
    gradients = torch.autograd.grad(outputs, inputs, upstream) if inputs else ()
    return tree_map_only(Tensor, lambda x: x.detach().clone(), (result, gradients))


def random_calls(name):
    op = getattr(ops, name)
    return [result_and_gradients(op, CALLS[name](draw), draw) for draw in map(Draw, SEEDS)]


def schemas():
    return {name: str(getattr(ops, name).default._schema) for name in NAMED - set(PRUNING)}


def own(*choices):
    """A check that runs in the process of our side, once for each choice."""

    def note(check):
        for choice in choices or [()]:
            args = choice if isinstance(choice, tuple) else (choice,)
            OWN_CASES[" ".join([check.__name__, *args[:2]])] = functools.partial(check, *args)

    return note


@own(*CALLS)
def opcheck_passes(name):
    def richness(args):
        found = tensors_in(args)
        return all(x.numel() > 1 for x in found), any(x.requires_grad for x in found), len(found)

    args = max((CALLS[name](Draw(seed)) for seed in SEEDS), key=richness)
    if name == "permute_2D_sparse_data":  # It would add float results to the integer one, in place.
        args = tree_map_only(Tensor, Tensor.detach, args)
    torch.library.opcheck(getattr(ops, name).default, args)


@own(*CALLS)
def shapes_are_known_without_values(name):
    from torch._subclasses import FakeTensorMode
    from torch.fx.experimental.symbolic_shapes import ShapeEnv

    for seed in SEEDS[:8]:
        args, mode = (
            CALLS[name](Draw(seed)),
            FakeTensorMode(shape_env=ShapeEnv(), static_shapes=True),
        )
        real, fakes = getattr(ops, name)(*args), tree_map_only(Tensor, mode.from_tensor, args)
        with mode:
            fake = getattr(ops, name)(*fakes)
        for each, known in zip(tensors_in(real), tensors_in(fake), strict=True):
            assert each.dtype == known.dtype
            sizes = zip(each.shape, known.shape, strict=True)
            assert all(size == told for size, told in sizes if isinstance(told, int))


@own(*(name for name in CALLS if re.search("cumsum|sparse_data|bucketize|unique", name)))
def a_batch_can_be_freed_by_resizing(name):
    for seed in SEEDS[:20]:
        args = CALLS[name](Draw(seed))
        if "sparse_data" in name and args[2].is_floating_point():  # Embeddings, and not a batch.
            continue
        for each in tensors_in([args, getattr(ops, name)(*args)]):
            each.untyped_storage().resize_(0)


@own(
    ("asynchronous_complete_cumsum", "lengths_to_offsets"),
    *((name, "permute_sparse_features") for name in CALLS if re.search("sparse_data|dim1", name)),
    *((name, "block_bucketize") for name in CALLS if "bucketize" in name),
    *((name, "permute_pooled_embeddings") for name in CALLS if "pooled_embs" in name),
    ("jagged_to_padded_dense", "jagged_to_padded_dense"),
    ("jagged_2d_to_dense", "dense_to_jagged"),
    ("FloatOrHalfToFusedNBitRowwiseQuantizedSBHalf", "quantize_rowwise"),
)
def it_runs_on_the_cpu_plugin(name, kernel):
    with dispatch.profile() as profile:
        random_calls(name)
    backends = {row.backend for row in profile.rows if row.name == kernel}
    assert backends and "numpy" not in backends


@own()
def samples_are_selected_from_every_feature():
    for draw in map(Draw, SEEDS):
        args = CALLS["keyed_jagged_index_select_dim1"](draw)
        _, lengths, offsets, samples, batch, weights, _ = args
        bags = [first + at for first in range(0, len(lengths), batch) for at in samples.tolist()]
        places = [at for bag in bags for at in range(offsets[bag], offsets[bag + 1])]

        def by_hand(values, lengths, *_, bags=bags, places=places, weights=weights):
            return [values[places], lengths[bags], *([] if weights is None else [weights[places]])]

        ways = ops.keyed_jagged_index_select_dim1, by_hand
        torch.testing.assert_close(*(result_and_gradients(way, args, Draw(0)) for way in ways))


@own()
def each_table_keeps_its_distinct_ids():
    for seed in SEEDS:
        _, tables, offsets, ids = args = CALLS["jagged_unique_indices"](Draw(seed))
        lengths, new_offsets, distinct, places = ops.jagged_unique_indices(*args)
        assert torch.equal(distinct[places], ids) and torch.equal(new_offsets, offsets_of(lengths))
        bounds = (tables * len(lengths) // tables[-1]).tolist()
        for first, last in itertools.pairwise(bounds):
            kept = distinct[new_offsets[first] : new_offsets[last]].tolist()
            assert kept == sorted(set(ids[offsets[first] : offsets[last]].tolist()))
            spread = lengths[first:last].tolist()
            assert spread == [len(kept[at :: len(spread)]) for at in range(len(spread))]


@own()
def repeated_and_dropped_parts_get_their_gradients():
    """FBGEMM has none here, or one that is wrong."""
    x, order = torch.ones(1, 6, requires_grad=True), tensor([2, 0, 2])
    for move in (
        lambda: ops.permute_1D_sparse_data(order, tensor([1, 2, 3]), x[0])[1],
        lambda: ops.permute_2D_sparse_data(order, tensor([[1], [2], [3]]), x[0].long(), x[0], 7)[2],
        lambda: ops.regroup_keyed_tensor([x], [[*"abc"]], [[1, 2, 3]], [[*"cac"]])[0],
    ):
        for way in (move, torch.compile(move, backend="aot_eager")):
            assert torch.autograd.grad(way().sum(), x)[0].tolist() == [[1, 0, 0, 2, 2, 2]]


@own()
def rows_of_values_and_weights_stay_whole():
    rows, lengths = torch.arange(6.0).view(3, 2), tensor([[2], [1]])
    _, values, weights = ops.permute_2D_sparse_data(tensor([1, 0]), lengths, rows, -rows)
    assert values.tolist() == (-weights).tolist() == [[4, 5], [0, 1], [2, 3]]


@own()
def unified_memory_is_plain_on_a_cpu():
    made = ops.new_unified_tensor(torch.ones(1).half(), [2, 3], False)
    assert (made.shape, made.dtype, ops.is_uvm_tensor(made)) == ((2, 3), torch.float16, False)


@own()
def codecs_refuse_or_warn_of_what_they_lack():
    from dispatch.torch.fbgemm.comm_codec import QuantizedCommCodec as Codec
    from dispatch.torch.fbgemm.enums import SparseType

    with pytest.raises(NotImplementedError, match="mx4"):
        Codec(SparseType.MX4)
    with pytest.raises(NotImplementedError, match="row_dim"):
        Codec(SparseType.FP8, row_dim=32)
    with pytest.warns(UserWarning, match="loss_scale has no effect"):
        codec = Codec(SparseType.INT8, loss_scale=2.0)
    with pytest.raises(ValueError, match="rows of 32"):
        codec.encode(torch.ones(33), codec.create_context())
    codec = Codec(SparseType.FP8)
    assert codec.decode(codec.encode(tensor([torch.nan]))).isnan()


BATCH = "T([1, 2]), T([4, 5, 6]), False, False"
COLUMNS = "T([[1.0, 2, 3]]), T([0, 1, 3])"
BAD_CALLS = {
    "asynchronous_complete_cumsum(T([2**30] * 2).int())": "int32 cannot hold",
    "asynchronous_complete_cumsum(T([True]))": "not torch.bool",
    "asynchronous_complete_cumsum(T([[2**30] * 2]).int())": "int32 cannot hold",
    "segment_sum_csr(1, T([0, 2]), T([2**30] * 2).int())": "int32 cannot hold",
    "offsets_range(T([0, 3, 2]), 4)": "never decrease",
    "offsets_range(T([0, 5]), 4)": "from 0 to 4",
    "invert_permute(T([1, 1]))": "twice",
    "invert_permute(T([0, 2]))": "out of bounds",
    "segment_sum_csr(2, T([0, 2]), T([1.0, 2, 3]))": "from 0 to 3",
    "expand_into_jagged_permute(T([1, 0]), T([0, 1, 3]), T([0, 2, 3]), 4)": "from 0 to 4",
    "expand_into_jagged_permute(T([1, 0]), T([0, 1, 3]), T([0, 1, 3]), 3)": "same length",
    "permute_1D_sparse_data(T([2]), T([1, 2]), T([4, 5, 6]))": "outside the range",
    "permute_1D_sparse_data(T([0]), T([2, 2]), T([4, 5, 6]))": "sum to 4",
    "permute_1D_sparse_data(T([0]), T([-1, 2]), T([4, 5, 6]))": "has -1",
    "permute_1D_sparse_data(T([0]), T([1, 2]), T([4, 5, 6]), None, 2)": "said to sum to 2",
    "permute_1D_sparse_data(T([0]), T([1, 2]), T([4, 5, 6]), T([1.0]))": "1 weights for 3",
    "permute_2D_sparse_data_input1D(T([0]), T([1, 1, 1]), T([4, 5, 6]), 2)": "batches of 2",
    "keyed_jagged_index_select_dim1(T([4, 5]), T([1, 1]), T([0, 2, 2]), T([0]), 2)": "not the sums",
    "keyed_jagged_index_select_dim1(T([4, 5]), T([1, 1]), T([0, 1, 2]), T([1]), 1)": "range|bounds",
    "jagged_unique_indices(T([0, 9, 18]), T([0, 1, 1]), T([0, 1, 2]), T([4, 5]))": "every feature",
    f"block_bucketize_sparse_features({BATCH}, T([3]), 0)": "my_size",
    f"block_bucketize_sparse_features({BATCH}, T([-3]), 2)": "block_sizes must not",
    f"block_bucketize_sparse_features({BATCH}, T([3, 3, 3]), 2)": "3 block_sizes",
    f"block_bucketize_sparse_features({BATCH}, T([3]), 2, T([1.0]))": "weights has 1",
    f"block_bucketize_sparse_features({BATCH}, T([3]), 2, None, T([3]))": "batch_size_per_feature",
    f"block_bucketize_sparse_features({BATCH}, T([3]), 2, total_num_blocks=T([3]))": "multiples",
    f"block_bucketize_sparse_features({BATCH}, T([3]), 1, None, None, 2, [T([1, 3])])": "at 0",
    "block_bucketize_sparse_features(T([1]), T([4, 5]), False, False, T([3]), 2)": "must sum",
    f"block_bucketize_sparse_features_2d_weights({BATCH}, T([3]), 2, T([[1.0]] * 3), 2)": "dim is",
    "jagged_to_padded_dense(T([1.0]), [T([0, 2])], [3])": "from 0 to 1",
    "jagged_to_padded_dense(T([1.0]), [T([0, 1])], [3, 3])": "2 max_lengths",
    "jagged_to_padded_dense(T([1]).int(), [T([0, 1])], [3], 1e12)": "overflow",
    f"permute_pooled_embs_auto_grad({COLUMNS}, T([1, 1]), T([0, 2, 4]), T([0, 1]))": "once",
    f"permute_pooled_embs_auto_grad({COLUMNS}, T([1, 0]), T([0, 1, 3]), T([1, 0]))": "undo",
    "regroup_keyed_tensor([T([[1.0]])], [['a']], [[1]], [['b']])": "'b', which is not",
    "regroup_keyed_tensor([T([[1.0]])], [['a']], [[2]], [['a']])": "in_shapes is",
    "batch_index_select_dim0(T([1.0, 2]), T([1, 0]), [1, 1], [1, 1], [1, 1], True)": "outside",
    "batch_index_select_dim0(T([1.0, 2]), T([1, 0]), [1, 1], [1, 1], [1, 1])": "range|bounds",
    "jagged_index_select_2d_forward_v2(T([[1], [2]]), T([0]), T([1, 2]), T([2]))": "do not fit",
    "FloatOrHalfToFusedNBitRowwiseQuantizedSBHalf(T([[1.0, 2]]), 3)": "bit_rate",
    "FloatOrHalfToFusedNBitRowwiseQuantizedSBHalf(T([[1.0, 2]]), 2)": "whole bytes",
    "FloatOrHalfToFusedNBitRowwiseQuantizedSBHalf(T([[1.0, 2]]) / 0, 4)": "row 0",
    "merge_pooled_embeddings([T([[1.0]])], 2, 'cpu')": "uncat_dim_size=2",
    "sum_reduce_to_one([T([1.0]), T([1.0, 2])], 'cpu')": "one shape",
    "zero_collision_hash(T([1]), T([[1]]), 4, True)": "NotImplemented.*readonly=True",
    "zero_collision_hash(T([1]), T([[1]]), 4, True, -1, True, T([2]), T([0]))": "within identities",
    "init_address_lookup(T(0), T(0), T(0))": "NotImplemented.*init_address_lookup",
    "prune_embedding_tables(1, 1, *[T(0)] * 4)": "NotImplemented.*prune_embedding_tables",
    "remap_indices_update_utils(1, *[T(0)] * 7)": "NotImplemented.*remap_indices_update_utils",
    "bounds_check_indices(T(0), T(0), T(0), 0, T(0))": "NotImplemented.*bounds_check_indices",
}


@own(*BAD_CALLS)
def it_is_an_error(call):
    with pytest.raises(Exception) as caught:
        eval(f"ops.{call}", {"ops": ops, "T": tensor})
    assert re.search(BAD_CALLS[call], repr(caught.value)), repr(caught.value)


SHARED = [name for name in CALLS if name not in ONLY_ON_GPUS]
CASES = {"schemas": schemas, **{name: functools.partial(random_calls, name) for name in SHARED}}
CASES |= USES | (OWN_CASES if fbgemm_sides.side == "dispatch" else {})


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    return fbgemm_sides.Results(__file__, tmp_path_factory.mktemp("ops"))


def test_every_op_that_torchrec_names_has_fbgemms_schema_and_works_or_is_refused(results):
    assert {*CALLS, *REFUSED, "new_unified_tensor"} == NAMED
    assert results.of("schemas", "dispatch") == results.of("schemas", "fbgemm")


@pytest.mark.parametrize("name", SHARED)
def test_it_gives_what_fbgemm_gives(results, name):
    has_sums = re.search("segment_sum|select_dim0|multi|regroup_keyed", name)
    results.compare(name, tolerance=1e-6 if has_sums else 0)


@pytest.mark.parametrize("use", USES)
def test_torchrec_gives_what_it_gives_on_fbgemm(results, use):
    results.compare(use, tolerance=0 if use.startswith("codecs") else 1e-6)


@pytest.mark.parametrize("case", OWN_CASES)
def test_on_our_side(results, case):
    assert results.of(case, "dispatch") == [None]
