import warnings

import numpy as np
import pytest

import support
from dispatch import Table, TableGroup, ops, optim
from dispatch.workloads.samples import random_feature_bags


@pytest.fixture(scope="module")
def torch():
    support.optional_module("fbgemm_gpu")
    return support.optional_module("torch")


@pytest.fixture(autouse=True)
def no_peer_warnings():
    with warnings.catch_warnings(action="ignore"):
        yield


def part(name):
    return support.optional_module(f"fbgemm_gpu.split_table_batched_embeddings_ops_{name}")


@pytest.mark.parametrize("kind", ["sum", "weighted", "mean", "none", "pruned"])
def test_inference_on_its_own_packed_rows(torch, backend, rng, kind):
    common, inference = part("common"), part("inference")
    types = {32: "FP32", 16: "FP16", 8: "INT8", 4: "INT4", 2: "INT2"}
    dims = [32] * 5 if kind == "none" else [12, 24, 36, 40, 64]
    features = [0, 1, 2, 3, 4] if kind == "pruned" else [0, 1, 1, 2, 3, 4]
    remappings = (
        [rng.integers(-1, 20, 30).astype(np.int32) for _ in dims] if kind == "pruned" else None
    )
    mode = {"weighted": "sum", "pruned": "mean"}.get(kind, kind)
    module = inference.IntNBitTableBatchedEmbeddingBagsCodegen(
        [
            ("", 20, dim, inference.SparseType[name], common.EmbeddingLocation.HOST)
            for dim, name in zip(dims, types.values(), strict=True)
        ],
        feature_table_map=features,
        index_remapping=remappings and list(map(torch.tensor, remappings)),
        pooling_mode=common.PoolingMode[mode.upper()],
        device="cpu",
        output_dtype=inference.SparseType.FP32,
    )
    module.initialize_weights()
    tables = []
    for (packed, _), bits, dim in zip(
        module.split_embedding_weights(split_scale_shifts=False), types, dims, strict=True
    ):
        rows = packed.numpy()
        rows[...] = rng.integers(0, 256, rows.shape)
        floats = (
            (rng.standard_normal((20, dim if bits > 8 else 2)) / 9)
            .astype(f"float{max(bits, 16)}")
            .view(np.uint8)
        )
        rows[:, : floats.shape[1]] = floats
        tables.append(Table.from_packed(packed, bits, dim, "tbe"))
    group = TableGroup(tables, features, remappings)
    bags = random_feature_bags(rng, group, rng.integers(0, 7, (len(features), 4)), "int32")
    indices, offsets = map(torch.tensor, bags)
    weights = torch.tensor(rng.random(len(indices), np.float32)) if kind == "weighted" else None
    ours = ops.table_batched_embedding_bag(
        group, indices, offsets, mode=mode, per_sample_weights=weights
    )
    np.testing.assert_allclose(ours, module(indices, offsets, weights), atol=1e-4)


@pytest.mark.parametrize("bits", [8, 4, 2])
def test_tbe_rows_have_its_bytes(torch, backend, rng, bits):
    values = rng.standard_normal((500, 40)) * 10.0 ** rng.integers(-3, 4, (500, 1))
    values[0] = 7
    values = torch.tensor(values, dtype=torch.float32)
    theirs = torch.ops.fbgemm.FloatToFusedNBitRowwiseQuantizedSBHalf(values, bits).numpy()
    ours = ops.quantize_rowwise(values, bits, layout="tbe")
    np.testing.assert_array_equal(ours, np.roll(theirs, 4, axis=1))
    np.testing.assert_array_equal(
        Table.from_array(values, f"int{bits}", "tbe", method="minmax").data, ours
    )


@pytest.mark.parametrize("mode", ["sum", "mean"])
@pytest.mark.parametrize(
    ("name", "make", "decay"),
    [
        ("EXACT_SGD", lambda: optim.SGD(0.1), 0),
        ("EXACT_ADAGRAD", lambda: optim.Adagrad(0.1, 1e-3), 0),
        ("EXACT_ROWWISE_ADAGRAD", lambda: optim.RowwiseAdagrad(0.1, 1e-3), 0),
        ("EXACT_ROWWISE_ADAGRAD", lambda: optim.RowwiseAdagrad(0.1, 1e-3, 0.2), 0.2),
    ],
)
def test_training(torch, backend, rng, mode, name, make, decay):
    # On a CPU, FBGEMM ignores weight decay for a float32 table that only one feature uses.
    training, features = part("training"), [0, 0, 1, 1] if decay else [0, 0, 1]
    module = training.SplitTableBatchedEmbeddingBagsCodegen(
        [
            (15, dim, training.EmbeddingLocation.HOST, training.ComputeDevice.CPU)
            for dim in (12, 40)
        ],
        feature_table_map=features,
        optimizer=training.OptimType[name],
        learning_rate=0.1,
        eps=1e-3,
        weight_decay=decay,
        weight_decay_mode=training.WeightDecayMode["L2" if decay else "NONE"],
        pooling_mode=training.PoolingMode[mode.upper()],
        device="cpu",
    )
    for weights in module.split_embedding_weights():
        weights.numpy()[...] = rng.standard_normal(weights.shape)
    group, optimizer = (
        TableGroup(list(map(Table.from_array, module.split_embedding_weights())), features),
        make(),
    )
    for _ in range(4):
        indices, offsets = map(
            torch.tensor, random_feature_bags(rng, group, rng.integers(0, 5, (len(features), 4)))
        )
        grad = torch.tensor(rng.standard_normal((4, sum(group.dims)), np.float32))
        module(indices, offsets).backward(grad)
        ops.table_batched_update(group, indices, offsets, grad, optimizer, mode=mode)
    for table, weights in zip(group.tables, module.split_embedding_weights(), strict=True):
        np.testing.assert_allclose(table.data, weights, atol=2e-5)


