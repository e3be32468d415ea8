"""How the performance page words a saved figure."""

import importlib
import json

import pytest

import support

RACES = [
    ("bags [8]", 1, 1.5, 0.1),
    ("bags [8]", 2, 0.8, 0.3),
    ("bags [16]", 1, 0.996, 0.1),
    ("bags [32]", 1, 0.5, 0.1),
    ("bags [64]", 1, 12.34, 0.1),
]


@pytest.fixture
def figures(monkeypatch, tmp_path):
    monkeypatch.syspath_prepend(support.ROOT)
    rows = [dict(zip(("name", "threads", "ratio", "spread"), race, strict=True)) for race in RACES]
    (tmp_path / "one.json").write_text(json.dumps({"facts": {"cpu": "a"}, "rows": rows}))
    return importlib.import_module("benchmarks.page.figures")


def test_losses_are_bold_and_noise_is_marked(figures, tmp_path):
    suite = figures.template_names(tmp_path)["one"]
    assert suite.cell("bags [8]") == "1.50; ≈**0.80**"
    assert suite.cell("*[16]") == "1.00"
    assert suite.span("bags *") == "**0.50**\N{EN DASH}12.3"
    assert suite.times_as_long("*[32]") == "2.00"


def test_a_loss_is_listed_unless_it_has_been_shown(figures, tmp_path):
    suite = figures.template_names(tmp_path)["one"]
    assert [row["name"] for row in suite.other_losses()] == ["bags [32]"]
    suite.cell("bags [32]")
    assert suite.other_losses() == []


@pytest.mark.parametrize("name", ["bags", "bags *"])
def test_a_cell_must_name_one_race(figures, tmp_path, name):
    with pytest.raises(LookupError, match="one.json"):
        figures.template_names(tmp_path)["one"].cell(name)


def test_a_page_never_mixes_two_machines(figures, tmp_path):
    (tmp_path / "two.json").write_text(json.dumps({"facts": {"cpu": "b"}}))
    with pytest.raises(ValueError, match="differ in their machine"):
        figures.template_names(tmp_path)
