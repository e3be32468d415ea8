"""`convert` on `torch.nn` modules, and what PyTorch does with modules afterwards."""

import copy
import pickle

import pytest
import torch
from torch import nn
from torch.testing import assert_close

import dispatch
import dispatch.torch
from dispatch.optim import SGD, Adagrad
from dispatch.torch import convert, restore
from support.torch_models import (
    DIM,
    ROWS,
    Model,
    assert_same_bits,
    assert_same_pass,
    bags,
    batch,
    through_a_file,
    train,
)

WAYS = {"plain": {}, "int4": {"dtype": "int4"}, "fused": {"optimizer": Adagrad(0.1)}}
every_way = pytest.mark.parametrize("way", WAYS.values(), ids=WAYS)


def dequantized(model, dtype):
    """A copy in floats, with the values that tables of this type hold."""
    model = copy.deepcopy(model)
    for module in (model.bag, model.word):
        table = dispatch.Table.from_array(module.weight.detach().cpu(), dtype)
        module.weight.detach().copy_(torch.from_numpy(table.to_array()))
    return model


@pytest.mark.parametrize(
    "options", [{}, {"mode": "mean", "sparse": True}, {"mode": "max", "padding_idx": 2}], ids=str
)
def test_results_gradients_and_state_dict_stay_the_same(options):
    original = Model(**options)
    model = copy.deepcopy(original)
    parameters = list(model.parameters())
    assert convert(model) is model
    assert (type(model.bag), type(model.word)) == (
        dispatch.torch.EmbeddingBag,
        dispatch.torch.Embedding,
    )
    assert list(map(id, model.parameters())) == list(map(id, parameters))
    assert_same_bits(model.state_dict(), original.state_dict())
    assert_same_pass(model, original, *batch())


def test_a_handle_from_before_still_removes_its_hook():
    original = nn.EmbeddingBag(ROWS, DIM)
    expected = original(*bags())
    with original.register_forward_hook(lambda module, args, result: -result):
        replacement = convert(original)
    assert_close(replacement(*bags()), expected)


@pytest.mark.filterwarnings("ignore:`torch.jit")
def test_an_optimizer_in_backward_keeps_its_weight_and_a_script_is_named():
    from torch.distributed.optim import _apply_optimizer_in_backward

    original = nn.EmbeddingBag(ROWS, DIM)
    _apply_optimizer_in_backward(torch.optim.SGD, original.parameters(), {"lr": 1})
    with pytest.warns(UserWarning, match="optimizer steps in backward"):
        assert convert(original, dtype="float16") is original
    scripted = torch.jit.script(nn.Sequential(nn.Embedding(ROWS, DIM)))
    with pytest.warns(UserWarning, match="0: it is TorchScript"):
        convert(scripted, optimizer=SGD(1))


@pytest.mark.parametrize("is_batched", [False, True])
def test_a_penalty_on_the_weights_gradient_is_not_taken_for_a_constant(is_batched):
    module = convert(nn.EmbeddingBag(ROWS, DIM, mode="sum", include_last_offset=True))
    if is_batched:
        module = dispatch.torch.TableBatchedEmbeddingBag([module.weight])
    weights = torch.ones(2, requires_grad=True)
    loss = module(torch.tensor([0, 1]), torch.tensor([0, 2]), per_sample_weights=weights).sum()
    (grad,) = torch.autograd.grad(loss, weights, create_graph=True)
    with pytest.raises(RuntimeError, match="differentiate twice"):
        (loss + grad.sum()).backward()


@pytest.mark.parametrize("mode", ["sum", "mean", "max"])
@pytest.mark.parametrize("dtype", ["int8", "int4", "int2", "float16", torch.bfloat16])
def test_stored_tables_give_their_values(dtype, mode):
    model = Model(mode, padding_idx=1)
    expected = dequantized(model, dtype)
    convert(model, dtype=dtype)
    assert model.bag.table.nbytes <= expected.bag.weight.nbytes / 2
    assert_close(model(*batch()), expected(*batch()))


def test_a_quantized_table_passes_a_gradient_to_the_weights():
    model, (ids, offsets) = Model(), bags()
    modules = dequantized(model, "int8").bag, convert(model.bag, dtype="int8")
    weights = torch.randn(len(ids), requires_grad=True)
    assert_close(
        *(torch.autograd.grad(m(ids, offsets, weights).square().sum(), weights) for m in modules)
    )


