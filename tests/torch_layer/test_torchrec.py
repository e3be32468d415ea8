"""Real TorchRec collections, on the CPU: its kernels for a GPU are another package."""

import copy
import io
import re
import runpy

import pytest
import torch
from torch import nn
from torch.testing import assert_close

import dispatch
import support
from dispatch.optim import Adagrad
from dispatch.torch import TableBatchedEmbeddingBag, convert, fused_optimizer, restore
from support.torch_models import (
    ROWS,
    assert_same_bits,
    assert_same_weights,
    gradients,
    loss_of,
    random_ids,
    through_a_file,
)

pytestmark = pytest.mark.host

torchrec = support.optional_module("torchrec")
QUANTIZED = {
    "int8": torch.qint8,
    "int4": torch.quint4x2,
    "int2": torch.quint2x4,
    "float16": torch.half,
    "float32": torch.float,
}
KEYS = {"in order": ["a", "b", "c", "d"], "shuffled": ["d", "unused", "b", "a", "c"]}
every_order = pytest.mark.parametrize("keys", KEYS.values(), ids=KEYS)


def collection(is_weighted=False, shares_a_feature=False, **options):
    mean = torchrec.PoolingType.SUM if is_weighted else torchrec.PoolingType.MEAN
    tables = [
        {"name": "first", "embedding_dim": 16, "feature_names": ["a"]},
        {"name": "second", "embedding_dim": 8, "feature_names": ["b", "c"], "pooling": mean},
        {"name": "third", "embedding_dim": 24, "feature_names": ["d", "a"][: 1 + shares_a_feature]},
    ]
    configs = [torchrec.EmbeddingBagConfig(ROWS, **table, **options) for table in tables]
    return torchrec.EmbeddingBagCollection(configs, is_weighted)


def quantized(module, dtype, output=torch.float, **attributes):
    observer = torch.ao.quantization.PlaceholderObserver.with_args
    module.qconfig = torch.ao.quantization.QConfig(
        observer(dtype=output), observer(dtype=QUANTIZED[dtype])
    )
    vars(module).update(attributes)
    return torchrec.quant.EmbeddingBagCollection.from_float(module)


def jagged(keys, seed=0, batch=5, is_weighted=False):
    lengths = random_ids(seed, len(keys) * batch, below=4).int()
    ids = random_ids(seed, int(lengths.sum()))
    weights = ids.cos().requires_grad_() if is_weighted else None
    return torchrec.KeyedJaggedTensor(keys, ids, weights, lengths)


def assert_same_keyed(ours, theirs, **tolerance):
    assert type(ours) is torchrec.KeyedTensor
    assert (ours.keys(), ours.length_per_key()) == (theirs.keys(), theirs.length_per_key())
    assert_close(ours.values(), theirs.values(), **tolerance)


@every_order
@pytest.mark.parametrize("is_weighted", [False, True])
@pytest.mark.parametrize("shares_a_feature", [False, True])
def test_float_results_gradients_and_state_dict(keys, is_weighted, shares_a_feature):
    original = collection(is_weighted, shares_a_feature)
    original.embedding_bags["third"].sparse = True
    module = convert(copy.deepcopy(original))
    assert_same_bits(module.state_dict(), original.state_dict())
    inputs = [jagged(keys, is_weighted=True) for _ in range(2)]
    results = module(inputs[0]), original(inputs[1])
    assert_same_keyed(*results)
    for result in results:
        loss_of(result.values()).backward()
    assert_close(gradients(module), gradients(original))
    assert [table.grad.is_sparse for table in module.parameters()] == [False, False, True]
    assert_close(*(features.weights().grad for features in inputs))


def test_half_tables_give_float32():
    original, features = collection(data_type=torchrec.DataType.FP16), jagged(KEYS["in order"])
    assert_same_keyed(
        convert(copy.deepcopy(original)).half()(features), original(features), atol=1e-3, rtol=0
    )


def test_features_with_batches_of_their_own():
    keys, strides = ["b", "a", "c", "d"], [2, 4, 1, 3]
    inverse = torch.stack([random_ids(stride, 6, below=stride) for stride in strides])
    original = collection()
    module = convert(copy.deepcopy(original))
    features = torchrec.KeyedJaggedTensor(
        keys,
        random_ids(0, 20),
        lengths=torch.full((10,), 2),
        stride_per_key_per_rank=[[stride] for stride in strides],
        inverse_indices=(keys, inverse),
    )
    assert_same_keyed(module(features), original(features))


