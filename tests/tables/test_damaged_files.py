"""Each reader either gives a usable value for a damaged file or names the file in a ValueError."""

import contextlib
import json
import re
import warnings

import numpy as np
import pytest
from hypothesis import given, note
from hypothesis import strategies as st

import dispatch
import support
from dispatch import optim, profiling
from dispatch.runtime import routes, settings, store
from dispatch.tuning.arm import results as gemm_results
from dispatch.tuning.arm import strategies as gemm_strategies
from dispatch.workloads import jobs, products
from support import W
from support.damage import damaged, damaged_tensors, read
from support.examples import examples

STORED = support.ROOT / "tests" / "stored"
CONFIG = b"""backend = "numpy"
prefer = ["avx2", "neon"]
threads = 2
tuning = "off"
cache_dir = "cache"
[ops.gemm]
backend = "numpy"
"""


def stored(data, kind):
    """A file of any format version."""
    return data.draw(st.sampled_from(sorted(STORED.glob(f"{kind}-v*.safetensors"))))


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("damaged")


@examples(100)
@given(data=st.data(), is_npy=st.booleans(), mmap=st.sampled_from([True, False, "r+"]))
def test_tables(folder, cpu_backend, data, is_npy, mmap):
    np.save(folder / "whole.npy", W)
    whole = folder / "whole.npy" if is_npy else stored(data, "table")
    content = damaged_tensors(data, whole.read_bytes())
    table = read(folder / "table", content, lambda path: dispatch.Table.load(path, mmap=mmap))
    if table is not None and table.format.direct:
        values = dispatch.call("dequantize_rowwise", table, backend=cpu_backend)
        assert values.shape == (table.rows, table.dim)


@examples(60)
@given(data=st.data(), name=st.sampled_from([None, "weight"]))
def test_the_index_of_a_checkpoint(folder, data, name):
    dispatch.Table.from_array(W).save(folder / "part.safetensors")
    index = b'{"metadata": {"total_size": 32}, "weight_map": {"weight": "part.safetensors"}}'
    path = folder / "model.safetensors.index.json"
    try:
        table = read(path, damaged(data, index), lambda _: dispatch.Table.load(path, name))
    except OSError as error:  # The index names a file that is not there.
        assert error.filename.startswith(str(folder))
    else:
        assert table is None or table.to_array().tolist() == W.tolist()


@examples(100)
@given(data=st.data())
def test_groups(folder, cpu_backend, data):
    content = damaged_tensors(data, stored(data, "group").read_bytes())
    if group := read(folder / "group", content, dispatch.TableGroup.load):
        features = len(group.dims)
        bags = [0] * features, range(features + 1)
        pooled = dispatch.call("table_batched_embedding_bag", group, *bags, backend=cpu_backend)
        assert pooled.shape == (1, sum(group.dims))


@examples(60)
@given(data=st.data(), mmap=st.booleans())
def test_keyed_tables_with_their_optimizers(folder, data, mmap):
    kinds = ["keyed-table", "keyed-group", "keyed-optimizer"]
    loaders = [dispatch.KeyedTable.load, dispatch.TableGroup.load, lambda path, _: optim.load(path)]
    parts = [load(stored(data, kind), mmap) for kind, load in zip(kinds, loaders, strict=True)]
    at = data.draw(st.integers(0, 2))
    content = damaged_tensors(data, stored(data, kinds[at]).read_bytes())
    parts[at] = read(folder / "keyed", content, lambda path: loaders[at](path, mmap))
    if parts[at] is None:
        return
    table, optimizer = parts[1].tables[1] if at == 1 else parts[0], parts[2]
    before = dict(zip(table, table.to_array().tolist(), strict=True))
    optimizer.lr, since = 0, table.version
    with contextlib.suppress(ValueError):  # A smaller table may be full, or the state not fit it.
        dispatch.ops.table_batched_update(table, [[0, 77, 77]], None, [[1, 1]], optimizer)
    written, removed = table.changes(since)
    kept = sorted(before.keys() - set(removed))
    assert set(table) == {*kept, *written}
    np.testing.assert_array_equal(table[kept], [before[key] for key in kept])


@examples(100)
@given(data=st.data())
def test_packed_matrices(folder, cpu_backend, data):
    content = damaged_tensors(data, stored(data, "packed").read_bytes())
    if packed := read(folder / "packed", content, dispatch.PackedMatrix.load):
        x = np.ones(packed.shape[0])
        found = dispatch.call("linear", x, packed, backend=cpu_backend)
        wanted = dispatch.call("linear", x, packed, backend="numpy")
        np.testing.assert_allclose(found, wanted, rtol=1e-3)


@examples(100)
@given(data=st.data())
def test_optimizers(folder, data):
    content = damaged_tensors(data, stored(data, "optimizer").read_bytes())
    if optimizer := read(folder / "optimizer", content, optim.load):
        optimizer.save(folder / "again")
        assert repr(optim.load(folder / "again")) == repr(optimizer)


