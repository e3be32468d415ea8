"""Models and loops that others wrote: torchfm, DeepCTR-Torch, transformers and Lightning."""

import copy
import importlib.util
import runpy

import numpy as np
import pytest
import torch
from torch import nn
from torch.testing import assert_close

import dispatch
import support
from dispatch.torch import convert, restore
from support import zoo
from support.torch_loops import Towers, kernel_calls
from support.torch_models import batch, loss_of

pytestmark = [pytest.mark.host, pytest.mark.filterwarnings("ignore")]
TYPES = ["float16", "bfloat16", "int8", "int4", "int2"]
RANKERS = [name for name in zoo.MODELS if name.split()[0] in ("torchfm", "deepctr")]


@pytest.fixture(autouse=True)
def on_the_cpu(device):
    with torch.device("cpu"):
        yield


def assert_each_type_gives_its_values(original, run, types=TYPES):
    """The result is that of the original's code on the values that the tables hold."""
    assert_close(run(convert(copy.deepcopy(original))), run(original))
    for dtype in types:
        model = convert(copy.deepcopy(original), dtype=dtype)
        stored = [p.table.dtype for p in model.parameters() if hasattr(p, "table")]
        assert stored or original.__class__.__name__ in ("LogisticRegressionModel", "MLR")
        assert set(stored) <= {dtype, "int8"}
        found = run(model)
        assert_close(found, run(restore(model)), atol=1e-4, rtol=1e-4)


def assert_same_training(original, loss, steps=3):
    found = []
    for is_converted in (False, True):
        torch.manual_seed(1)
        model = copy.deepcopy(original)
        optimizer = torch.optim.Adam(model.parameters(), 0.01, eps=1e-2)
        if is_converted:
            convert(model, optimizer=optimizer)
        with dispatch.profile() as profile:
            for _ in range(steps):
                optimizer.zero_grad()
                loss(model).backward()
                optimizer.step()
        found.append(model.state_dict())
    assert kernel_calls(profile) >= steps
    assert_close(*found, atol=1e-4, rtol=1e-3)


@pytest.mark.parametrize("name", RANKERS)
def test_ranking_models(name):
    original, make_batch = zoo.MODELS[name]()
    inputs = make_batch(6)
    with torch.no_grad():
        assert_each_type_gives_its_values(original, lambda model: model(*inputs))
    assert_same_training(original, lambda model: loss_of(model(*make_batch(6))))


def test_deep_fm_reaches_its_auc_on_movielens_with_its_own_fit():
    package, metrics = zoo.deepctr_torch(), support.optional_module("sklearn.metrics")
    if not importlib.util.find_spec("recbole"):
        support.missing("recbole holds MovieLens 100K")
    data = runpy.run_path(support.ROOT / "examples/movielens.py")["ratings"]()
    columns = {f"f{at}": ids for at, ids in enumerate(data["ids"].T)}
    features = [package.inputs.SparseFeat(name, ids.max() + 1) for name, ids in columns.items()]
    parts = np.s_[:80_000], np.s_[80_000:]
    seen, new = ({name: ids[part] for name, ids in columns.items()} for part in parts)
    found = []
    for is_converted in (False, True):
        model = package.models.DeepFM(features, features)
        model.compile("adam", "binary_crossentropy")
        if is_converted:
            convert(model, optimizer=model.optim)
        with dispatch.profile() as profile:
            model.fit(seen, data["liked"][parts[0]].astype(np.float32), verbose=0)
        found.append(metrics.roc_auc_score(data["liked"][parts[1]], model.predict(new, 4096)))
    print("AUC", found)
    assert found[0] > 0.74 and found[1] == pytest.approx(found[0], abs=0.002)
    steps = [row for row in profile.rows if row.name == "table_batched_update"]
    assert kernel_calls(profile) >= 80_000 / 256 and "numpy" not in {row.backend for row in steps}


