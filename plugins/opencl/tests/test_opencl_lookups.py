"""The lean look-up kernels against the general ones, and their options. Oclgrind runs this too."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import dispatch
from dispatch.arrays.reading import bfloat16
from dispatch.plugin import ROW_FORMATS
from dispatch.workloads.samples import random_bags, random_table

pytestmark = pytest.mark.usefixtures("device")
GROUP_OP = "table_batched_embedding_bag"
KERNELS = {"embedding_bag": "embedding_bag", GROUP_OP: "table_batched"}
# A build takes a second on PoCL, and no time in the simulator, where all of them run.
COMMON_FORMATS = [("float32", "plain"), ("int8", "fused")]


@pytest.fixture
def formats(device):
    every = [form for form in ROW_FORMATS if form[0] != "float64"]
    return COMMON_FORMATS if device.kind == "cpu" else every


@pytest.fixture
def both_kernels(launches, monkeypatch):
    """Runs a call on the lean and on the general kernel, and gives the result that they share."""

    def run(op, *args, **options):
        launches.clear()
        lean = dispatch.call(op, *args, **options, backend="opencl")
        with monkeypatch.context() as patch:
            patch.setattr("dispatch_opencl.functions.Function.covers", lambda *_: False)
            general = dispatch.call(op, *args, **options, backend="opencl")
        assert launches == [f"{KERNELS[op]}_lean", KERNELS[op]]
        assert lean.tobytes() == general.tobytes()
        return lean

    return run


def reference(op, *args, **options):
    return dispatch.call(op, *args, **options, backend="numpy")


def test_lean_and_general_give_the_same_bits(rng, formats, both_kernels):
    ids, starts = random_bags(rng, 9, [0, 1, 2, 5, 4, 3])
    edges, weights = np.r_[starts[:6], len(ids)], rng.standard_normal(len(ids), np.float32)
    for dtype, layout in formats:
        tables = [random_table(rng, 9, dim, dtype, layout) for dim in (24, 8)]
        group = dispatch.TableGroup(tables, feature_table_map=[1, 0, 1])
        for op, table, indices, options in (
            ("embedding_bag", tables[0], ids.astype(np.int32), {}),
            ("embedding_bag", tables[0], ids, {"mode": "mean", "padding_idx": int(ids[1])}),
            (
                "embedding_bag",
                tables[1],
                ids - 2,
                {"bounds": "skip", "per_sample_weights": weights},
            ),
            (GROUP_OP, group, ids, {"mode": ["sum", "mean", "sum"]}),
            (GROUP_OP, group, ids * -(7**20), {"bounds": "wrap", "per_sample_weights": weights}),
        ):
            call = (op, table, indices, edges)
            assert_allclose(both_kernels(*call, **options), reference(*call, **options), atol=1e-4)


def test_a_gpu_fetches_many_rows_of_a_few_long_bags(
    rng, device, both_kernels, monkeypatch, fresh_dispatch
):
    from dispatch_opencl.kernels import pooling

    built, build = [], pooling.function
    monkeypatch.setattr(pooling, "function", lambda *a, **k: built.append(k) or build(*a, **k))
    monkeypatch.setattr(device, "kind", "gpu")
    monkeypatch.setattr("dispatch_opencl.functions.default_group", lambda device: 64)
    table = rng.standard_normal((9, 12), np.float32)
    call = ("embedding_bag", table, *random_bags(rng, 9, [16, 17, 47]))
    assert_allclose(both_kernels(*call), reference(*call), atol=1e-4)
    assert (built[0]["IN_FLIGHT"], built[0]["VALUES"]) == (16, 4)


def test_what_the_lean_kernels_leave_to_the_general(rng, launches):
    x = rng.standard_normal((3, 8), np.float32)
    for op, table, options in (
        ("embedding_bag", x[:, :7], {}),
        ("embedding_bag", x, {"mode": "max"}),
        ("embedding_bag", x, {"positional_weights": [2, 3]}),
        (GROUP_OP, dispatch.TableGroup([x, x]), {"mode": ["sum", "max"]}),
        (GROUP_OP, dispatch.TableGroup([x, x]), {"mode": "none"}),
        (GROUP_OP, dispatch.TableGroup([x, x.astype(np.float16)]), {}),
        (GROUP_OP, dispatch.TableGroup([x], index_remapping=[[2, -1, 0]]), {}),
    ):
        call = (op, table, [0, 1, 2], [0, 2, 3])
        launches.clear()
        result = dispatch.call(*call, **options, backend="opencl")
        assert launches == [KERNELS[op]]
        assert "lean" not in dispatch.explain(*call, **options, backend="opencl").kernel
        assert_allclose(result, reference(*call, **options), atol=1e-5)
    for op in KERNELS:
        assert "_lean_" in dispatch.explain(op, x, [0], [0, 1], backend="opencl").kernel


@pytest.mark.parametrize("op", KERNELS)
@pytest.mark.parametrize(("padding", "suffix"), [(2, ""), (4, "_lean")])
def test_padding_that_misaligns_rows(rng, launches, op, padding, suffix):
    rows = np.pad(random_table(rng, 3, 8, "int4", "tbe").data, [(0, 0), (0, padding)])
    call = (op, dispatch.Table.from_packed(rows, 4, 8, "tbe"), [0, 1, 2], [0, 3])
    assert_allclose(dispatch.call(*call, backend="opencl"), reference(*call), atol=1e-5)
    assert launches == [KERNELS[op] + suffix]


@pytest.mark.parametrize("name", ["float16", "bfloat16"])
def test_results_round_to_nearest_even(rng, both_kernels, name):
    dtype = bfloat16() if name == "bfloat16" else np.dtype(name)
    top = np.array(np.inf, dtype).view(np.uint16)
    bits = np.r_[0, 1, 2, 0x7F, 0x3FF, 0x400, top - 1, rng.integers(0, top, 40)].astype(np.uint16)
    lower, spacing = (b.view(dtype).astype(np.float64) for b in (bits, np.maximum(bits, 1) - 1))
    upper = np.where(
        bits == top - 1, 2 * lower - spacing, (bits + 1).view(dtype).astype(np.float64)
    )
    ties = ((lower + upper) / 2).astype(np.float32)
    near = [np.nextafter(ties, np.float32(end)) for end in (0, np.inf)]
    all_ones = np.uint32(0x7FFFFFFF).view(np.float32)
    x = np.r_[ties, -ties, *near, np.float32([np.inf, -np.inf, np.nan, all_ones])][None]
    with np.errstate(all="ignore"):
        wanted = x.astype(dtype).astype(np.float32)
    result = both_kernels("embedding_bag", x, [[0]], out_dtype=name)
    ragged = dispatch.call(
        "embedding_bag", x.T, [[i] for i in range(x.size)], out_dtype=name, backend="opencl"
    )
    assert result.dtype == dtype
    assert_array_equal(result.astype(np.float32), wanted)
    assert_array_equal(ragged.astype(np.float32), wanted.T)


@pytest.mark.parametrize("l2_normalize", [False, True])
def test_a_rounded_result_has_no_float32_copy(rng, device, monkeypatch, l2_normalize):
    table = dispatch.to_device(rng.standard_normal((9, 16), np.float32), "opencl")
    ids, options = rng.integers(0, 9, (40, 1)), {"l2_normalize": l2_normalize}
    wanted = dispatch.ops.embedding_bag(table, ids, **options).to_host().astype(np.float16)
    sizes, allocate = [], device.allocate
    monkeypatch.setattr(device, "allocate", lambda size: sizes.append(size) or allocate(size))
    monkeypatch.setattr("dispatch_opencl.kernels.bags.SCRATCH_BYTES", 1000)
    result = dispatch.ops.embedding_bag(table, ids, **options, out_dtype="float16")
    assert max(sizes) == wanted.nbytes
    assert_array_equal(result.to_host(), wanted)


@pytest.mark.parametrize(
    ("dtype", "ids"),
    [
        (np.int64, [-(2**63), -8, -7, -1, 0, 7, 2**63 - 1]),
        (np.uint64, [2**63, 2**64 - 1, 3]),
        (np.int32, [-(2**31), -1, 2**31 - 1]),
    ],
)
def test_ids_wrap(both_kernels, dtype, ids):
    table = np.arange(7, dtype=np.float32).repeat(8).reshape(7, 8)
    for op in KERNELS:
        result = both_kernels(op, table, np.array(ids, dtype), range(len(ids) + 1), bounds="wrap")
        assert result[: len(ids), 0].tolist() == [each % 7 for each in ids]
