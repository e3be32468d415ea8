"""Matrices in other programs' files."""

import json

import ml_dtypes
import numpy as np
import pytest
import safetensors.numpy
from click.testing import CliRunner

from dispatch import Table
from dispatch.cli import main
from dispatch.tables.tensor_files import Stream, stream_of, write_tensors
from support import W

CODES = np.int8([[-128, 96, 0], [3, -2, 1]])
SCALES = np.float32([[0.5], [-4]])


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.safetensors"


def write(path, code, scales=SCALES, **others):
    """`CODES` as `e.weight`, in a type that holds them exactly."""
    types = {"F8_E4M3": ml_dtypes.float8_e4m3fn, "F8_E5M2": ml_dtypes.float8_e5m2}
    stored = CODES.astype(types[code]).view(np.uint8) if code in types else CODES
    tensors = {f"e.{name}": array for name, array in {"weight_scale": scales, **others}.items()}
    entries = {name: stream_of(array) for name, array in tensors.items() if array is not None}
    write_tensors(path, {"e.weight": Stream(code, CODES.shape, [stored]), **entries}, padded=False)


@pytest.mark.parametrize("code", ["I8", "F8_E4M3", "F8_E5M2"])
@pytest.mark.parametrize("scales", [SCALES, SCALES[:, 0].astype(np.float16), SCALES[0]])
def test_scales_are_applied_or_asked_about(path, tmp_path, code, scales):
    write(path, code, scales)
    for name in (None, "e.weight"):
        with pytest.raises(ValueError, match=f"'e.weight' {code}.* beside it: 'e.weight_scale' F"):
            Table.load(path, name)
    scaled = CODES * scales.reshape(-1, 1)
    for mmap in (True, False):
        table = Table.load(path, mmap=mmap, scales="e.weight_scale")
        assert table.dtype == ("int8" if code == "I8" else "float32")
        assert table.to_array().tolist() == scaled.tolist()
    assert Table.load(path, scales=False).to_array().tolist() == CODES.tolist()
    with pytest.raises(ValueError, match="cannot write them"):
        Table.load(path, mmap="r+", scales="e.weight_scale")

    command = ["quantize", str(path), str(tmp_path / "out"), "--dtype=float16"]
    refused = CliRunner().invoke(main, command)
    assert refused.exit_code == 1 and "--scales NAME" in refused.output
    for option, values in (("e.weight_scale", scaled), ("none", CODES)):
        done = CliRunner().invoke(main, [*command, "--scales", option])
        assert done.exit_code == 0 and "error" not in done.output.lower()
        assert Table.load(tmp_path / "out").to_array().tolist() == values.tolist()


@pytest.mark.parametrize(
    "tensors",
    [
        {"q": CODES, "s": SCALES},
        {"a.q": CODES, "b.s": SCALES},
        {"q": CODES.view(np.uint8), "s": SCALES},
        {"q": CODES.view(np.uint8), "s": np.hstack([SCALES, SCALES])},
        {"qweight": np.zeros((4, 8), np.int32), "scales": np.ones((1, 8), np.float16)},
        {"q": np.zeros((2, 3, 4), np.uint8), "s": np.ones((2, 3), np.float32)},
    ],
)
def test_scales_are_never_taken_for_the_table(path, tensors):
    safetensors.numpy.save_file(tensors, path)
    with pytest.raises(ValueError) as refusal:
        Table.load(path)
    assert all(repr(name) in str(refusal.value) for name in tensors)


def test_scales_that_are_not_the_whole_story_are_refused(path):
    write(path, "I8", np.ones((2, 3), np.float32))
    with pytest.raises(ValueError, match="not one scale or one for each row"):
        Table.load(path, scales="e.weight_scale")
    write(path, "I8", weight_zero_point=np.int8([0, 1]))
    with pytest.raises(ValueError, match="zero points 'e.weight_zero_point'"):
        Table.load(path, scales="e.weight_scale")
    write(path, "I8", weight_zero_point=np.int8([0, 0]))
    assert Table.load(path, scales="e.weight_scale")[0].tolist() == [-64, 48, 0]
    Table.from_array(W).save(path)
    with pytest.raises(ValueError, match="its own scales"):
        Table.load(path, scales="weight")


