"""`convert(dense=...)`."""

import copy
import ctypes
import io
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from torch import nn
from torch.testing import assert_close

import dispatch
import support
from dispatch.tables.dense import layer_weight
from dispatch.torch import convert, packed_weights, restore

pytestmark = pytest.mark.host
WIDTH = 64


@pytest.fixture
def packings(monkeypatch):
    made = []

    def counted(weight, dense):
        made.append(dense)
        return layer_weight(weight, dense)

    monkeypatch.setattr(packed_weights, "layer_weight", counted)
    return made


def converted(dense="int8"):
    return convert(nn.Linear(WIDTH, WIDTH), dense=dense).eval()


def inputs(*shape):
    return torch.linspace(-1, 2, int(np.prod(shape)) * WIDTH).view(*shape, WIDTH).sin()


def served(model, x=None):
    with torch.no_grad():
        return model(inputs(3) if x is None else x)


def check_fresh(layer, dense="int8", model=None):
    """Twice, since a first call packs and a second trusts that."""
    weight, bias = layer.weight.detach().clone(), layer.bias.detach().clone()
    wanted = dispatch.ops.linear(inputs(3), layer_weight(weight, dense), bias)
    for _ in range(2):
        np.testing.assert_array_equal(served(layer if model is None else model), wanted)


@pytest.mark.parametrize("dense", ["float32", "bfloat16", "int8"])
def test_a_layer_is_packed_once_and_keeps_its_identity(packings, dense):
    layer = nn.Linear(WIDTH, WIDTH).eval()
    weight, state = layer.weight, copy.deepcopy(layer.state_dict())
    assert convert(layer, dense=dense) is layer and layer.weight is weight
    for _ in range(3):
        check_fresh(layer, dense)
    assert packings == [dense] and f"dense={dense}" in repr(layer)
    assert_close(layer.state_dict(), state, rtol=0, atol=0)


def fused_step(layer):
    layer(inputs(3)).square().sum().backward()
    check_fresh(layer)
    torch.optim.Adam(layer.parameters(), 0.1, fused=True).step()


def in_place(layer):
    with torch.no_grad():
        layer.weight[5, 7] = 3


WRITES = {
    "in place": in_place,
    "through .data": lambda layer: layer.weight.data[5].neg_(),
    "new data": lambda layer: setattr(layer.weight, "data", torch.randn(WIDTH, WIDTH)),
    "transposed data": lambda layer: setattr(layer.weight, "data", layer.weight.data.t()),
    "a new parameter": lambda layer: setattr(layer, "weight", nn.Parameter(2 * layer.weight)),
    "through NumPy": lambda layer: layer.weight.detach().numpy()[5].fill(1),
    "through DLPack": lambda layer: torch.from_dlpack(layer.weight.detach())[5].fill_(1),
    "the storage": lambda layer: layer.weight.untyped_storage().fill_(60),
    "a fused optimizer": fused_step,
    "a checkpoint": lambda layer: layer.load_state_dict(nn.Linear(WIDTH, WIDTH).state_dict()),
    "the bias": lambda layer: layer.bias.data.add_(1),
    "there and back": lambda layer: layer.half().float(),
}


@pytest.mark.parametrize("write", WRITES)
def test_no_write_is_missed(write):
    check_fresh(layer := converted())
    before = served(layer)
    WRITES[write](layer)
    check_fresh(layer)
    assert not torch.equal(served(layer), before)


def from_numpy(layer):
    layer.weight.data = torch.from_numpy(array := layer.weight.detach().numpy().copy())
    return array


def through_shared_memory(layer):
    """Like another process, it holds no tensor."""
    floats = ctypes.c_float * WIDTH * WIDTH
    return np.ctypeslib.as_array(floats.from_address(layer.share_memory().weight.data_ptr()))


VIEWS = {
    "a tensor": lambda layer: layer.weight.data,
    "an array": lambda layer: layer.weight.detach().numpy(),
    "DLPack": lambda layer: torch.from_dlpack(layer.requires_grad_(False).weight),
    "DLPack's capsule": lambda layer: torch.from_dlpack(torch.to_dlpack(layer.weight)),
    "its source": from_numpy,
    "shared memory": through_shared_memory,
}