@every_order
def test_fused_steps_equal_those_of_pytorch(keys):
    settings = {"lr": 0.1, "eps": 1e-8, "initial_accumulator_value": 0.1}
    original = collection(shares_a_feature=True)
    module = convert(copy.deepcopy(original), optimizer=Adagrad(**settings))
    optimizer = torch.optim.Adagrad(original.parameters(), **settings)
    third = copy.deepcopy(original)
    optimizers = (
        optimizer,
        fused_optimizer(module),
        torch.optim.Adagrad(third.parameters(), **settings),
    )
    convert(third, optimizer=optimizers[2])
    for seed in range(4):
        for each, stepper in zip((original, module, third), optimizers, strict=True):
            stepper.zero_grad()
            loss_of(each(jagged(keys, seed)).values()).backward()
            if seed % 2:
                nn.utils.clip_grad_norm_(each.parameters(), 1)
            stepper.step()
    assert_same_weights(module, original)
    assert_same_weights(third, original)
    assert set(gradients(module).values()) == {None}


@every_order
@pytest.mark.parametrize("is_weighted", [False, True])
@pytest.mark.parametrize("dtype", QUANTIZED)
def test_quantized_collections(dtype, is_weighted, keys):
    original = quantized(collection(is_weighted, shares_a_feature=is_weighted), dtype)
    features, kind = jagged(keys, is_weighted=is_weighted), type(original)
    with torch.no_grad():
        expected = original(features)
        assert convert(original) is original and type(original) is not kind
        assert_same_keyed(original(features), expected)
        assert type(restore(original)) is kind
        assert_same_keyed(original(features), expected)


@pytest.mark.parametrize("dtype", ["int8", "int4"])
def test_quantized_checkpoints_pass_both_ways_and_modules_are_copied(dtype):
    first, second, third = (quantized(collection(), dtype, torch.half) for _ in range(3))
    module, features = convert(second), jagged(KEYS["in order"])
    with torch.serialization.safe_globals([torchrec.tensor_types.UInt4Tensor]):
        module.load_state_dict(through_a_file(first.state_dict()))
        third.load_state_dict(through_a_file(module.state_dict()))
    pickled = through_a_file(module, weights_only=False)
    for each in (third, pickled, copy.deepcopy(module), module.share_memory()):
        assert_same_keyed(each(features), first(features), atol=1e-3, rtol=0)


@pytest.mark.parametrize("dtype", ["int8", "int4"])
def test_a_float_collection_is_quantized(dtype):
    original, features = collection(), jagged(KEYS["shuffled"])
    module = convert(copy.deepcopy(original), dtype=dtype)
    for table in original.parameters():
        table.data = torch.from_numpy(dispatch.Table.from_array(table, dtype).to_array())
    assert_same_keyed(module(features), original(features))
    assert {tensor.dtype for tensor in module.state_dict().values()} == {torch.uint8}
    assert type(restore(module)) is type(original) and vars(module).keys() == vars(original).keys()
    assert_same_keyed(module(features), original(features))


def test_collections_that_stay():
    split = torchrec.quant.embedding_modules.MODULE_ATTR_QUANT_STATE_DICT_SPLIT_SCALE_BIAS
    padded, tied = collection(), collection()
    padded.embedding_bags["first"].padding_idx = 0
    tied.embedding_bags["third"].weight = tied.embedding_bags["first"].weight
    for reason, module in {
        "scales apart": quantized(collection(), "int8", **{split: True}),
        "its table first has padding_idx=0": padded,
        "another of its tables": tied,
    }.items():
        with pytest.warns(UserWarning, match=reason):
            assert not hasattr(convert(module, optimizer=Adagrad(0.1)), "layout")


def test_a_missing_feature_is_named():
    with pytest.raises(ValueError, match="lack the feature 'c'"):
        convert(collection())(jagged(["a", "b", "d"]))


def test_the_table_batched_module_takes_features_by_name():
    original, features = collection(is_weighted=True), jagged(KEYS["shuffled"], is_weighted=True)
    group = dispatch.TableGroup(
        list(original.parameters()), [0, 1, 1, 2], feature_names=list("abcd")
    )
    assert_close(TableBatchedEmbeddingBag(group)(features), original(features).values())


class Served(nn.Module):
    def __init__(self, tables):
        super().__init__()
        self.tables = tables

    def forward(self, ids, lengths):
        return self.tables(torchrec.KeyedJaggedTensor(KEYS["shuffled"], ids, lengths=lengths))["d"]


