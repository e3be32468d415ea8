"""A converted model's checkpoint says how its tables are stored."""

import itertools

import numpy as np
import pytest
import torch
from torch import nn
from torch.testing import assert_close

import support
from dispatch import Table
from dispatch.torch import TableBatchedEmbeddingBag, convert
from support.examples import EFFORT
from support.torch_models import DIM, ROWS, Model, assert_same_bits, batch, through_a_file

MARGINS = {None: 0, "bfloat16": 0.02, "int8": 0.02, "int4": 0.4, "int2": 1.5}


@pytest.mark.parametrize("assign", [False, True])
def test_any_checkpoint_gives_any_model_its_values(assign):
    for saved, own in itertools.product(MARGINS, repeat=2):
        source, model = convert(Model(), dtype=saved), convert(Model(), dtype=own)
        state = through_a_file(source.state_dict())
        assert set(map(type, state.values())) == {torch.Tensor}
        model.load_state_dict(state, assign=assign)
        assert model.bag.table.dtype == (own or "float32") or (assign and own is None)
        margin = 0 if saved == own else MARGINS[own]
        assert_close(model.bag.weight, source.bag.weight, atol=margin, rtol=0, check_dtype=False)


@pytest.mark.parametrize("strict", [False, True])
def test_an_unconverted_model_takes_floats_and_refuses_codes(strict):
    source, model = convert(Model(), dtype="float16"), Model()
    model.load_state_dict(source.state_dict(), strict)
    assert_close(model(*batch()), source(*batch()))
    codes = convert(Model(), dtype="int4")
    assert codes.bag.weight.stored.shape == model.bag.weight.shape
    with pytest.raises(RuntimeError, match="size mismatch"):
        model.load_state_dict(codes.state_dict(), strict)


@pytest.mark.parametrize("dim", [7, 8])
def test_safetensors_holds_a_tied_table_and_table_load_reads_it(tmp_path, dim):
    files = support.optional_module("safetensors.torch")

    def make():
        model = nn.Sequential(nn.Embedding(ROWS, dim), nn.Linear(dim, ROWS))
        model[1].weight = model[0].weight
        return convert(model, dtype="int8")

    source, model, path = make(), make(), tmp_path / "model.safetensors"
    files.save_model(source, path)
    files.load_model(model, path)
    assert_same_bits(model(batch()[2]), source(batch()[2]))
    assert_close(Table.load(path, "0.weight").to_array(), source[0].weight.cpu().numpy().copy())


@pytest.mark.parametrize("dtype", ["int8", "int4", "int2"])
@pytest.mark.host
def test_unmarked_rows_are_told_by_their_scales(dtype):
    values = torch.randn(100, 24, device="cpu")
    for saved, own in itertools.product(["fused", "tbe"], repeat=2):
        table = Table.from_array(values, dtype, saved)
        model = TableBatchedEmbeddingBag([Table.from_array(torch.zeros_like(values), dtype, own)])
        model.load_state_dict({"tables.0.weight": torch.from_numpy(table.data)})
        assert_close(model.tables[0].weight, torch.from_numpy(table.to_array()), atol=0.02, rtol=0)


@pytest.mark.parametrize("values", [[[9.187]], [[1, 2], [4, 3]], [[3, 2, 1, 5, 0]] * 9])
@pytest.mark.host
def test_unmarked_rows_of_one_shape_are_told_by_their_codes(values):
    for saved, own in itertools.product(["int8", "int4", "int2"], repeat=2):
        table = Table.from_array(values, saved, "tbe", method="minmax")
        padded = np.pad(table.data, ((0, 0), (0, 16 - table.data.shape[1])))
        model = TableBatchedEmbeddingBag([Table.from_array(np.zeros_like(values), own, "tbe")])
        model.load_state_dict({"tables.0.weight": torch.tensor(padded)})
        again = table if saved == own else Table.from_array(table.to_array(), own, "tbe")
        assert_close(model.tables[0].weight, torch.tensor(again.to_array()))