@pytest.mark.parametrize("view", VIEWS)
@pytest.mark.parametrize("is_early", [True, False])
def test_a_view_that_is_kept_can_write_at_any_time(packings, view, is_early):
    layer = converted()
    if not is_early:
        check_fresh(layer)
    held = VIEWS[view](layer)
    for value in (1, 2):
        check_fresh(layer)
        packings.clear()
        held[5, 7] = value
        check_fresh(layer)
        assert layer.weight[5, 7] == value and packings == ["int8"]


def test_layers_that_share_a_weight_all_see_a_write():
    first, second = converted("int8"), converted("bfloat16")
    second.weight = first.weight
    for _ in range(2):
        check_fresh(first, "int8")
        check_fresh(second, "bfloat16")
        first.weight.data.neg_()


def test_an_untouched_weight_is_not_read_again(monkeypatch):
    check_fresh(layer := converted())
    monkeypatch.delattr(packed_weights, "_refresh")
    copy.deepcopy(layer), layer.state_dict(), layer.weight.norm()
    check_fresh(layer)


def test_a_graph_that_is_kept_is_not_taken_for_a_view(monkeypatch):
    layer = converted()
    (loss := layer(inputs(3)).sum()).backward()
    with torch.inference_mode():
        check_fresh(layer)
    monkeypatch.delattr(packed_weights, "_refresh")
    check_fresh(layer)
    assert loss.grad_fn


def test_a_reader_of_the_pointer_does_not_make_every_call_pack(packings):
    layer = converted()
    for _ in range(4):
        served(layer), layer.weight.data_ptr()
    assert packings == ["int8"]


def test_training_and_gradients_are_pytorchs_own():
    plain = nn.Linear(WIDTH, WIDTH)
    layer = convert(copy.deepcopy(plain), dense="int8")
    assert torch.equal(served(layer), served(plain))
    for each in (layer.eval(), plain):
        each(inputs(3)).square().sum().backward()
    assert torch.equal(layer.weight.grad, plain.weight.grad)
    assert layer.requires_grad_(False)(inputs(3).requires_grad_()).requires_grad
    assert not torch.equal(layer(inputs(3)), served(plain))


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float64])
@pytest.mark.parametrize("shape", [(), (0,), (2, 3)])
def test_other_types_and_shapes(dtype, shape):
    plain, x = nn.Linear(WIDTH, 70, dtype=dtype).eval(), inputs(*shape).to(dtype)
    with torch.inference_mode():
        assert_close(convert(copy.deepcopy(plain), dense="int8")(x), plain(x), atol=0.04, rtol=0)


def test_pytorch_keeps_its_errors_and_its_special_cases():
    layer = converted()
    with pytest.raises(RuntimeError, match="cannot be multiplied"):
        served(layer, torch.ones(2, 3))
    with pytest.raises(RuntimeError, match="same dtype"):
        served(layer, inputs(3).double())
    with torch.autocast("cpu"):
        assert served(layer).dtype is torch.bfloat16
    assert_close(served(layer, inputs(3).to_sparse()), served(layer), atol=0.03, rtol=0)
    jagged = torch.nested.nested_tensor([inputs(3), inputs(1)], layout=torch.jagged)
    assert_close(served(layer, jagged)[0], served(layer), atol=0.03, rtol=0)
    layer.weight.data[5, 7] = torch.nan
    assert served(layer).isnan().nonzero().tolist() == [[0, 5], [1, 5], [2, 5]]


def test_copies_pickles_and_checkpoints_hold_no_packed_weight():
    check_fresh(layer := converted())
    torch.save(layer, file := io.BytesIO())
    assert len(file.getvalue()) < layer.weight.nbytes + 3000
    file.seek(0)
    copies = (
        copy.deepcopy(layer),
        pickle.loads(pickle.dumps(layer)),
        torch.load(file, weights_only=False),
    )
    for again in copies:
        assert torch.equal(served(again), served(layer))
        again.weight.data.neg_()
        check_fresh(again)
    check_fresh(layer)
    nn.Linear(WIDTH, WIDTH).load_state_dict(layer.state_dict())


def test_restore_gives_the_float_layer_back():
    plain = nn.Linear(WIDTH, WIDTH).eval()
    check_fresh(layer := convert(copy.deepcopy(plain), dense="int8"))
    assert type(restore(layer)) is nn.Linear and vars(layer).keys() == vars(plain).keys()
    assert not vars(layer.weight.untyped_storage())
    assert torch.equal(served(layer), served(plain))