@examples(100)
@given(data=st.data())
def test_the_config_file(folder, data):
    path = folder / "dispatch.toml"
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("DISPATCH_CONFIG", str(path))
        patch.delenv("DISPATCH_CACHE_DIR")
        found = read(path, damaged(data, CONFIG), lambda _: settings.load_settings())
    if found:
        assert 1 <= found.threads <= settings.MAX_THREADS and found.tuning in ("stored", "off")
        assert store.entries(found.cache_dir) == []


@pytest.fixture(scope="module")
def tuned(folder):
    """A call, and a store that has measured it."""
    call = "embedding_bag", W, np.array([0, 3, 1]), np.array([0, 2])
    with dispatch.using(cache_dir=folder / "store", threads=1):
        dispatch.tune(*call, budget=1)
    return call, store.store_path(folder / "store").read_bytes()


@examples(100)
@given(data=st.data())
def test_a_call_survives_any_tuning_store(folder, tuned, data):
    call, whole = tuned
    content = damaged(data, whole)
    note(content)
    store.store_path(folder / "store").write_bytes(content)
    store._loaded.clear()  # Two writes can fall within one tick of the file system's clock.
    routes.forget_choices()
    with dispatch.using(cache_dir=folder / "store", threads=1), warnings.catch_warnings():
        warnings.simplefilter("ignore", dispatch.TuningWarning)
        assert dispatch.call(*call).tolist() == [[9, 90], [2, 20]]
        assert str(dispatch.explain(*call))


@pytest.fixture(scope="module")
def profile():
    with dispatch.profile() as report:
        dispatch.ops.lengths_to_offsets([1, 2], backend="numpy")
    # Fixed times, so that the examples are the same on every run.
    return re.sub(r"\d+\.\d+(e-?\d+)?", "12.5", report.json()).encode()


@examples(100)
@given(data=st.data())
def test_profiles(folder, profile, data):
    if report := read(folder / "profile.json", damaged(data, profile), profiling.load):
        assert len(report.table().splitlines()) >= len(report.rows) + 4 and report.csv()
        events = json.loads(report.chrome_trace())["traceEvents"]
        assert {e["name"] for e in events if e["ph"] == "X"} <= {row.name for row in report.rows}


@examples(100)
@given(data=st.data())
def test_lists_of_shapes(folder, data):
    content = damaged(data, b"M,N,K,B\n100,100,30,1\n64,48,512,2\n")
    for shape in read(folder / "shapes.csv", content, products.read_shapes) or ():
        assert all(type(size) is int and size > 0 for size in shape)


@examples(60)
@given(data=st.data())
def test_lists_of_arguments(folder, data):
    content = damaged(data, b"int4[1000, 64] fused, int64[320], int64[32], mode=mean\n")
    spec = dispatch.ops.bags.embedding_bag.SPEC
    found = read(folder / "calls.csv", content, lambda path: jobs.from_shapes(path, spec))
    assert found is None or {job.op for job in found} == {"embedding_bag"}


@examples(60)
@given(data=st.data())
def test_gemm_results(folder, data):
    strategy = gemm_strategies.STRATEGIES[0]
    shape, values = products.Shape(8, 8, 8, 1), (4,) * len(strategy.columns)
    (folder / "results").mkdir(exist_ok=True)
    run = gemm_results.Run(shape, "f32", strategy, values, "opencl")
    path = gemm_results.write_result(folder / "results", run, [1.5, 2.5])
    content = damaged(data, path.read_bytes())
    for record in read(path, content, lambda _: gemm_results.read_results(path.parent)) or ():
        assert record.total_ms >= 0


@pytest.mark.parametrize("value", [b'"a\\u0000"', b'"C:\\temp"'])
def test_a_cache_folder_with_an_escape_in_it(tmp_path, monkeypatch, value):
    monkeypatch.setenv("DISPATCH_CONFIG", str(path := tmp_path / "dispatch.toml"))
    path.write_bytes(b"cache_dir = " + value)
    with pytest.raises(dispatch.ConfigError, match="cache_dir .* single quotes"):
        settings.load_settings()


@pytest.mark.parametrize("key", [b"total_us", b"duration_us", b"bytes"])
def test_a_profile_with_a_number_past_any_float(profile, key):
    with pytest.raises(ValueError, match="not a profile"):
        profiling.loads(re.sub(b'(?<="%s": )[^,]*' % key, b"9" * 400, profile))


def test_listed_offsets_without_a_shape_are_left_to_the_op(tmp_path):
    (tmp_path / "calls.csv").write_text("float32[9, 4], int64[5], int64[]")
    (job,) = jobs.from_shapes(tmp_path / "calls.csv", dispatch.ops.bags.embedding_bag.SPEC)
    assert job.name.endswith("int64[]")