def test_the_gradient_of_the_weights(torch, backend, rng):
    training = part("training")
    module = training.SplitTableBatchedEmbeddingBagsCodegen(
        [(15, 12, training.EmbeddingLocation.HOST, training.ComputeDevice.CPU)], learning_rate=0
    )
    table = module.split_embedding_weights()[0].normal_()
    indices, offsets = torch.tensor(rng.integers(0, 15, 9)), torch.tensor([0, 4, 4, 9])
    weights, grad = torch.rand(9, requires_grad=True), torch.randn(3, 12)
    module(indices, offsets, weights).backward(grad)
    ours = ops.per_sample_weights_backward(table, indices, offsets[:-1], grad)
    np.testing.assert_allclose(ours, weights.grad, atol=1e-5)


def trained(torch, check, pooling, *call):
    """One bag's result, and the table's first column after a step with a gradient of ones."""
    training = part("training")
    module = training.SplitTableBatchedEmbeddingBagsCodegen(
        [(4, 4, training.EmbeddingLocation.HOST, training.ComputeDevice.CPU)],
        bounds_check_mode=training.BoundsCheckMode[check],
        pooling_mode=training.PoolingMode[pooling],
        learning_rate=1,
        device="cpu",
    )
    (weights,) = module.split_embedding_weights()
    weights.numpy()[...] = support.W[:, :1]
    result = module(*map(torch.tensor, call))
    result.sum().backward()
    return result[0, 0].item(), weights[:, 0].tolist()


@pytest.mark.parametrize(
    ("check", "mode", "ids", "weights", "theirs", "ours"),
    [
        ("IGNORE", "sum", [1, 9], [1.0, 1.0], (3, [0, 1, 4, 8]), (2, [1, 1, 4, 8])),
        ("FATAL", "mean", [1, 2], [2.0, 3.0], (8, [1, 0, 1, 8]), (8, [1, 1, 2.5, 8])),
    ],
    ids=["a bad id", "the gradient of a weighted mean"],
)
def test_documented_differences(torch, check, mode, ids, weights, theirs, ours):
    assert trained(torch, check, mode.upper(), ids, [0, 2], weights) == theirs
    table, options = (
        support.W[:, :1].copy(),
        {"mode": mode, "per_sample_weights": weights, "bounds": "skip"},
    )
    result = ops.table_batched_embedding_bag(table, ids, [0, 2], **options)
    ops.table_batched_update(table, ids, [0, 2], [[1.0]], optim.SGD(1), **options)
    assert (result.item(), table[:, 0].tolist()) == ours


def test_layout_ops(torch, backend, rng):
    def same(ours, theirs):
        for mine, other in zip(ours, theirs, strict=True):
            np.testing.assert_array_equal(mine.ravel(), other.ravel())

    fbgemm, lengths = torch.ops.fbgemm, torch.tensor(rng.integers(0, 7, (4, 9)))
    offsets = fbgemm.asynchronous_complete_cumsum(lengths.ravel())
    ids = torch.tensor(rng.integers(0, 100, int(offsets[-1])))
    values = torch.tensor(rng.standard_normal((len(ids), 5), np.float32))
    weights = values[:, 0].contiguous()
    same([ops.lengths_to_offsets(lengths.ravel())], [offsets])
    dense = fbgemm.jagged_to_padded_dense(values, [offsets], [4], -1.5)
    same([ops.jagged_to_padded_dense(values, offsets, 4, -1.5)], [dense])
    same([ops.dense_to_jagged(dense, offsets)], [fbgemm.dense_to_jagged(dense, [offsets])[0]])
    order = torch.tensor([3, 0, 3], dtype=torch.int32)
    same(
        ops.permute_sparse_features(order, lengths, ids, weights),
        fbgemm.permute_2D_sparse_data(order, lengths, ids, weights),
    )
    blocks = torch.tensor([40, 7, 1, 34])
    theirs = fbgemm.block_bucketize_sparse_features(
        lengths.ravel(), ids, False, True, blocks, 3, weights
    )
    same(ops.block_bucketize(lengths, ids, blocks, 3, weights), [*theirs[:3], theirs[4]])
    lists = map(torch.tensor, ([0, 1, 3, 5], [2, 0, 1], [0, 2, 3, 5], [1, 2, 0]))
    same(
        [ops.permute_pooled_embeddings(values, [1, 2, 2], [2, 0, 1])],
        [fbgemm.permute_pooled_embs(values, *lists)],
    )
