"""Packing to another type, and packed matrices in files."""

import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import dispatch
import support
from dispatch import PackedMatrix, Table, pack
from dispatch.arrays.reading import bfloat16
from dispatch.tables.packed import PACKED_TYPES, from_tensors
from support.examples import examples

STORED = support.ROOT / "tests/stored"
# What the stored files hold, in either type exactly: each column's heaviest run is 126.
KNOWN = np.vstack([np.full(21, 126), np.zeros((7, 21)), np.arange(3 * 21).reshape(3, 21) - 31])


@examples(60)
@given(seed=st.integers(0, 999), k=st.integers(0, 70), n=st.integers(0, 40))
def test_int8_is_within_half_a_step_and_no_run_can_overflow(seed, k, n):
    rng = np.random.default_rng(seed)
    sizes = rng.choice([0, 1e-42, 1e-20, 1, 3e38], n)
    values = rng.choice([1, -1, 0.5, 0.999, rng.random()], (k, n), p=rng.dirichlet(np.ones(5)))
    b = (values * sizes).astype(np.float32)
    packed = pack(b, "int8")
    codes, scales = packed.codes(0, n).astype(int), packed.scales[:n].astype(float)
    assert (np.abs(codes * scales - b) <= 0.501 * scales).all()
    for first in (at for at in range(k) if at % 8 in (0, 2)):
        run = codes[[at for at in (first, first + 1, first + 4, first + 5) if at < k]]
        assert (255 * np.maximum(run, 0).sum(0) < 2**15).all()
        assert (255 * np.minimum(run, 0).sum(0) >= -(2**15)).all()


def test_a_wide_matrix_is_packed_in_blocks(rng):
    b = rng.standard_normal((2050, 300), np.float32)
    assert (pack(b, "bfloat16").to_array() == b.astype(bfloat16())).all()
    alone = [pack(b[:, at : at + 100], "int8").to_array() for at in (0, 100, 200)]
    assert (pack(b, "int8").to_array() == np.hstack(alone)).all()


def test_a_packed_matrix_can_be_packed_again():
    codes = pack(KNOWN, np.int8)
    assert pack(codes) is pack(codes, "int8") is codes
    assert (pack(codes, "bfloat16").to_array() == KNOWN).all()
    assert (codes.dtype, pack(codes, "bfloat16").dtype) == (np.int8, bfloat16())


@pytest.mark.parametrize(
    ("b", "dtype", "error", "message"),
    [
        ([[1, np.nan]], "int8", ValueError, r"b\[0, 1\] is nan, which int8 cannot hold"),
        ([[1], [1e5]], "float16", ValueError, r"b\[1, 0\] is 100000.0, too large for float16"),
        ([[3.4e38]], "bfloat16", ValueError, "too large for bfloat16"),
        ([[1e39]], "int8", ValueError, "too large for float32"),
        (np.ones((2, 2), np.int32), "int8", TypeError, "floats to be packed as int8, not int32"),
        ([[1]], "int4", ValueError, "'bfloat16', 'int8', not 'int4'"),
        (np.zeros((2**18 + 1, 0)), "int8", ValueError, "262,145.*262,144"),
    ],
)
def test_what_a_type_cannot_hold_is_named(b, dtype, error, message):
    with pytest.raises(error, match=message):
        pack(b, dtype)


@pytest.mark.parametrize("dtype", [*PACKED_TYPES, np.float64, np.int8, np.uint8])
@pytest.mark.parametrize("shape", [(0, 0), (0, 3), (3, 0), (8, 16), (9, 35)])
def test_files_and_pickles_keep_every_byte(tmp_path, rng, dtype, shape):
    b = rng.uniform(0, 100, shape)
    packed = pack(b, dtype) if isinstance(dtype, str) else pack(b.astype(dtype))
    packed.save(path := tmp_path / "layer.safetensors")
    mapped, copied = PackedMatrix.load(path), PackedMatrix.load(path, mmap=False)
    assert copied.data.flags.writeable and not mapped.data.flags.writeable
    for again in (mapped, copied, pickle.loads(pickle.dumps(mapped))):
        assert repr(again) == repr(packed)
        for theirs, ours in zip(again.arrays(), packed.arrays(), strict=True):
            np.testing.assert_array_equal(theirs, ours, strict=True)
        assert again.data.ctypes.data % 64 == 0 or not again.data.size


def test_stored_matrices_multiply_on_every_backend(backend):
    x = np.float32([[255, *range(10)]])
    paths = sorted(STORED.glob("packed-v3-*.safetensors"))
    matrices = [
        *map(PackedMatrix.load, paths),
        *pickle.loads((STORED / "packed-v3.pickle").read_bytes()),
    ]
    assert [matrix.type_name for matrix in matrices] == ["bfloat16", "scaled int8"] * 2
    for matrix in matrices:
        assert (dispatch.ops.linear(x, matrix) == x @ KNOWN).all()


def test_each_loader_names_the_right_one():
    with pytest.raises(ValueError, match=r"packed matrix, which dispatch.PackedMatrix.load"):
        Table.load(STORED / "packed-v3-int8.safetensors")
    with pytest.raises(ValueError, match=r"table, which dispatch.Table.load"):
        PackedMatrix.load(STORED / "table-v1.safetensors")


@pytest.mark.parametrize(
    ("name", "place", "value", "message"),
    [
        ("panels", (0, 1, 0, 1), 3, "could overflow"),
        ("panels", (1, 2, 0, 3), 1, "not zero past the edges"),
        ("panels", (0, 3, 0, 0), 1, "not zero past the edges"),
        ("panels", (1, 0, 5, 0), 1, "not zero past the edges"),
        ("scales", 20, np.nan, "positive and finite"),
        ("scales", 0, -1, "positive and finite"),
    ],
)
def test_values_that_pack_cannot_have_made_are_refused(name, place, value, message):
    tensors = pack(KNOWN, "int8").tensors()
    from_tensors("scaled int8", KNOWN.shape, tensors)
    tensors[name][place] = value
    with pytest.raises(ValueError, match=message):
        from_tensors("scaled int8", KNOWN.shape, tensors)
