"""`make test-real-table`: kept out of `make test`, since it downloads a model."""

import re

import pytest

import support

pytestmark = pytest.mark.downloads

SCRIPT = support.ROOT / "examples/sentence_vectors.py"


def test_quantized_vectors_stay_close_on_the_tuned_plugin(cpu_backend, own_store):
    printed = support.run(SCRIPT, "--tune").stdout
    assert "table of 30,522 x 384" in printed
    assert re.findall(r"/s on ([^,]+),", printed) == [f"{cpu_backend} (tuned)"] * 9
    cosines = re.findall(r"cosine to float32 ([\d.]+) \(worst ([\d.]+)\)", printed)
    assert float(cosines[1][1]) > 0.9995
    assert 0.99 < float(cosines[2][0]) < 0.999
    plain, exact, int8, int4, int2, both = map(float, re.findall(r"recall ([\d.]+)", printed))
    assert exact > 0.999 and int8 > 0.98
    assert int4 >= 0.92 > plain
    assert both > 0.97 and 0.7 < int2 < int4
    assert re.search(r"catch an exception\n  0\.\d\d .*exception", printed)


def test_a_table_that_does_not_fit_the_tokenizer_is_refused():
    table = support.ROOT / "tests/stored/table-v1.safetensors"
    assert "--tokenizer" in support.run(SCRIPT, "--table", table, status=2).stderr.splitlines()[-1]