def test_a_trained_model_is_quantized_without_its_optimizer():
    model = convert(Model(), optimizer=Adagrad(0.1))
    train(model, [], range(3))
    expected = dequantized(model, "int8")
    convert(model, dtype="int8")
    assert not any("optimizer" in key for key in model.state_dict())
    assert_close(model(*batch()), expected(*batch()))
    with pytest.warns(UserWarning, match="bag: it is already stored as int8"):
        convert(model, dtype="int4")


@every_way
def test_shared_weights_and_modules_stay_shared(way, device):
    model = Model()
    model.word.weight, model.again = model.bag.weight, model.bag
    convert(model, **way).cpu().to(device)
    for each in (model, copy.deepcopy(model)):
        assert type(each.bag) is dispatch.torch.EmbeddingBag
        assert each.word.weight is each.bag.weight and each.again is each.bag


VIEWS = {
    "later rows": (lambda memory: (memory, memory[5:]), True),
    "one common row": (lambda memory: (memory[5:], memory[:6]), True),
    "one common column": (lambda memory: (memory[:, :3], memory[:, 2:]), True),
    "a transpose": (lambda memory: (memory[4:], memory[:, 1:].T), True),
    "adjacent rows": (lambda memory: (memory[:5], memory[5:]), False),
    "adjacent columns": (lambda memory: (memory[:, :4], memory[:, 4:]), False),
}


@pytest.mark.parametrize("way", ["int4", "fused"])
@pytest.mark.parametrize("other", [nn.Embedding, nn.Linear])
@pytest.mark.parametrize(("split", "are_tied"), VIEWS.values(), ids=VIEWS)
def test_views_of_one_storage_are_tied_if_they_share_a_value(split, are_tied, other, way):
    model = nn.Sequential(nn.Embedding(1, 1), other(1, 1))
    model[0].weight, model[1].weight = map(nn.Parameter, split(torch.randn(ROWS, DIM)))
    if are_tied:
        with pytest.warns(UserWarning, match="0: it shares a weight with 1"):
            convert(model, **WAYS[way])
        assert list(map(type, model)) == [nn.Embedding, other]
    else:
        assert type(convert(model, **WAYS[way])[0]) is dispatch.torch.Embedding


def test_what_cannot_be_converted_stays_with_one_warning():
    class Scaled(nn.Embedding):
        def forward(self, ids):
            return 2 * super().forward(ids)

    patched, memory = nn.Embedding(3, 2), torch.ones(3, 2)
    patched.forward = print
    staying = {
        "Scaled is a subclass": Scaled(3, 2),
        "ParametrizedEmbedding": nn.utils.parametrizations.weight_norm(nn.Embedding(3, 2)),
        "forward was replaced": patched,
        "meta device": nn.Embedding(3, 2, device="meta"),
        "complex64": nn.Embedding(3, 2, dtype=torch.complex64),
        "float64": nn.Embedding(3, 2, dtype=torch.float64),
        "shares a weight with 7": nn.Embedding(3, 2, _weight=memory),
        "shares a weight with 6": nn.Embedding(3, 2, _weight=memory),
    }
    model = nn.ModuleList([*staying.values(), nn.Embedding(3, 2)])
    with pytest.warns(UserWarning) as caught:
        convert(model, optimizer=SGD(1))
    (warning,) = caught
    lines = {line.split(":")[0].strip(): line for line in str(warning.message).splitlines()}
    for position, (reason, module) in enumerate(staying.items()):
        assert reason in lines[str(position)] and not hasattr(module, "table")
    assert type(model[-1]) is dispatch.torch.Embedding and warning.filename == __file__
    with pytest.warns(UserWarning, match="the model: max_norm"):
        assert type(convert(nn.Embedding(3, 2, max_norm=1), dtype="int8")) is nn.Embedding


def test_after_an_error_nothing_has_changed():
    model = Model()
    model.word.weight.detach()[7, 0] = torch.nan
    with pytest.raises(ValueError, match=r"(?s)row 7.*converting word"):
        convert(model, dtype="int8")
    with pytest.raises(ValueError, match="int8 tables cannot be trained"):
        convert(model, dtype="int8", optimizer=SGD(1))
    with pytest.raises(ValueError, match="int3"):
        convert(model, dtype="int3")
    with pytest.raises(TypeError, match="torch.optim or dispatch.optim, not <class"):
        convert(model, optimizer=torch.optim.SGD)
    with pytest.raises(TypeError, match="select must be a function"):
        convert(model, select="bag")
    assert type(model.bag) is nn.EmbeddingBag and model.bag.weight.dtype == torch.float32


