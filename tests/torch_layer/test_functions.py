"""`embedding_bag` and `embedding` against PyTorch's own cases, and what those leave out."""

import copy
import functools
import inspect
import warnings

import pytest
import torch
from torch import nn
from torch.autograd import forward_ad
from torch.nn import functional as F
from torch.testing import assert_close

import dispatch
import dispatch.torch as ours
from support.torch_models import DIM, ROWS, assert_same_pass, bags, loss_of, random_ids

NAMES = ("embedding_bag", "embedding")
TOLERANCES = {torch.float16: 1e-3, torch.bfloat16: 8e-3, torch.float32: 1e-5, torch.float64: 1e-12}


@pytest.fixture(autouse=True)
def small_look_ups_are_ours(monkeypatch):
    monkeypatch.setattr(ours.functions, "FEWEST_TRAINED_IDS", {False: 0, True: 0})


@functools.cache
def op_info(name):
    with warnings.catch_warnings(action="ignore"):
        from torch.testing._internal.common_methods_invocations import op_db

    return next(info for info in op_db if info.name == f"nn.functional.{name}")


def outcome(function, weight, ids, options, dtype):
    """The result, the table afterwards, and the gradients of the table and of any weights."""
    leaves = {"weight": weight, "per_sample_weights": options.get("per_sample_weights")}
    leaves = {
        k: v.detach().to(dtype, copy=True).requires_grad_()
        for k, v in leaves.items()
        if v is not None
    }
    result = function(ids, **options | leaves)
    # Small integers, which every type holds.
    result.backward(random_ids(1, *result.shape, below=5).to(dtype) - 2)
    return [result, leaves["weight"], *(leaf.grad for leaf in leaves.values())]


def by_definition(function, weight, ids, options):
    """PyTorch in float64. It has no sparse gradient by frequency, and on a CPU its bags divide
    by the count of the wrong row, so that option is applied here."""
    found = outcome(function, weight, ids, options | {"scale_grad_by_freq": False}, torch.float64)
    found[2] = found[2].to_dense()
    if options.get("scale_grad_by_freq"):
        found[2] /= ids.flatten().bincount(minlength=len(weight)).clamp(min=1)[:, None]
    return found


@pytest.mark.parametrize("dtype", TOLERANCES, ids=str)
@pytest.mark.parametrize("name", NAMES)
def test_every_op_info_sample_forward_and_backward(name, dtype, device):
    info = op_info(name)
    assert set(info.supported_dtypes(device)) == set(TOLERANCES)
    samples = list(info.sample_inputs(device, dtype, requires_grad=False))
    assert len(samples) >= 10
    for sample in samples:
        weight, (ids,), options = sample.input, sample.args, sample.kwargs
        run = functools.partial(outcome, getattr(ours, name), weight, ids, options, dtype)
        if (device, dtype) == ("cuda", torch.float64):
            with pytest.raises(dispatch.BackendError, match="float64"):
                run()
            continue
        found = run()
        assert {tensor.dtype for tensor in found} == {dtype}
        assert found[2].is_sparse == options.get("sparse", False)
        for mine, true in zip(
            found, by_definition(getattr(F, name), weight, ids, options), strict=True
        ):
            margin = 2 * TOLERANCES[dtype] * max(true.abs().max().item(), 1)
            assert_close(mine.to_dense().double(), true, rtol=0, atol=margin)


@pytest.mark.parametrize("name", NAMES)
def test_samples_that_require_gradients_pass_gradcheck(name):
    samples = list(op_info(name).sample_inputs("cpu", torch.float64, requires_grad=True))
    for sample in samples:
        options = dict(sample.kwargs)
        weights = options.pop("per_sample_weights", None)
        # A finite difference sees the padding row of `embedding`, which these samples never have.
        function = functools.partial(getattr(ours, name), *sample.args, **options)
        weighted = lambda table, w, f=function: f(table, per_sample_weights=w)  # noqa: E731
        inputs = (sample.input,) if weights is None else (sample.input, weights)
        with torch.device("cpu"):
            assert torch.autograd.gradcheck(
                function if weights is None else weighted, inputs, fast_mode=True
            )