def transformer(name):
    library, sizes = support.optional_module("transformers"), {"vocab_size": 50}
    sizes |= {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
    halves = {"layers": 1, "attention_heads": 2, "ffn_dim": 32}
    bart = {f"{half}_{key}": n for half in ("encoder", "decoder") for key, n in halves.items()}
    options = {
        "BertForMaskedLM": sizes | {"intermediate_size": 32},
        "DebertaV2Model": sizes
        | {"intermediate_size": 32, "relative_attention": True}
        | {"pos_att_type": ["c2p", "p2c"], "position_buckets": 8},
        "GPT2LMHeadModel": sizes | {"bos_token_id": 0, "eos_token_id": 0},
        "BartForConditionalGeneration": bart
        | {"vocab_size": 50, "d_model": 16, "scale_embedding": True},
        "LlamaForCausalLM": sizes | {"intermediate_size": 32},
        "CLIPVisionModel": sizes | {"intermediate_size": 32, "image_size": 8, "patch_size": 4},
    }[name]
    kind = getattr(library, name)
    model = kind(kind.config_class(**options)).eval()
    if name == "CLIPVisionModel":
        pixels = torch.randn(2, 3, 12, 12)
        return model, lambda model: model(pixels, interpolate_pos_encoding=True)[0]
    ids = torch.randint(3, 50, (2, 7))
    return model, lambda model: model(ids)[0]


@pytest.mark.parametrize(
    "name",
    [
        "BertForMaskedLM",
        "DebertaV2Model",
        "GPT2LMHeadModel",
        "BartForConditionalGeneration",
        "LlamaForCausalLM",
        "CLIPVisionModel",
    ],
)
def test_transformers(name):
    original, run = transformer(name)
    with torch.inference_mode():
        expected = run(original)
    model = convert(copy.deepcopy(original), dtype="int8")
    with torch.inference_mode():
        assert (run(model) - expected).norm() < 0.02 * expected.norm()
    assert model.dtype is torch.float32
    assert_each_type_gives_its_values(original, run)
    if name != "BartForConditionalGeneration":  # Its embeddings are subclasses.
        assert_same_training(original, lambda model: loss_of(run(model)))


@pytest.mark.parametrize("dtype", ["bfloat16", "int8"])
def test_transformers_resizes_generates_and_saves(dtype, tmp_path):
    model, run = transformer("GPT2LMHeadModel")
    expected = run(convert(model, dtype=dtype))
    model.save_pretrained(tmp_path)
    assert dispatch.Table.load(tmp_path, "transformer.wte.weight").dtype == dtype
    if dtype == "bfloat16":
        loaded = type(model).from_pretrained(tmp_path)
        assert {p.dtype for p in loaded.parameters()} == {torch.float32}
        assert_close(run(loaded), expected)
    else:
        with pytest.raises(RuntimeError, match="mismatch"):
            type(model).from_pretrained(tmp_path)
    words = model.resize_token_embeddings(60)
    assert words.table.shape == (60, 16) and model.lm_head.weight is words.weight
    assert_close(run(model)[..., :50], expected, atol=2e-3, rtol=0)
    assert model.generate(torch.tensor([[3, 4]]), max_new_tokens=3, min_new_tokens=3).shape == (
        1,
        5,
    )


@pytest.mark.parametrize("dtype", ["bfloat16", "int8"])
def test_an_adapter_is_merged_in_both_of_the_usual_ways(dtype):
    module, change = convert(nn.Embedding(30, 8), dtype=dtype), torch.randn(30, 8)
    expected = module.weight + 2 * change
    module.weight.data += change
    merged = module.weight.data.clone()
    merged += change
    module.weight.data = merged
    assert module.table.dtype == dtype
    assert_close(module(torch.arange(30)), expected, atol=0.1, rtol=0)


@pytest.mark.parametrize("is_rule", [False, True])
def test_lightning_accumulates_clips_and_schedules(is_rule, tmp_path):
    lightning = support.optional_module("lightning")
    settings = {"lr": 0.1, "eps": 1e-3, "initial_accumulator_value": 0.1}

    class Task(lightning.LightningModule):
        def __init__(self, is_converted):
            super().__init__()
            torch.manual_seed(0)
            self.model, self.is_converted = Towers(), is_converted
            self.model.head.requires_grad_(not is_rule)

        def training_step(self, inputs):
            return loss_of(self.model(*inputs))

        def configure_optimizers(self):
            optimizer = torch.optim.Adagrad(self.parameters(), **settings)
            if self.is_converted and is_rule:
                convert(self, optimizer=dispatch.optim.Adagrad(**settings))
                optimizer = dispatch.torch.fused_optimizer(self)
            elif self.is_converted:
                convert(self, optimizer=optimizer)
            return [optimizer], [torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.5)]

    tasks, quiet = [Task(False), Task(True)], {"logger": False, "enable_progress_bar": False}
    for task in tasks:
        habits = {"accumulate_grad_batches": 2, "gradient_clip_val": 0.5, "max_epochs": 2}
        trainer = lightning.Trainer(accelerator="cpu", default_root_dir=tmp_path, **habits, **quiet)
        with dispatch.profile() as profile:
            trainer.fit(task, torch.utils.data.DataLoader([batch(n) for n in range(4)], None))
    assert kernel_calls(profile) >= 4
    assert_close(*(dict(task.named_parameters()) for task in tasks), atol=2e-5, rtol=1e-4)
