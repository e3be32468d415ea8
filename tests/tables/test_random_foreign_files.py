"""Random 8-bit matrices with scales, in files laid out as quantizers write them."""

import json

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from dispatch import Table
from dispatch.tables.tensor_files import Stream, write_tensors
from support.examples import examples

TYPES = {
    "I8": np.int8,
    "F8_E4M3": ml_dtypes.float8_e4m3fn,
    "F8_E5M2": ml_dtypes.float8_e5m2,
    "F64": np.float64,
    "F32": np.float32,
    "F16": np.float16,
    "BF16": ml_dtypes.bfloat16,
}
# A matrix's name, and that of its scales.
NAMES = [
    ("embed.weight", "embed.weight_scale"),
    ("embed.weight", "embed.weight_scale_inv"),
    ("embed.weight", "embed.SCB"),
    ("embed.weight._data", "embed.weight._scale"),
    ("embeddings", "scales"),
]


def stream(code, values):
    bits = values.view(f"u{values.itemsize}") if code[:2] in ("F8", "BF") else values
    return Stream(code, values.shape, [bits])


@examples(60)
@given(
    seed=st.integers(0, 999),
    shape=st.tuples(st.integers(1, 6), st.integers(1, 6)),
    codes=st.tuples(st.sampled_from([*TYPES][:3]), st.sampled_from([*TYPES][3:])),
    names=st.sampled_from(NAMES),
    form=st.integers(0, 4),
    is_sharded=st.booleans(),
    mmap=st.booleans(),
)
def test_the_scales_are_applied_and_never_left_out_unasked(
    tmp_path_factory, seed, shape, codes, names, form, is_sharded, mmap
):
    rng, folder = np.random.default_rng(seed), tmp_path_factory.mktemp("scaled")
    matrix = rng.integers(-128, 128, shape).astype(np.float32).astype(TYPES[codes[0]])
    scale_shape = [shape[:1], (shape[0], 1), (), (1,), (1, 1)][form]
    scales = np.asarray(10 ** rng.uniform(-4, 2, scale_shape)).astype(TYPES[codes[1]])
    tensors = dict(zip(names, map(stream, codes, (matrix, scales)), strict=True))
    files = {name: f"{at * is_sharded}.safetensors" for at, name in enumerate(names)}
    for file in set(files.values()):
        own = {name: tensors[name] for name in names if files[name] == file}
        write_tensors(folder / file, own, padded=False)
    if seed % 2:
        (folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": files}))

    wanted = matrix.astype(float) * scales.astype(float).reshape(-1, 1)
    for name in (names[0], None):
        with pytest.raises(ValueError, match="has scales beside it"):
            Table.load(folder, name, mmap)
        found = Table.load(folder, name, mmap, scales=names[1]).to_array()
        np.testing.assert_allclose(found, wanted, rtol=2e-5)