def test_every_op_info_error_input(device):
    infos = {name: op_info(name) for name in NAMES if op_info(name).error_inputs_func}
    cases = [(name, case) for name, info in infos.items() for case in info.error_inputs(device)]
    assert cases
    for name, case in cases:
        sample = case.sample_input
        with pytest.raises(case.error_type, match=case.error_regex):
            getattr(ours, name)(*sample.args, sample.input, **sample.kwargs)


@pytest.mark.parametrize(
    "change",
    [
        lambda: {"offsets": None},
        lambda: {"offsets": torch.tensor([[0, 1]])},
        lambda: {"input": torch.tensor([[1, 2]])},
        lambda: {"input": torch.tensor([[[1]]]), "offsets": None},
        lambda: {"weight": torch.ones(3)},
        lambda: {"per_sample_weights": torch.ones(2), "mode": "sum"},
        lambda: {"per_sample_weights": torch.ones(3), "mode": "mean"},
        lambda: {"mode": "median"},
        lambda: {"mode": "none"},
        lambda: {"mode": "max", "sparse": True},
        lambda: {"mode": "max", "scale_grad_by_freq": True},
    ],
)
def test_bad_arguments_raise_what_pytorch_raises(change):
    good = {
        "input": torch.tensor([0, 1, 2]),
        "weight": torch.ones(3, 2),
        "offsets": torch.tensor([0, 1]),
    }
    with pytest.raises((ValueError, NotImplementedError)) as theirs:
        F.embedding_bag(**good | change())
    with pytest.raises(theirs.type):
        ours.embedding_bag(**good | change())


def test_bad_values_and_types_are_named():
    table, starts = torch.ones(3, 2), torch.tensor([0])
    with pytest.raises(IndexError, match=r"7 at position 1"):
        ours.embedding_bag(torch.tensor([0, 7]), table, starts)
        dispatch.synchronize()
    with pytest.raises(IndexError, match=r"-1 at position 0"):
        ours.embedding(torch.tensor([-1]), table)
        dispatch.synchronize()
    with pytest.raises(AssertionError, match="Padding_idx"):
        ours.embedding(starts, table, padding_idx=3)
    with pytest.raises(TypeError, match="float32"):
        ours.embedding(torch.ones(1), table)
    for dtype in (torch.int64, torch.complex64):
        with pytest.raises(TypeError, match=str(dtype).removeprefix("torch.")):
            ours.embedding(starts, table.to(dtype))


@pytest.mark.parametrize("name", [*NAMES, "EmbeddingBag", "Embedding"])
def test_signatures_are_those_of_pytorch(name):
    def parameters(value):
        return [(p.name, p.default) for p in inspect.signature(value).parameters.values()]

    theirs = getattr(F if name.islower() else nn, name)
    assert parameters(getattr(ours, name)) == parameters(theirs)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"mode": "sum", "sparse": True, "padding_idx": -1},
        {"mode": "max", "padding_idx": 3},
        {"max_norm": 1.0, "norm_type": 1.0},
    ],
    ids=str,
)
@pytest.mark.parametrize("index_type", [torch.int32, torch.int64], ids=str)
def test_modules_equal_those_of_pytorch(options, index_type):
    theirs, mine = (owner.EmbeddingBag(ROWS, DIM, **options) for owner in (nn, ours))
    mine.load_state_dict(theirs.state_dict())
    # Repeated calls pass the guard, which must give the same.
    for seed in range(20):
        assert_same_pass(
            mine, theirs, *(x.to(index_type) for x in bags(seed, 12)), atol=1e-4, rtol=0
        )
    assert_close(mine.weight, theirs.weight)
    assert mine.weight.grad.layout == theirs.weight.grad.layout
    assert repr(mine) == repr(theirs)


