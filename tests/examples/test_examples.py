import re
import runpy

import numpy as np
import pytest

import dispatch
import support

EXAMPLES = support.ROOT / "examples"


def test_dlrm_equals_a_float64_model(backend, rng):
    dlrm = runpy.run_path(EXAMPLES / "dlrm.py")
    tables = [dispatch.Table.from_array(rng.normal(0, 0.03, (9, 128)), "int8") for _ in range(26)]
    bottom, top = (dlrm["random_layers"](rng, dlrm[name]) for name in ("BOTTOM", "TOP"))
    dense, indices, offsets = dlrm["random_batch"](rng, [9] * 26, 3)
    clicks = dlrm["DLRM"](dispatch.TableGroup(tables), bottom, top)(dense, indices, offsets)
    bags = np.split(indices, offsets[1:-1])
    for sample, x in enumerate(dense.astype(float)):
        for weight, bias in bottom:
            x = np.maximum(x @ weight + bias, 0)
        vectors = [
            x,
            *(table.to_array()[bags[3 * t + sample]].sum(0) for t, table in enumerate(tables)),
        ]
        x = np.r_[x, [vectors[i] @ vectors[j] for i in range(27) for j in range(i)]]
        for weight, bias in top:
            logit = x @ weight + bias
            x = np.maximum(logit, 0)
        assert clicks[sample] == pytest.approx(1 / (1 + np.exp(-logit[0])), abs=1e-5)


def test_dlrm_runs_as_a_script(cpu_backend):
    printed = support.run(
        EXAMPLES / "dlrm.py", "--max-rows", 50, env={"DISPATCH_BACKEND": cpu_backend}
    ).stdout
    assert "batch 512" in printed


def test_the_click_model_learns_from_a_stream_of_ids_and_keeps_a_server_fresh(cpu_backend):
    support.optional_module("pyarrow")
    printed = support.run(EXAMPLES / "click_model.py", env={"DISPATCH_BACKEND": cpu_backend}).stdout
    *_, trained, stale, fresh, reloaded = map(float, re.findall(r"([\d.]+)%", printed))
    assert trained > 75 and abs(trained - fresh) < 1 and reloaded == fresh > stale + 5
    assert "2,000 items" in printed and set(re.findall(r"(\d+) torn rows", printed)) == {"0"}


def percentages(*arguments, **options):
    printed = support.run(EXAMPLES / "text_classifier.py", *arguments, **options).stdout
    return [float(number) for number in re.findall(r"([\d.]+)%", printed)]


def test_the_classifier_learns_real_text(cpu_backend):
    accuracy, guessing = percentages(env={"DISPATCH_BACKEND": cpu_backend})
    assert accuracy > 70 > 2 * guessing


def test_the_classifier_reads_a_folder_for_each_label(tmp_path):
    for label, word in (("thé", "théière"), ("café", "crème")):
        (tmp_path / label / "more").mkdir(parents=True)
        (tmp_path / label / ".DS_Store").write_bytes(label.encode())
        for number, encoding in enumerate(["utf-8", "utf-8-sig"] * 10):
            (tmp_path / label / "more" / f"{number}.txt").write_text(
                f"{word} {label}{number}", encoding
            )
    assert percentages(tmp_path)[0] == 100
    done = support.run(EXAMPLES / "text_classifier.py", tmp_path / "thé", status=2)
    assert "two or more label folders" in done.stderr
    (tmp_path / "thé" / "old.txt").write_text("théière", "cp1252")
    done = support.run(EXAMPLES / "text_classifier.py", tmp_path, status=1)
    assert "old.txt is not UTF-8" in done.stderr
