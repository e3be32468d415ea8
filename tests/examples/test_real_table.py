"""`make test-real-table`: kept out of `make test`, since it downloads a model."""

import re

import pytest

import support

pytestmark = pytest.mark.downloads

SCRIPT = support.ROOT / "examples/sentence_vectors.py"


def test_quantized_vectors_stay_close_on_the_plugin(cpu_backend):
    printed = support.run(SCRIPT).stdout
    rows = re.findall(r"(\w+): .* on (\w+), cosine to float32 ([\d.]+) \(worst ([\d.]+)\)", printed)
    assert "table of 30,522 x 384" in printed
    assert [row[:2] for row in rows] == [
        (dtype, cpu_backend) for dtype in ("float32", "int8", "int4")
    ]
    assert float(rows[1][3]) > 0.9995
    assert 0.99 < float(rows[2][2]) < 0.999
    exact, int8, int4 = map(float, re.findall(r"recall against float32 ([\d.]+)", printed))
    assert exact == 1 and int8 > 0.97 and 0.7 < int4 < int8
    assert re.search(r"catch an exception\n  0\.\d\d .*exception", printed)


def test_a_table_that_does_not_fit_the_tokenizer_is_refused():
    table = support.ROOT / "tests/stored/table-v1.safetensors"
    assert "--tokenizer" in support.run(SCRIPT, "--table", table, status=2).stderr.splitlines()[-1]