def test_embedding_scales_by_frequency_as_pytorch_does():
    theirs = nn.Embedding(5, DIM, scale_grad_by_freq=True, padding_idx=0)
    mine = ours.Embedding.from_pretrained(
        theirs.weight.detach(), freeze=False, scale_grad_by_freq=True, padding_idx=0
    )
    assert_same_pass(mine, theirs, random_ids(0, 3, 2, 4, below=5))


@pytest.mark.parametrize("shape", [(0,), (0, 1), (0, 3), (3, 0)])
def test_empty_input(shape):
    table, ids = torch.ones(3, 2, requires_grad=True), torch.zeros(shape, dtype=torch.long)
    rows = ours.embedding(ids, table)
    pooled = ours.embedding_bag(ids, table, ids if len(shape) == 1 else None)
    assert (rows.shape, pooled.shape) == ((*shape, 2), (shape[0], 2))
    (rows.sum() + pooled.sum()).backward()
    assert not pooled.any() and not table.grad.any()


@pytest.mark.parametrize(
    "shape", [(), (1,), (5, 1), (2**16 - 1,), (2**16,), (2**8 + 1, 2**8)], ids=str
)
def test_any_number_of_single_rows_after_inference(shape):
    theirs, ids = nn.Embedding(ROWS, 2), random_ids(0, *shape)
    mine = ours.Embedding(ROWS, 2, _weight=theirs.weight.detach())
    with torch.inference_mode():
        assert torch.equal(mine(ids), theirs(ids))
    for module in (mine, theirs):
        module(ids).sum().backward()
    assert torch.equal(mine.weight.grad, theirs.weight.grad)


def test_nested_tensors():
    ids, starts = bags()
    offsets = F.pad(starts, (0, 1), value=len(ids))
    nested = torch.nested.nested_tensor_from_jagged(ids, offsets)
    table, weights = torch.randn(ROWS, DIM), torch.randn(len(ids), requires_grad=True)
    results = [
        ours.embedding_bag(
            nested,
            table,
            mode="sum",
            per_sample_weights=torch.nested.nested_tensor_from_jagged(weights, offsets),
        ),
        F.embedding_bag(ids, table, starts, mode="sum", per_sample_weights=weights),
    ]
    assert_close(*results)
    assert_close(*(torch.autograd.grad(loss_of(result), weights) for result in results))
    assert_close(ours.embedding(nested, table).unbind(), table[ids].split(offsets.diff().tolist()))
    with_gaps = torch.nested.nested_tensor_from_jagged(ids, offsets, offsets.diff().clamp(max=1))
    assert_close(ours.embedding_bag(with_gaps, table)[1:], table[ids[starts[1:]]])


def test_a_result_may_be_changed_in_place():
    theirs = nn.Embedding(ROWS, DIM)
    mine, ids = ours.Embedding(ROWS, DIM, _weight=theirs.weight.detach()), random_ids(0, 3, 2)
    for module in (mine, theirs):
        loss_of(module(ids).relu_()).backward()
    assert_close(mine.weight.grad, theirs.weight.grad)