def reloaded(model, way):
    other = convert(Model(), **way)
    other(*batch())
    other.load_state_dict(through_a_file(model.state_dict()))
    return other


def assigned(model, way):
    other = convert(Model(), **way)
    other(*batch())
    other.load_state_dict(through_a_file(model.state_dict()), assign=True)
    return other


def moved(model, how):
    other = copy.deepcopy(model)
    other(*batch())
    return how(other)


COPIES = {
    "deepcopy": lambda model, _: copy.deepcopy(model),
    "pickle": lambda model, _: pickle.loads(pickle.dumps(model)),
    "torch.save": lambda model, _: through_a_file(model, weights_only=False),
    "state_dict": reloaded,
    "assign": assigned,
    "share_memory": lambda model, _: moved(model, nn.Module.share_memory),
    "to": lambda model, _: moved(
        model, lambda m: m.double().cpu().to(torch.get_default_device(), torch.float32)
    ),
}


@every_way
@pytest.mark.parametrize("make_copy", COPIES.values(), ids=COPIES)
def test_a_copy_goes_on_alike_and_apart(make_copy, way):
    model = convert(Model(), **way)
    train(model, [], range(2))
    other, before = make_copy(model, way), copy.deepcopy(model.state_dict())
    train(other, [], range(2, 4))
    assert_same_bits(model.state_dict(), before)
    train(model, [], range(2, 4))
    assert_same_bits(other.state_dict(), model.state_dict())
    assert_same_bits(other(*batch()), model(*batch()))


def test_a_large_table_keeps_its_memory():
    original = nn.Embedding(30_000, 64)
    address, values = original.weight.data_ptr(), original.weight.clone()
    module = convert(original)
    assert module.weight.data_ptr() == address
    assert_same_bits(module(torch.arange(30_000)), values)


def test_another_view_of_the_same_address_is_another_table():
    module = dispatch.torch.TableBatchedEmbeddingBag([nn.Parameter(torch.randn(4, 4))])
    weight, ids, offsets = module.tables[0].weight, torch.tensor([1]), torch.tensor([0, 1])
    for view in (lambda w: w, lambda w: w.view(8, 2), lambda w: w.view(torch.bfloat16)):
        weight.data = view(weight.data)
        assert_close(module(ids, offsets), weight[ids].float(), equal_nan=True)


@every_way
def test_results_follow_a_cast_and_optimizer_state_does_not(way):
    model = convert(Model(), **way)
    expected = model(*batch())
    result = model.half()(*batch())
    assert_close(result, expected.half(), atol=0.02, rtol=0)
    result.sum().backward()
    assert {buffer.dtype for buffer in model.buffers()} <= {torch.float32, torch.int64}


@pytest.mark.parametrize("way", ["plain", "fused"])
def test_autocast(way, device):
    original = Model()
    model = convert(copy.deepcopy(original), **WAYS[way])
    with torch.autocast(device, torch.bfloat16):
        assert model.bag(*bags()).dtype == original.bag(*bags()).dtype
        results = [each(*batch()) for each in (model, original)]
    assert_close(*results)
    for result in results:
        result.sum().backward()
    assert_close(model.bag.weight.grad, original.bag.weight.grad)


EVERY_OPTION = {**WAYS, "bfloat16": {"dtype": "bfloat16"}}


