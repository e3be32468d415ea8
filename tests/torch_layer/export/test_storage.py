"""`dtype`, `dense` and `select`, and models that were converted first."""

import copy
import re

import numpy as np
import pytest
import torch
from torch import nn

import dispatch.torch
import support
from support import zoo
from support.exporting import Function, assert_agree

pytestmark = pytest.mark.host


def scores(m, ids):
    x = torch.cat([m.wide(ids[:, 0]), m.kept(ids[:, 1]), m.narrow(ids[:, 2])], 1)
    return m.last(m.layer(m.first(x).relu()).relu())


def ranker():
    tables = {name: nn.Embedding(30, 64) for name in ("wide", "kept")}
    layers = {"first": nn.Linear(129, 64), "layer": nn.Linear(64, 64), "last": nn.Linear(64, 1)}
    return Function(scores, narrow=nn.Embedding(30, 1), **tables, **layers)


def stored_types(program):
    constants = [arg for step in program.routines[-1].steps for arg in step.args]
    held = [table for x in constants for table in getattr(x, "tables", [x])]
    kinds = (dispatch.Table, dispatch.PackedMatrix)
    return [x.summary()[0].partition("[")[0] for x in held if isinstance(x, kinds)]


def test_selected_tables_and_layers_are_quantized_and_the_error_is_reported(caplog, tmp_path):
    model, ids = ranker(), torch.randint(30, (64, 3))

    def select(name, module):
        assert module is model.get_submodule(name)
        return name not in ("kept", "layer")

    program = dispatch.torch.export(model, ids, dtype="int4", dense="int8", select=select)
    kept = "float32"
    assert stored_types(program) == ["int4", kept, kept, "scaled int8", kept, kept]
    expected = model(ids).detach().numpy()
    error = np.abs(program(ids) - expected).max() / np.abs(expected).max()
    assert 1e-3 < error < 0.2 and program.quantization_error == pytest.approx(error, rel=0.01)
    assert f"{100 * program.quantization_error:.2g}%" in caplog.text
    program.save(tmp_path / "program.safetensors")
    loaded = dispatch.Program.load(tmp_path / "program.safetensors")
    assert str(loaded) == str(program) and (loaded(ids) == program(ids)).all()


def test_a_tied_output_layer_shares_its_table_at_8_bits(caplog):
    model = nn.Sequential(nn.EmbeddingBag(50, 32), nn.Linear(32, 50))
    model[1].weight = model[0].weight
    options = {"dtype": "int4", "dense": "int8", "select": lambda name, _: name == "0"}
    program = dispatch.torch.export(model, torch.randint(50, (4, 3)), **options)
    bags, layer = program.routines[-1].steps
    assert layer.args[1] is bags.args[0] and bags.args[0].dtype == "int8"
    assert "gets 8 bits" in caplog.text


@pytest.mark.parametrize(
    "name, dtype", [("two towers", None), ("torchrec DLRM", "float16"), ("transformer", "int8")]
)
def test_a_converted_model_keeps_its_tables(name, dtype):
    model, batch = zoo.MODELS[name]()
    dispatch.torch.convert(model, dtype=dtype)
    weights = list(model.parameters())
    program = dispatch.torch.export(model, batch(4))
    assert all(a is b for a, b in zip(weights, model.parameters(), strict=True))
    assert_agree(program, model, *batch(9), tolerance=1e-4)
    assert (dtype or "float32") in stored_types(program)


def test_a_model_with_converted_layers_keeps_their_type():
    model, ids = dispatch.torch.convert(ranker(), dense="int8"), torch.randint(30, (64, 3))
    program = dispatch.torch.export(model, ids)
    assert stored_types(program).count("scaled int8") == 2
    with torch.no_grad():
        assert_agree(program, model, ids, tolerance=1e-2)


def test_torchrecs_quantized_collection_exports_once_it_is_converted():
    quant = support.optional_module("torchrec.quant")
    tables = zoo.bag_collection()
    observer = torch.ao.quantization.PlaceholderObserver.with_args
    tables.qconfig = torch.ao.quantization.QConfig(
        activation=observer(dtype=torch.float), weight=observer(dtype=torch.qint8)
    )
    original = quant.EmbeddingBagCollection.from_float(tables)
    model = dispatch.torch.convert(copy.deepcopy(original))
    keyed = zoo.keyed_bags(5).permute([3, 1, 0, 2])
    program = dispatch.torch.export(model, keyed)
    assert stored_types(program) == ["int8"] * 4
    for key, rows in original(keyed).to_dict().items():
        np.testing.assert_allclose(program(keyed)[key], rows, atol=1e-5)


def test_movielens_is_served_at_int8_where_pytorch_cannot_be_imported(tmp_path):
    support.optional_module("recbole")
    examples = support.ROOT / "examples"
    listing = support.run(examples / "movielens.py", tmp_path, env={"OMP_NUM_THREADS": 1}).stdout
    assert "scaled int8[256, 128]" in listing and "6 int8 tables" in listing
    (tmp_path / "torch.py").write_text("raise SystemExit('PyTorch was imported')")
    printed = support.run(examples / "serve_movielens.py", tmp_path, env={"PYTHONPATH": tmp_path})
    quantized, original = map(float, re.findall(r"AUC ([\d.]+)", printed.stdout))
    assert original > 0.76 and abs(quantized - original) < 0.002


def test_a_searched_layer_is_no_table():
    parts = {"head": nn.Linear(16, 50, bias=False), "items": nn.Embedding(50, 16)}
    model = Function(lambda m, x: (m.head(x).topk(2), (x @ m.items.weight.T).topk(2)), **parts)
    steps = dispatch.torch.export(model, torch.rand(4, 16), dtype="int4").routines[-1].steps
    assert [step.args[0].dtype for step in steps if step.kind == "top_k"] == ["float32", "int4"]
