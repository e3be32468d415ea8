"""`dispatch info FILE` and `dispatch quantize` on damaged files of every kind."""

import json
import operator

import numpy as np
import pytest
import safetensors.numpy
from click.testing import CliRunner
from hypothesis import given
from hypothesis import strategies as st

import dispatch
import support
from dispatch.cli import main
from support import W
from support.damage import damaged_tensors, read
from support.examples import examples

CODES = W.astype(np.int8)
MARK = np.frombuffer(b"int4 fused 2", np.uint8)
# Other programs' tensors and metadata, and how to name the table among them.
FOREIGN = [
    ({"e.weight": CODES, "e.scale": W[:, :1].copy()}, {}, {"scales": "e.scale"}),
    ({"e.weight": CODES, "e.scale": W[0, :1], "e.zero": 0 * CODES[0]}, {}, {"scales": "e.scale"}),
    ({"w": dispatch.Table.from_array(W, "int4").data, "w_format": MARK}, {}, {}),
    ({"head": W, "bias": W[0]}, {"embed": "head"}, {"name": "embed"}),
]
LOADERS = {
    "table": "Table",
    "group": "TableGroup",
    "keyed-table": "KeyedTable",
    "keyed-group": "TableGroup",
    "optimizer": "optim",
    "keyed-optimizer": "optim",
    "packed": "PackedMatrix",
    "program": "Program",
}
STORED = sorted((support.ROOT / "tests/stored").glob("*.safetensors"))


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("damaged")


def command(*arguments):
    """Its JSON, or None after a message. A traceback fails the test."""
    result = CliRunner().invoke(main, [*map(str, arguments), "--json"], catch_exceptions=False)
    assert result.exit_code == 0 or result.stderr.startswith("Error: "), result.output
    return None if result.exit_code else json.loads(result.stdout)


def quantized(folder, *options):
    (target := folder / "out").unlink(missing_ok=True)
    report = command("quantize", folder / "file", target, "--dtype=float32", *options)
    assert target.exists() == bool(report)
    return report and target


@examples(80)
@given(data=st.data(), whole=st.sampled_from(STORED))
def test_our_files(folder, data, whole):
    loader = LOADERS[whole.name.partition("-v")[0]]
    load = operator.attrgetter(f"{loader}.load")(dispatch)
    loaded = read(folder / "file", damaged_tensors(data, whole.read_bytes()), load)
    described, target = command("info", folder / "file"), quantized(folder)
    assert described or loaded is None
    if target and loaded is not None and "Table" in loader:
        pairs = (getattr(each, "tables", [each]) for each in (load(target), loaded))
        for copy, table in zip(*pairs, strict=True):
            np.testing.assert_allclose(copy.to_array(), table.to_array(), rtol=1e-6, atol=1e-5)


@examples(80)
@given(data=st.data(), foreign=st.sampled_from(FOREIGN))
def test_other_programs_files(folder, data, foreign):
    tensors, metadata, names = foreign
    content = damaged_tensors(data, safetensors.numpy.save(tensors, metadata))
    table = read(folder / "file", content, lambda path: dispatch.Table.load(path, **names))
    options = (f"--{key.replace('name', 'tensor')}={name}" for key, name in names.items())
    described, target = command("info", folder / "file"), quantized(folder, *options)
    assert bool(target) == (table is not None) and (described or table is None)
    if target:
        found = dispatch.Table.load(target).to_array()
        np.testing.assert_allclose(found, table.to_array(), rtol=1e-5, atol=1e-5)
