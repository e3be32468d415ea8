"""Every model of torchfm and DeepCTR-Torch, three of TorchRec, two towers and a transformer."""

import inspect
import pkgutil

import numpy as np
import pytest
import torch

import dispatch.torch
import support
from support import zoo
from support.exporting import assert_agree, kinds_in

# It branches on its data, so `torch.export` refuses it.
UNEXPORTABLE = "deepctr DIEN"
# These models raise an error of their own at that batch size.
FAILING_SIZES = {
    "deepctr CCPM": 0,
    "deepctr DCNMix": 1,
    "deepctr DIFM": 0,
    "deepctr DIN": 0,
    "torchrec DCN": 0,
    "transformer": 0,
}
# The ops that a model must come down to, in order.
OPS = {
    "torchfm dfm": "embedding_bag embedding_bag linear linear linear",
    "deepctr WDL": "table_batched_embedding_bag linear table_batched_embedding_bag linear linear",
    "torchrec DLRM": "linear linear table_batched_embedding_bag gemm linear linear",
    "two towers": "embedding_bag table_batched_embedding_bag linear linear embedding_bag top_k",
}
pytestmark = pytest.mark.host


@pytest.mark.parametrize("name", [name for name in zoo.MODELS if name != UNEXPORTABLE])
def test_a_saved_program_gives_what_its_model_gives(name, tmp_path):
    model, batch = zoo.MODELS[name]()
    dispatch.torch.export(model, batch(4)).save(tmp_path / "model.safetensors")
    program = dispatch.Program.load(tmp_path / "model.safetensors")
    for size in (0, 1, 2, 7, 100, 1):
        inputs = batch(size)
        if FAILING_SIZES.get(name) != size:
            assert_agree(program, model, *inputs, tolerance=1e-4)
            continue
        with pytest.raises((RuntimeError, IndexError)):
            model(*inputs)
        with pytest.raises(ValueError, match=f"cannot run when batch is {size}"):
            program(*inputs)
    scores = program(*batch(50))
    scores = scores["score"] if isinstance(scores, dict) else scores
    assert np.ptp(scores, axis=0).min() > 0.002, "any program would pass with such results"
    if name in OPS:
        assert [kind for kind in kinds_in(program) if hasattr(dispatch.ops, kind)] == OPS[
            name
        ].split()


def test_the_zoo_has_every_model_of_both_packages():
    modules = pkgutil.iter_modules(support.optional_module("torchfm.model").__path__)
    classes = inspect.getmembers(zoo.deepctr_torch().models, inspect.isclass)
    names = [f"torchfm {module.name}" for module in modules]
    assert {*names, *(f"deepctr {name}" for name, _ in classes)} <= zoo.MODELS.keys()


def test_what_pytorch_cannot_export_is_its_error():
    model, batch = zoo.MODELS[UNEXPORTABLE]()
    with pytest.raises(RuntimeError, match="data-dependent"):
        dispatch.torch.export(model, batch(4))


def test_dropout_that_ignores_eval_is_refused():
    model, batch = zoo.torchfm("afm", "AttentionalFactorizationMachineModel", 8, 4, [0.2, 0.2])
    with pytest.raises(NotImplementedError, match="dropout.* in the module afm: .*random"):
        dispatch.torch.export(model, batch(4))


def test_a_transformer_takes_any_length_that_its_positions_cover():
    model, batch = zoo.transformer()
    free = {0: torch.export.Dim.AUTO, 1: torch.export.Dim("length", max=12)}
    program = dispatch.torch.export(model, batch(3), dynamic_shapes={"ids": free})
    for size, length in ((1, 1), (3, 1), (1, 12), (5, 9)):
        assert_agree(program, model, zoo.histories(size, 50, length))
    with pytest.raises(ValueError, match="length, axis 1 of ids, must be at most 12"):
        program(zoo.histories(2, 50, 13))


@pytest.mark.parametrize("kind", [torch.nn.GRU, torch.nn.LSTM])
def test_a_recurrent_model_of_fixed_length(kind):
    model = torch.nn.Sequential(torch.nn.Embedding(20, 4), kind(4, 6, batch_first=True))
    program = dispatch.torch.export(model, zoo.histories(4, 20, 3))
    for size in (1, 7):
        assert_agree(program, model, zoo.histories(size, 20, 3))


def test_a_model_of_transformers_keeps_its_keywords_and_its_results_names():
    transformers = support.optional_module("transformers")
    sizes = {"hidden_size": 16, "intermediate_size": 32, "num_attention_heads": 2}
    model = transformers.BertModel(
        transformers.BertConfig(vocab_size=50, num_hidden_layers=1, **sizes)
    )
    zoo.with_lively_weights(model)
    ids = zoo.histories(9, 50, 6)
    ids[:, 0] = 1
    mask = (ids != 0).long()
    program = dispatch.torch.export(model, (ids[:3],), {"attention_mask": mask[:3]})
    assert_agree(program, model, ids, mask)