def test_scales_in_another_shard_count(path, tmp_path):
    write(tmp_path / "1", "I8", None)
    safetensors.numpy.save_file({"e.weight_scale": SCALES}, tmp_path / "2")
    index = tmp_path / "model.safetensors.index.json"
    index.write_text(json.dumps({"weight_map": {"e.weight": "1", "e.weight_scale": "2"}}))
    with pytest.raises(ValueError, match="has scales beside it"):
        Table.load(index, "e.weight")
    assert Table.load(index, "e.weight", scales="e.weight_scale")[1].tolist() == [-12, 8, -4]


def test_a_tied_matrix_loads_by_either_name(path, tmp_path):
    tied = {"embed.weight": "head.weight"}
    safetensors.numpy.save_file({"head.weight": W, "other": -W}, path, {**tied, "format": "pt"})
    assert (Table.load(path, "embed.weight").to_array() == W).all()
    with pytest.raises(ValueError, match="no tensor 'format'"):
        Table.load(path, "format")
    path.rename(tmp_path / "a.safetensors")
    safetensors.numpy.save_file({"more": W[:1]}, tmp_path / "b.safetensors")
    assert (Table.load(tmp_path, "embed.weight").to_array() == W).all()
    safetensors.numpy.save_file({"head.weight": 2 * W}, tmp_path / "a.safetensors")
    index = {"metadata": {"total_size": 1, **tied}, "weight_map": {"head.weight": "a.safetensors"}}
    (tmp_path / "model.safetensors.index.json").write_text(json.dumps(index))
    assert (Table.load(tmp_path, "embed.weight").to_array() == 2 * W).all()


@pytest.mark.parametrize(
    "wrong", ["word_embeddings", "WORD", "model.bert.embeddings.word_embeddings.weight", "wrod_emb"]
)
def test_a_wrong_name_gets_the_nearest(path, wrong):
    names = ["embeddings.word_embeddings", "embeddings.position_embeddings", "pooler.dense"]
    safetensors.numpy.save_file({f"bert.{name}.weight": W for name in names}, path)
    with pytest.raises(ValueError, match="did you mean 'bert.embeddings.word_embeddings.weight'"):
        Table.load(path, wrong)


def test_a_list_of_vectors_is_named(tmp_path):
    np.int32([128, *[0] * 128]).tofile(tmp_path / "sift.fvecs")
    with pytest.raises(ValueError, match="it is a .fvecs file"):
        Table.load(tmp_path / "sift.fvecs")


@pytest.mark.parametrize(
    ("name", "start", "limit"),
    [
        ("model.safetensors.index.json", b"{", "100,000,000"),
        ("w.npy", b"\x93NUMPY\x02\x00" + (2**30).to_bytes(4, "little"), "10,000"),
        ("w.safetensors", (2**30).to_bytes(8, "little") + b"{", "100,000,000"),
    ],
)
def test_a_huge_header_is_refused_unread(tmp_path, name, start, limit):
    with open(tmp_path / name, "wb") as file:
        file.write(start)
        file.truncate(8 << 30)
    with pytest.raises(ValueError, match=f"limit (of|is) {limit}"):
        Table.load(tmp_path / name)


@pytest.mark.parametrize("storage", [("int4", "fused"), ("int8", "tbe"), ("int8", "plain")])
def test_a_converted_models_checkpoint_says_how_it_is_stored(path, storage):
    table = Table.from_array(W, *storage)
    text = np.frombuffer(" ".join([*storage, "2"]).ljust(32).encode(), np.uint8)
    for data in (table.data, table.data[:, None]):
        safetensors.numpy.save_file({"e.weight": data, "e.weight_format": text, "b": W[0]}, path)
        assert (Table.load(path).to_array() == table.to_array()).all()
    tied = {"e.weight": "head"}
    safetensors.numpy.save_file({"head": table.data, "e.weight_format": text, "w": W}, path, tied)
    for name in ("head", "e.weight"):
        assert (Table.load(path, name).to_array() == table.to_array()).all()


@pytest.mark.parametrize(
    ("text", "match"),
    [(b"int4 \xff", "says"), (b"int4 fused 9", "takes 9 bytes"), (b"int8 split 5", "second")],
)
def test_a_wrong_marker_is_refused(path, text, match):
    tensors = {"w": Table.from_array(W, "int4").data, "w_format": np.frombuffer(text, np.uint8)}
    safetensors.numpy.save_file(tensors, path)
    with pytest.raises(ValueError, match=match):
        Table.load(path)