@pytest.mark.host
def test_unmarked_rows_of_one_value():
    values = torch.tensor([[0.0625], [-0.11], [0.09]], device="cpu")
    for saved, own in itertools.product(["fused", "tbe"], repeat=2):
        table = Table.from_array(values, "int4", saved, method="minmax")
        model = TableBatchedEmbeddingBag([Table.from_array(0 * values, "int4", own)])
        model.load_state_dict({"tables.0.weight": torch.from_numpy(table.data)})
        assert_close(model.tables[0].weight, values, atol=1e-4, rtol=0)


@pytest.mark.host
def test_random_checkpoints_give_their_values_or_an_error(rng):
    formats = [*itertools.product(["int8", "int4", "int2"], ["fused", "tbe"]), ("float16", None)]
    refused = 0
    for _ in range(60 * EFFORT):
        shape = rng.choice([1, 3, 9, 70]), rng.integers(1, rng.choice([12, 70]))
        values = (rng.standard_normal(shape) + rng.choice([0, 0, 3])) * 10 ** rng.uniform(-3, 1)
        values[rng.random(len(values)) < rng.choice([0, 0.3])] = 0
        saved, own = (Table.from_array(values, *formats[at]) for at in rng.integers(7, size=2))
        state = TableBatchedEmbeddingBag([saved]).state_dict()
        if not (is_marked := rng.random() < 0.4 or saved.layout == "plain"):
            saved = Table.from_array(values, saved.dtype, saved.layout, method="minmax")
            padding = -saved.data.shape[1] % 16 * (saved.layout == "tbe") * rng.integers(2)
            state = {"tables.0.weight": torch.tensor(np.pad(saved.data, ((0, 0), (0, padding))))}
        own.set_rows(range(len(own)), np.zeros(shape))
        model, wanted = TableBatchedEmbeddingBag([own]), saved.to_array()
        try:
            model.load_state_dict(state)
        except RuntimeError as error:
            assert not is_marked and "it may be" in str(error)
            refused, wanted = refused + 1, 0 * wanted
        # Storing it another way may quantize it again.
        again = Table.from_array(wanted, own.dtype, own.layout).to_array()
        found = model.tables[0].weight.detach().numpy()
        off, least, size = map(np.linalg.norm, (found - wanted, again - wanted, wanted))
        assert off <= 1.1 * least + 1e-6 * size, (saved, own, is_marked)
    assert refused < 20 * EFFORT


def test_a_damaged_entry_is_an_error_that_changes_nothing():
    model = convert(nn.Embedding(ROWS, DIM), dtype="int4")
    before, good = model.weight.clone(), convert(nn.Embedding(ROWS, DIM), dtype="int4").state_dict()

    def marked(text):
        return good | {"weight_format": torch.tensor([*text], dtype=torch.uint8)}

    noise = torch.randint(256, (ROWS, 8), dtype=torch.uint8)
    for state, match in [
        ({"weight": noise}, "it may be"),
        ({"weight": noise[:, :7]}, "no table of 8 columns"),
        ({"weight": good["weight"]}, "lacks its _format"),
        (good | {"weight": good["weight"][:5]}, "size mismatch"),
        (good | {"weight_format": torch.ones(3, 2)}, "_format entry is damaged"),
        (marked(b"int3 fused 8"), "no table has the type"),
        (marked(b"int4 fused 64"), "takes 36 bytes"),
        (marked(b"int4 fused 7"), "size mismatch"),
        (marked(b"float32 plain 8"), "damaged"),
        (marked(b"int4 fused"), "damaged"),
        (marked(b"\xff"), "damaged"),
    ]:
        with pytest.raises(RuntimeError, match=match):
            model.load_state_dict(state)
    assert_same_bits(model.weight, before)


@pytest.mark.filterwarnings("ignore::UserWarning:torch")
def test_a_distributed_checkpoint_of_a_quantized_model(tmp_path):
    from torch.distributed import checkpoint as files
    from torch.distributed.checkpoint.state_dict import get_model_state_dict, set_model_state_dict

    source, model = (convert(Model(), dtype="int4") for _ in range(2))
    files.save(get_model_state_dict(source), checkpoint_id=tmp_path, no_dist=True)
    files.load(state := get_model_state_dict(model), checkpoint_id=tmp_path, no_dist=True)
    set_model_state_dict(model, state)
    assert_same_bits(model(*batch()), source(*batch()))