@pytest.mark.parametrize("way", EVERY_OPTION.values(), ids=EVERY_OPTION)
def test_modules_and_parameters_keep_their_identity_through_convert_and_restore(way):
    model = Model().eval()
    model.bag.register_forward_hook(lambda module, args, result: -result)
    model.word.weight.note = "mine"
    before = [*model.modules(), *model.parameters()]
    names = [set(vars(module)) for module in model.modules()]
    live_graph = model.word.weight.square().sum()
    convert(model, **way)
    assert type(before[1]) is dispatch.torch.EmbeddingBag and not before[1].training
    assert all(isinstance(p, nn.Parameter) and p.dtype is torch.float32 for p in model.parameters())
    assert list(map(id, model.parameters())) == list(map(id, before[4:]))
    expected = model(*batch())
    assert restore(model) is model and live_graph.requires_grad
    assert list(map(id, (*model.modules(), *model.parameters()))) == list(map(id, before))
    assert (type(model.bag), type(model.word)) == (nn.EmbeddingBag, nn.Embedding)
    assert [set(vars(module)) for module in model.modules()] == names
    assert all(type(p) is nn.Parameter and p.requires_grad for p in model.parameters())
    assert vars(model.word.weight) == {"note": "mine"}
    assert_close(model(*batch()), expected)


@pytest.mark.parametrize("dtype", [None, "bfloat16"])
def test_a_hook_that_masks_the_gradient_still_does(dtype):
    module = nn.EmbeddingBag(ROWS, DIM)
    mask = torch.arange(ROWS)[:, None] % 2
    module.weight.register_hook(lambda grad: grad * mask)
    convert(module, dtype=dtype, optimizer=SGD(1))
    before = module.weight.clone()
    train(module, [], range(4), bags)
    assert_same_bits(module.weight[::2], before[::2])
    assert not torch.equal(module.weight[1::2], before[1::2])


def test_select_picks_the_modules():
    model, asked = Model(), []
    convert(model, dtype="int8", select=lambda name, module: asked.append(name) or name == "word")
    assert asked == ["bag", "word"] and model.word.table.dtype == "int8"
    assert (type(model.bag), type(model.bag.weight)) == (nn.EmbeddingBag, nn.Parameter)
    model = Model()
    model.word.weight = model.bag.weight
    with pytest.warns(UserWarning, match="word: it shares a weight with bag"):
        convert(model, dtype="int8", select=lambda name, module: name == "word")


def test_a_table_that_would_grow_stays_as_it_is():
    model = convert(nn.ModuleList(nn.Embedding(ROWS, dim) for dim in (1, 2, 3)), dtype="int8")
    assert [module.table.dtype for module in model] == ["float32", "float32", "int8"]


def test_a_tied_output_layer_is_quantized_with_its_table_to_8_bits():
    model = nn.Sequential(nn.Embedding(ROWS, DIM), nn.Linear(DIM, ROWS))
    model[1].weight = model[0].weight
    assert_same_pass(convert(copy.deepcopy(model)), model, bags()[0])
    expected = model(bags()[0])
    with pytest.warns(UserWarning, match="get int8.*\n  0: it is tied to 1"):
        convert(model, dtype="int4")
    assert model[0].table.dtype == "int8" and model[1].weight is model[0].weight
    assert_close(model(bags()[0]), expected, atol=0.1, rtol=0)
    convert(model, dtype="int4")  # It has nothing more to say.


@pytest.mark.parametrize("kind", [nn.Embedding, nn.EmbeddingBag])
@pytest.mark.parametrize("dtype", ["int8", "bfloat16"])
def test_a_subclass_keeps_its_code_and_gets_the_dtype(kind, dtype):
    class Scaled(kind):
        def forward(self, ids):
            return 2 * super().forward(ids)

    module, ids = Scaled(ROWS, DIM, padding_idx=3), batch()[2]
    values = torch.from_numpy(dispatch.Table.from_array(module.weight.cpu(), dtype).to_array())
    expected = Scaled(ROWS, DIM, padding_idx=3, _weight=values.to(ids.device))
    convert(module, dtype=dtype)
    assert type(module) is Scaled and module.weight.table.dtype == dtype
    assert_close(module(ids), expected(ids))
    if dtype == "bfloat16":
        assert_same_pass(module, expected, ids)
    assert not restore(module)._state_dict_hooks and type(module.weight) is nn.Parameter


@pytest.mark.host
@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::UserWarning:torch")
def test_pytorchs_quantizer_says_what_to_do_and_passes_if_it_is_after_other_layers():
    quantization = torch.ao.quantization
    model = convert(Model().cpu())
    for key in (nn.Embedding, "word"):
        with pytest.raises(RuntimeError, match="restore"):
            quantization.quantize_dynamic(
                model, {key: quantization.float_qparams_weight_only_qconfig}
            )
    assert type(quantization.quantize_dynamic(model, {nn.Linear}).head) is not nn.Linear
