"""Vectors and flags in other libraries' columns and frames."""

import numpy as np
import pytest

import dispatch
from dispatch import Table, ops
from dispatch.plugin import as_array
from support import W, optional_module

ROWS = W.tolist()


class Capsule:
    """Like nanoarrow's arrays, it has Arrow's interface and nothing else."""

    def __init__(self, array):
        self._array = array

    def __arrow_c_array__(self, requested_schema=None):
        return self._array.__arrow_c_array__(requested_schema)


def objects(rows):
    column = np.empty(len(rows), object)
    column[:] = rows
    return column


def arrow(rows, width=-1):
    pa = optional_module("pyarrow")
    return pa.array(rows, pa.list_(pa.float32(), width))


def tensors(rows):
    pa = optional_module("pyarrow")
    return pa.ExtensionArray.from_storage(pa.fixed_shape_tensor(pa.float32(), [2]), arrow(rows, 2))


def polars(rows, kind="List", *width):
    pl = optional_module("polars")
    optional_module("pyarrow")
    return pl.Series(rows, dtype=getattr(pl, kind)(pl.Float32, *width))


def polars_frame(columns):
    pl = optional_module("polars")
    return pl.DataFrame(columns, {"a": pl.Float32, "b": pl.Float32})


def pandas_arrow(rows):
    pd = optional_module("pandas")
    return pd.Series(pd.arrays.ArrowExtensionArray(arrow(rows)))


def by_column(rows):
    return {name: [row and row[at] for row in rows] for at, name in enumerate("ab")}


COLUMNS = {
    "list": arrow,
    "fixed list": lambda rows: arrow(rows, 2),
    "slice": lambda rows: arrow([[None, 0], None, *rows], 2)[2:],
    "chunks": lambda rows: optional_module("pyarrow").chunked_array(
        map(arrow, (rows[:1], rows[1:]))
    ),
    "tensors": tensors,
    "capsule": lambda rows: Capsule(arrow(rows)),
    "nanoarrow": lambda rows: optional_module("nanoarrow").Array(arrow(rows, 2)),
    "polars list": polars,
    "polars array": lambda rows: polars(rows, "Array", 2),
    "pandas arrow": pandas_arrow,
    "pandas objects": lambda rows: optional_module("pandas").Series(rows, range(7, 7 + len(rows))),
    "objects": objects,
}
FRAMES = {
    "arrow table": lambda rows: optional_module("pyarrow").table(by_column(rows)),
    "arrow batch": lambda rows: optional_module("pyarrow").RecordBatch.from_pydict(by_column(rows)),
    "polars frame": lambda rows: polars_frame(by_column(rows)),
    "pandas frame": lambda rows: optional_module("pandas").DataFrame(
        by_column(rows), dtype="Float32"
    ),
}
FORMS = COLUMNS | FRAMES
USES = {
    "from_array": lambda x: Table.from_array(x, "int8").to_array(),
    "queries": lambda x: ops.top_k(W, x, 2)[0],
    "searched": lambda x: ops.top_k(x, W[0], 2)[0],
    "looked up": lambda x: ops.embedding_bag(x, [[0, 3]]),
    "quantized": lambda x: ops.quantize_rowwise(x, 4),
    "multiplied": lambda x: ops.gemm(x, W.T.astype(as_array(x, "x").dtype)),
    "gradient": lambda x: ops.per_sample_weights_backward(W, [[0], [1], [2], [3]], None, x),
}


@pytest.mark.parametrize("form", FORMS)
def test_vectors_work_wherever_they_go(form):
    vectors = FORMS[form](ROWS)
    for name, use in USES.items():
        assert np.array_equal(use(vectors), use(W)), name
    table = Table.from_array(0 * W)
    table.set_rows(range(4), vectors)
    assert table.to_array().tolist() == ROWS
    with dispatch.profile() as report:
        ops.top_k(W, vectors, 1)
    assert "top_k" in report.table()


@pytest.mark.parametrize("form", FORMS)
def test_a_null_is_an_error_with_its_position(form):
    whole_row = r"\[2, 0\]" if form in FRAMES else "2"
    for row, place in (([4.0, None], r"\[2, 1\]"), (None, whole_row)):
        for name in ("from_array", "queries"):
            with pytest.raises(ValueError, match=f"^(weight|queries) .* null at position {place}$"):
                USES[name](FORMS[form]([*ROWS[:2], row, ROWS[3]]))
    assert np.isnan(as_array(COLUMNS.get(form, arrow)([[1.0, np.nan]]), "x")[0, 1])


@pytest.mark.parametrize("form", ["list", "chunks", "polars list", "pandas objects", "objects"])
def test_vectors_must_have_one_length(form):
    with pytest.raises(ValueError, match="weight .* 1 values in row 2, but 2 in row 0"):
        Table.from_array(COLUMNS[form]([*ROWS[:2], [4.0]]))


@pytest.mark.parametrize("form", ["fixed list", "tensors", "polars array"])
def test_the_width_comes_from_the_type(form):
    assert Table.from_array(COLUMNS[form]([])).shape == (0, 2)
    with pytest.raises(ValueError, match="null at position 0"):
        Table.from_array(COLUMNS[form]([None] * 3))


def test_an_arrow_column_is_read_in_place():
    pa = optional_module("pyarrow")
    for column in (
        pa.FixedSizeListArray.from_arrays(W.ravel(), 2),
        pa.ListArray.from_arrays(np.arange(0, 9, 2), W.ravel()),
    ):
        assert np.shares_memory(as_array(column, "x"), W)
        assert np.shares_memory(as_array(pa.chunked_array([column[1:]]), "x"), W[1:])


@pytest.mark.parametrize("library", ["pyarrow", "capsule", "polars", "pandas"])
def test_a_column_of_booleans_is_a_mask(library):
    make = {
        "pyarrow": lambda flags: optional_module("pyarrow").array(flags),
        "capsule": lambda flags: Capsule(optional_module("pyarrow").array(flags)),
        "polars": lambda flags: optional_module("polars").Series(flags),
        "pandas": lambda flags: optional_module("pandas").Series(flags, dtype="boolean"),
    }[library]
    assert ops.top_k(W, W[0], 1, allowed=make([True, True, False, False]))[1].tolist() == [1]
    with pytest.raises(ValueError, match="allowed .* null at position 2"):
        ops.top_k(W, W[0], 1, allowed=make([True, True, None, False]))


@pytest.mark.parametrize("form", ["objects", "pandas objects", "list", "chunks", "polars frame"])
def test_no_update_goes_to_a_copy_of_a_column(form):
    vectors = FORMS[form](ROWS)
    with pytest.raises((TypeError, ValueError), match="only copies|read-only"):
        ops.table_batched_update([vectors], [0], [0, 1], W[:1], dispatch.optim.SGD(1))


def test_no_update_goes_through_a_view_of_a_polars_frame():
    """Columns that lie side by side in memory, as they may by chance, are not copied."""
    frame = polars_frame(np.asfortranarray(W))
    assert np.shares_memory(np.asarray(frame), np.asarray(frame))
    with pytest.raises((TypeError, ValueError), match="only copies|read-only"):
        ops.table_batched_update([frame], [0], [0, 1], W[:1], dispatch.optim.SGD(1))
    assert np.array_equal(frame, W)
