"""The checklist for a row format in docs/architecture.md, followed in a copy of the package."""

import shutil

import support

CODEC = """
import ml_dtypes
from ..arrays.transfers import download

def from_float8_bits(stored):
    return stored.view(ml_dtypes.float8_e4m3fn).astype(np.float32)

def as_float8(row, source, name, method):
    values = np.asarray(download(source), np.float32)
    scales = np.maximum(np.abs(values).max(axis=1, keepdims=True, initial=0) / 448, 1e-30)
    codes = (values / scales).astype(ml_dtypes.float8_e4m3fn).view(np.uint8)
    return row.joined(codes, np.hstack([scales, np.zeros_like(scales)]))
"""
ROW = 'RowFormat("float8", "fused", "e4m3", 8, "uint8", from_float8_bits, as_float8, "float32"),'
USES = """
import pickle
import numpy as np
from click.testing import CliRunner
import dispatch
from dispatch import Table, TableGroup, ops
from dispatch.cli import main
from dispatch.testing import check

values = np.float32([[448, 1, -0.5], [0.25, -112, 3]])  # All exact in float8, and not in int8.
table = Table.from_array(values, "float8")
assert (table.dtype, table.layout, table.nbytes) == ("float8", "fused", 22)
assert (table.to_array() == values).all() and (table[[1]] == values[1]).all()

# No plugin decodes it, so none gets it.
assert dispatch.explain("embedding_bag", table, [[0, 1]]).backend == "numpy"
assert (ops.embedding_bag(table, [[0, 1]]) == values.sum(axis=0)).all()

# The other 8-bit format is as it was.
int8 = Table.from_packed(ops.quantize_rowwise(values, 8), 8)
assert int8.dtype == "int8" and (int8.data == Table.from_array(values, "int8").data).all()
assert 0 < np.abs(int8.to_array() - values).max() < 1

TableGroup([table, int8]).save("group.safetensors")
np.save("values.npy", values)
command = ["quantize", "values.npy", "table.safetensors", "--dtype", "float8"]
assert CliRunner().invoke(main, command).exit_code == 0
copies = [TableGroup.load("group.safetensors").tables[0], Table.load("table.safetensors")]
for copy in (*copies, pickle.loads(pickle.dumps(table))):
    assert copy.dtype == "float8" and (copy.data == table.data).all()
table.set_rows([0], [[7, 0, -14]])
assert table[0].tolist() == [7, 0, -14]

names = []
covered = ["dequantize_rowwise", "embedding_bag"]
reports = check("numpy", covered, brief=True, on_case=lambda op, case: names.append((op, case)))
assert [report.failures for report in reports] == [[], []], reports
assert {op for op, case in names if "float8" in case} == set(covered)
"""


def test_a_second_8_bit_format_needs_only_its_row_and_codec(tmp_path):
    shutil.copytree(support.ROOT / "dispatch", tmp_path / "dispatch")
    formats = tmp_path / "dispatch/tables/formats.py"
    head, rows = formats.read_text().split("ROW_FORMATS = {")
    rows = rows.replace("\n    )\n}", f"\n{ROW})}}", 1)
    formats.write_text(f"{head}{CODEC}\nROW_FORMATS = {{{rows}")
    support.run_script(USES, cwd=tmp_path)
