"""A damaged program is a quick ValueError, or else still a program. None can run code."""

import contextlib
import functools
import json
import operator
import os
import random

import numpy as np
import pytest

import dispatch
import support
from dispatch.program.steps import KINDS
from support.examples import EFFORT

STORED = (support.ROOT / "tests/stored/program-v3.safetensors").read_bytes()
HEADER_END = 8 + int.from_bytes(STORED[:8], "little")
CALL = (
    np.ones((3, 3), "f"),
    {f"f{at}": [[1], [], [2, 3]] for at in range(4)},
    {"ids": [[1] * 5] * 3},
)
CODE = "__import__('os').environ.update(PROGRAM_RAN='1')"
ODD = [None, True, -1, 0, 1, 3, 2**24, 2**31 - 1, 2**40, 10**30, 0.5, np.nan, "", CODE, [], {}]
ODD += [{"value": [0]}, {"value": [-1]}, {"value": [99]}, {"type": ["object"]}, {"table": ["0"]}]


def described():
    return json.loads(json.loads(STORED[8:HEADER_END])["__metadata__"]["program"])


@pytest.fixture
def load(tmp_path):
    def load(description):
        header = json.loads(STORED[8:HEADER_END])
        header["__metadata__"]["program"] = json.dumps(description)
        text = json.dumps(header).encode()
        (path := tmp_path / "damaged.safetensors").unlink(missing_ok=True)
        path.write_bytes(len(text).to_bytes(8, "little") + text + STORED[HEADER_END:])
        return dispatch.Program.load(path)

    return load


def paths_in(value, path=()):
    if not isinstance(value, dict | list):
        return
    for key, item in value.items() if isinstance(value, dict) else enumerate(value):
        yield (*path, key)
        yield from paths_in(item, (*path, key))


def test_any_change_to_the_description(load):
    load(described())(*CALL)
    rng, paths, refused = random.Random(0), list(paths_in(described())), 0
    for _ in range(300 * EFFORT):
        description, (*path, key) = described(), rng.choice(paths)
        holder = functools.reduce(operator.getitem, path, description)
        other = functools.reduce(operator.getitem, rng.choice(paths), described())
        holder[key] = rng.choice([rng.choice(ODD), rng.choice(ODD), rng.choice(list(KINDS)), other])
        if rng.random() < 0.1:
            del holder[key]
        try:
            program = load(description)
        except ValueError as error:
            assert "cannot load the program in" in str(error)
            refused += 1
            continue
        str(program)
        with contextlib.suppress(IndexError, TypeError, ValueError):
            program(*CALL)
    assert refused > 220 * EFFORT and "PROGRAM_RAN" not in os.environ


def test_changed_and_missing_bytes(tmp_path):
    rng = random.Random(0)
    for _ in range(60 * EFFORT):
        content = bytearray(STORED)
        content[rng.randrange(HEADER_END)] = rng.choice(b'0123456789-"[]{},e\xff')
        (path := tmp_path / "damaged.safetensors").unlink(missing_ok=True)
        path.write_bytes(content)
        with contextlib.suppress(ValueError):
            program = dispatch.Program.load(path)
            with contextlib.suppress(IndexError, TypeError):
                program(*CALL)
        path.unlink()
        path.write_bytes(STORED[: rng.randrange(len(STORED))])
        with pytest.raises(ValueError, match="cannot load the program"):
            dispatch.Program.load(path)


@pytest.mark.parametrize(
    "step, outline, fault",
    [
        (["eval", [CODE], ""], [1, ""], "'eval', which this dispatch lacks"),
        (["add", [{"value": [0]}] * 3, ""], [6, "float32[2, 3]"], "cannot take such arguments"),
        (["exp", [{"value": [10**6]}], ""], [6, "float32[2, 3]"], "not there yet"),
        (["exp", [{"value": [0]}], ""], [6, "float32[3, 2]"], r"gives float32\[2, 3\]"),
        (["reshape", [{"value": [0]}, 7], ""], [7, "float32[7]"], "cannot reshape"),
        (["cast", [{"value": [0]}, {"type": ["object"]}], ""], [7, ""], "unknown constant"),
        (["arange", [2**30], ""], [5, "int64[5]"], "its size is 1,073,741,824 and not 5"),
        (["arange", [2**40], ""], [2**40, ""], "the limit is 2,147,483,648"),
        (["size_mul", [2**40, 2**40], ""], [2, "int"], "more than 64 bits"),
    ],
)
def test_a_forged_step(load, step, outline, fault):
    description = described()
    description["routines"][-1]["steps"].append(step)
    description["routines"][-1]["outline"].append(outline)
    with pytest.raises(ValueError, match=fault):
        load(description)


def test_other_files_name_their_loader():
    stored = support.ROOT / "tests/stored"
    with pytest.raises(ValueError, match="dispatch.Table.load opens"):
        dispatch.Program.load(stored / "table-v1.safetensors")
    with pytest.raises(ValueError, match="dispatch.Program.load opens"):
        dispatch.TableGroup.load(stored / "program-v3.safetensors")