def test_tensors_can_be_resized_after_a_look_up_and_a_freed_table_is_an_error():
    table, (ids, starts) = torch.randn(ROWS, DIM, requires_grad=True), bags()
    for _ in range(3):
        ours.embedding_bag(ids, table, starts).sum().backward()
        ours.embedding_bag(ids // 2, view := table.detach()[2:], starts)
    assert len(ids.clone().resize_(100)) == len(starts.resize_(100)) == 100
    table.untyped_storage().resize_(0)
    for freed in (table, view):
        with pytest.raises(ValueError, match="storage was freed"):
            ours.embedding_bag(ids // 2, freed, bags()[1])


def test_backward_notices_a_change_to_what_it_needs():
    table, (ids, starts) = torch.randn(ROWS, DIM, requires_grad=True), bags()
    for mode, changed in (("sum", ids), ("max", table.detach())):
        pooled = ours.embedding_bag(ids, table, starts, mode=mode)
        changed.zero_()
        with pytest.raises(RuntimeError, match="modified by an inplace operation"):
            pooled.sum().backward()


@pytest.mark.filterwarnings("ignore:.*torch.jit.script")
def test_derivatives_that_we_lack_are_refused_or_left_to_pytorch():
    table, ids = torch.randn(ROWS, DIM, requires_grad=True), random_ids(0, 4)
    (grad,) = torch.autograd.grad(
        ours.embedding_bag(ids.view(-1, 1), table).square().sum(), table, create_graph=True
    )
    with pytest.raises(RuntimeError, match="differentiate twice"):
        grad.sum().backward()
    with forward_ad.dual_level():
        rows = ours.embedding(ids, forward_ad.make_dual(table.detach(), torch.ones_like(table)))
        assert forward_ad.unpack_dual(rows).tangent.all()
    found = torch.func.grad(lambda table: ours.embedding(ids, table).square().sum())(table)
    assert_close(found, grad)


@pytest.mark.parametrize("sparse", [False, True])
def test_few_single_ids_that_need_pytorchs_gradient_are_left_to_it(sparse, monkeypatch):
    monkeypatch.setattr(ours.functions, "FEWEST_TRAINED_IDS", {False: 10, True: 10})
    theirs = nn.Embedding(ROWS, DIM, padding_idx=-2, sparse=sparse)
    mine = ours.convert(copy.deepcopy(theirs))
    for count in (9, 10):
        with dispatch.profile() as profile:
            assert_same_pass(mine, theirs, torch.arange(ROWS - count, ROWS))
        assert bool(profile.rows) == (count == 10)


@pytest.mark.host
@pytest.mark.parametrize("sparse", [False, True])
@pytest.mark.parametrize("is_closed", [False, True])
@pytest.mark.parametrize("mode", ["sum", "mean"])
def test_few_bags_that_need_pytorchs_gradient_are_left_to_it(mode, is_closed, sparse, monkeypatch):
    monkeypatch.setattr(ours.functions, "FEWEST_TRAINED_IN_BAGS", 10)
    with torch.device("cpu"):
        options = {"mode": mode, "sparse": sparse, "include_last_offset": is_closed}
        theirs = nn.EmbeddingBag(ROWS, DIM, padding_idx=-2, **options)
        mine = ours.convert(copy.deepcopy(theirs))
        for count in (8, 10):
            ids, offsets = torch.arange(ROWS - count, ROWS), torch.tensor([0, 0, 3, count])
            weights = torch.randn(count) if mode == "sum" else None
            for inputs in ((ids, offsets, weights), (ids.view(2, -1),)):
                with dispatch.profile() as profile:
                    assert_same_pass(mine, theirs, *inputs)
                assert bool(profile.rows) == (count == 10)


@pytest.mark.host
@pytest.mark.parametrize("mode", ["sum", "mean"])
def test_small_calls_that_train_have_our_errors_too(mode, monkeypatch):
    monkeypatch.undo()
    with torch.device("cpu"):
        table, ids = torch.randn(ROWS, DIM, requires_grad=True), torch.arange(4)
        pool = functools.partial(ours.embedding_bag, mode=mode, include_last_offset=True)
        for offsets in ([0, 3, 2, 4], [1, 4], [0, 3], [0, 5], [0, -1, 4], []):
            with pytest.raises(ValueError, match="offsets"):
                pool(ids, table, torch.tensor(offsets, dtype=torch.long))
        for bad in (-1, ROWS):
            with pytest.raises(IndexError, match=str(bad)):
                pool(torch.tensor([[0, bad]]), table)
        view = table[2:]
        table.untyped_storage().resize_(0)
        for look_up in (pool, ours.embedding):
            with pytest.raises(ValueError, match="storage was freed"):
                look_up(ids[None], view)