def test_compile_and_export():
    first, second = (
        (each.values(), each.lengths())
        for each in (jagged(KEYS["shuffled"], batch=n) for n in (5, 9))
    )
    original = Served(collection())
    model = convert(copy.deepcopy(original))
    for each in (torch.compile(model, fullgraph=True, backend="aot_eager"), original):
        loss_of(each(*first)).backward()
    assert_close(
        model.tables.embedding_bags.third.weight.grad,
        original.tables.embedding_bags.third.weight.grad,
    )

    original = Served(quantized(collection(), "int4"))
    expected, sizes = original(*second), [{0: torch.export.Dim.DYNAMIC}] * 2
    program = torch.export.export(convert(original), first, dynamic_shapes=sizes)
    assert "fbgemm" not in program.graph_module.code
    torch.export.save(program, file := io.BytesIO())
    file.seek(0)
    assert_close(torch.export.load(file).module()(*second), expected)


def test_the_example(capsys, tmp_path):
    runpy.run_path(support.ROOT / "examples/torchrec_dlrm.py")["main"](
        ["--rows", "300", "--steps", "60", "--out", str(tmp_path / "dlrm.pt2")]
    )
    printed = capsys.readouterr().out
    curves = torch.tensor(
        [[float(x) for x in row] for row in re.findall(r"(?m)^ +\d+ +([\d.]+) +([\d.]+)$", printed)]
    )
    assert_close(curves[:, 1], curves[:, 0], atol=2e-3, rtol=0)
    served = float(re.search(r"served loss ([\d.]+)", printed)[1])
    assert served < curves[-1, 0] + 0.05 < curves[0, 0]


@pytest.mark.parametrize("dim", [8, 24, 56, 120])
@pytest.mark.parametrize("dtype", ["int8", "int4"])
@pytest.mark.filterwarnings("ignore::UserWarning:torch")
def test_checkpoints_of_our_layout_and_of_torchrecs_are_never_mistaken(dtype, dim):
    def make():
        config = torchrec.EmbeddingBagConfig(100, dim, "a", feature_names=["a"])
        return torchrec.EmbeddingBagCollection([config])

    features = jagged(["a"])
    ours, theirs = convert(make(), dtype=dtype), quantized(make(), dtype)
    with pytest.raises(RuntimeError, match="size mismatch"):
        theirs.load_state_dict(ours.state_dict(), strict=False)
    for source, targets in (
        (ours, [convert(quantized(make(), dtype))]),
        (theirs, [convert(make(), dtype=dtype), convert(make())]),
        (quantized(make(), "int8"), [convert(quantized(make(), dtype))]),
    ):
        for target in targets:
            target.load_state_dict(source.state_dict())
            margin = 0.002 if dtype == "int8" else 0.03
            assert_same_keyed(target(features), source(features), atol=margin, rtol=0)


def test_an_unused_key_with_a_larger_batch_and_a_name_with_a_table():
    config = torchrec.EmbeddingBagConfig(ROWS, 8, "table", feature_names=["f@x"])
    original = torchrec.EmbeddingBagCollection([config])
    module, keys = convert(copy.deepcopy(original)), ["unused", "f@x"]
    for inverse in (None, (["unused", "f"], torch.tensor([[3, 2, 0], [1, 1, 0]]))):
        features = torchrec.KeyedJaggedTensor(
            keys,
            random_ids(0, 12),
            lengths=torch.full((6,), 2),
            stride_per_key_per_rank=[[4], [2]],
            inverse_indices=inverse,
        )
        assert_same_keyed(module(features), original(features))


@pytest.mark.parametrize("dtype", [None, "int8"])
def test_reset_parameters(dtype):
    module, expected = convert(collection(), dtype=dtype), collection()
    for each in (module, expected):
        torch.manual_seed(1)
        each.reset_parameters()
    assert_close(list(module.parameters()), list(expected.parameters()), atol=1e-3, rtol=0)


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::UserWarning")
def test_torchrecs_own_tools_work_or_say_what_to_do():
    from torchrec.fx import symbolic_trace
    from torchrec.inference.modules import quantize_embeddings

    module, features = convert(collection()), jagged(KEYS["shuffled"])
    for traced in (symbolic_trace(module), torch.jit.script(module)):
        assert_close(traced(features).values(), module(features).values())
    with pytest.raises(RuntimeError, match="restore"):
        quantize_embeddings(nn.Sequential(module), torch.qint8, inplace=True)
    module = convert(quantized(collection(), "int8"))
    assert_close(symbolic_trace(module)(features).values(), module(features).values())


@pytest.mark.filterwarnings("ignore")
def test_a_sharded_model_is_told_what_to_do():
    from torch.testing._internal.distributed.fake_pg import FakeStore
    from torchrec.distributed import DistributedModelParallel

    torch.distributed.init_process_group("fake", rank=0, world_size=1, store=FakeStore())
    try:
        model = DistributedModelParallel(Served(collection()), init_data_parallel=False)
        with pytest.warns(UserWarning, match="tables: TorchRec has sharded it"):
            convert(model, dtype="int8")
    finally:
        torch.distributed.destroy_process_group()