@pytest.mark.parametrize("backend", ["aot_eager", "inductor"])
def test_a_compiled_layer_sees_writes_too(backend):
    layer = converted()
    compiled = torch.compile(layer, backend=backend, fullgraph=True)
    check_fresh(layer, model=compiled)
    layer.weight.data.neg_()
    check_fresh(layer, model=compiled)


def test_an_exported_layer_takes_any_batch():
    layer = converted()
    with torch.no_grad():
        shapes = [{0: torch.export.Dim("batch")}]
        exported = torch.export.export(layer, (inputs(5),), dynamic_shapes=shapes)
    check_fresh(layer, model=exported.module())


def test_threads_that_arrive_together_all_see_a_write():
    layer, x = converted(), inputs(3)
    layer.bias.data.zero_()
    with ThreadPoolExecutor(3) as pool:
        for _ in range(9):
            before = served(layer)
            layer.weight.data.neg_()
            assert all(torch.equal(y, -before) for y in pool.map(served, [layer] * 6, [x] * 6))


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")
def test_other_tracers_get_the_float_layer():
    plain = nn.Sequential(nn.Linear(WIDTH, WIDTH)).eval()
    model = convert(copy.deepcopy(plain), dense="int8")
    with torch.no_grad():
        traced = torch.jit.script(model), torch.jit.trace(model, inputs(2), check_trace=False)
    for each in (*traced, torch.fx.symbolic_trace(model), torch.vmap(model)):
        assert_close(served(each), served(plain))


def test_which_layers_change():
    class Scaled(nn.Linear):
        def forward(self, x):
            return 2 * super().forward(x)

    model = nn.ModuleDict({name: nn.Linear(WIDTH, WIDTH) for name in ("a", "b", "tied")})
    model.update({"own": Scaled(WIDTH, WIDTH), "table": nn.Embedding(WIDTH, WIDTH)})
    model["attention"], model.tied.weight = nn.MultiheadAttention(WIDTH, 1), model.table.weight
    with pytest.raises(ValueError, match="dense must be one of .*not 'int4'"):
        convert(model, dense="int4")
    with pytest.warns(
        UserWarning, match=r"they are:\n  tied: .*dtype\n  own: Scaled is a subclass.*$"
    ):
        convert(model, dense="int8", select=lambda name, _: name != "b")
    assert [name for name, each in model.named_modules() if hasattr(each, "dense")] == ["a"]
    convert(model.a, dense="bfloat16")
    check_fresh(convert(model.a).eval(), "bfloat16")


def test_weights_that_are_mapped_from_a_checkpoint_are_not_read_on_each_call(tmp_path, monkeypatch):
    torch.save(nn.Linear(WIDTH, WIDTH).state_dict(), tmp_path / "layer.pt")
    layer = nn.Linear(WIDTH, WIDTH).eval()
    layer.load_state_dict(torch.load(tmp_path / "layer.pt", mmap=True), assign=True)
    check_fresh(convert(layer, dense="int8"))
    monkeypatch.delattr(packed_weights, "_refresh")
    check_fresh(layer)


def test_a_weight_still_shares_the_array_that_it_was_made_from():
    array = from_numpy(layer := nn.Linear(WIDTH, WIDTH).eval())
    check_fresh(convert(layer, dense="int8"))
    array[5, 7] = 2
    check_fresh(layer)
    assert layer.weight[5, 7] == 2


def test_a_model_of_torchfm():
    deep_fm = support.optional_module("torchfm.model.dfm").DeepFactorizationMachineModel
    model, ids = deep_fm([50] * 8, 16, [64, 64], 0.1).eval(), torch.randint(50, (40, 8))
    wanted = served(model, ids)
    convert(model, dtype="int8", dense="int8")
    with dispatch.profile() as profile:
        assert_close(served(model, ids), wanted, atol=0.005, rtol=0)
    assert "scaled int8[128, 64]" in str(profile)


@pytest.mark.filterwarnings("ignore")
def test_pytorchs_quantizer_does_not_pass_over_a_layer_silently():
    model = convert(nn.Sequential(nn.Linear(8, 4), nn.LSTM(4, 4)), dense="float32")
    with pytest.raises(RuntimeError, match=r"dense=\.\.\..*restore"):
        torch.ao.quantization.quantize_dynamic(model, {nn.Linear})
    assert type(torch.ao.quantization.quantize_dynamic(model, {nn.LSTM})[1]) is not nn.LSTM
