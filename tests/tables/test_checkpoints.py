"""A table in a model's folder, or in one of the files that its index names."""

import json

import numpy as np
import pytest
import safetensors.numpy
from click.testing import CliRunner

from dispatch import Table, optim
from dispatch.cli import main
from support import W

INDEX = "model.safetensors.index.json"
FILES = {"norm": "model-1.safetensors", "embed.weight": "model-2.safetensors"}


@pytest.fixture
def model(tmp_path):
    """As a download cache holds it, with links to files that lie elsewhere."""
    folder = tmp_path / "model"
    folder.mkdir()
    for number, (name, values) in enumerate(zip(FILES, (W[0], W), strict=True)):
        safetensors.numpy.save_file({name: values}, tmp_path / str(number), {"format": "pt"})
        (folder / FILES[name]).symlink_to(tmp_path / str(number))
    (tmp_path / "index").write_text(json.dumps({"metadata": {}, "weight_map": FILES}))
    (folder / INDEX).symlink_to(tmp_path / "index")
    return folder


def test_a_folder_or_its_index_gives_the_table(model):
    for path in (model, model / INDEX):
        for name in (None, "embed.weight"):
            assert (Table.load(path, name).to_array() == W).all()
    with pytest.raises(ValueError, match="did you mean 'embed.weight'"):
        Table.load(model, "embed.weights")
    (model / INDEX).unlink()
    assert (Table.load(model).to_array() == W).all()
    safetensors.numpy.save_file({"embed.weight": -W}, model / "other.safetensors")
    with pytest.raises(ValueError, match="other.safetensors and another file"):
        Table.load(model)
    (model / "other.safetensors").rename(model / "model.safetensors")
    assert (Table.load(model).to_array() == -W).all()


def test_only_the_named_tensors_file_is_needed(model):
    (model / FILES["norm"]).write_text("version https://git-lfs.github.com/spec/v1\n")
    assert Table.load(model, "embed.weight").rows == 4
    with pytest.raises(ValueError, match="model-1.safetensors: it is a Git LFS pointer"):
        Table.load(model)
    (model / FILES["embed.weight"]).unlink()
    with pytest.raises(FileNotFoundError, match="model-2.safetensors"):
        Table.load(model, "embed.weight")


@pytest.mark.parametrize(
    ("text", "match"),
    [
        ("{", "not valid JSON"),
        ("[]", "no weight_map"),
        ('{"weight_map": {}}', "no weight_map"),
        ('{"weight_map": {"a": 3}}', "no file in its folder"),
        ('{"weight_map": {"a": "../1"}}', "no file in its folder"),
    ],
)
def test_a_bad_index_is_refused(model, text, match):
    (model / INDEX).write_text(text)
    with pytest.raises(ValueError, match=match):
        Table.load(model)


def test_a_folder_without_a_model_is_refused(tmp_path):
    with pytest.raises(ValueError, match="no .safetensors file"):
        Table.load(tmp_path)


def test_quantize_takes_a_folder_and_spares_its_files(model, tmp_path):
    def quantize(target):
        arguments = [str(model), str(target), "--tensor=embed.weight", "--dtype=float16"]
        return CliRunner().invoke(main, ["quantize", *arguments]).output

    for name in (*FILES.values(), INDEX):
        assert "same file" in quantize(model / name)
    quantize(tmp_path / "out")
    assert np.array_equal(Table.load(tmp_path / "out").data, W)


def test_our_files_and_others_may_share_a_folder(tmp_path):
    Table.from_array(-W, "int8").save(tmp_path / "ours.safetensors")
    optim.SGD(1).save(tmp_path / "optimizer.safetensors")
    assert Table.load(tmp_path).dtype == "int8"
    safetensors.numpy.save_file({"embed": W}, tmp_path / "theirs.safetensors")
    assert Table.load(tmp_path, "weight").dtype == "int8"
    with pytest.raises(ValueError, match="both ours.safetensors and theirs.safetensors"):
        Table.load(tmp_path)
    with pytest.raises(ValueError, match="did you mean 'embed'"):
        Table.load(tmp_path, "embd")
    Table.from_array(W).save(tmp_path / "second.safetensors")
    Table.load(tmp_path, "embed", mmap="r+").set_rows([0], [[5, 6]])
    assert Table.load(tmp_path / "theirs.safetensors")[:2].tolist() == [[5, 6], [2, 20]]
    with pytest.raises(ValueError, match="'weight' is in both ours.* and second"):
        Table.load(tmp_path, "weight")
