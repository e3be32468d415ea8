import json
import signal
import sys

import numpy as np
import pytest
from click.testing import CliRunner

import dispatch
from dispatch.cli import main
from dispatch.runtime import registry
from dispatch.runtime.spec import Arguments
from dispatch.tuning import contest
from dispatch.workloads import jobs
from dispatch.workloads.synthesize import synthesize
from support import sleepy


@pytest.fixture(autouse=True)
def short_races(own_store, monkeypatch):
    monkeypatch.setattr(contest, "MAX_ROUNDS", 5)
    monkeypatch.setattr(sys.modules["dispatch.cli.tune"], "DEFAULT_BUDGET_S", 600)


def tune(*arguments, status=0):
    result = CliRunner().invoke(main, ["tune", *map(str, arguments)], catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result.output


def stored():
    return json.loads(tune("--show", "--json"))["entries"]


def signature_of(op, call):
    return registry.find_op(op, ()).examine(call)[0]


def test_tune_show_and_clear(add_plugin):
    add_plugin("boaster", sleepy.kernel(0.003, cost=0))
    add_plugin("modest", sleepy.kernel(0))
    output = tune("double")
    assert "Before" in output and "After" in output and "Stored 3 of 3" in output
    assert output.count("boaster: double_boaster") == output.count("modest: double_modest") == 3
    tune("lengths_to_offsets")
    assert tune("double", "--show").count("modest: double_modest") == 3
    assert [entry["void"] for entry in stored()] == [""] * 4
    assert tune("double", "--clear").endswith(": 3\n")
    assert [entry["op"] for entry in stored()] == ["lengths_to_offsets"]
    assert json.loads(tune("--clear", "--json"))["removed"] == 1
    assert stored() == []


def test_an_interruption_keeps_what_is_finished(add_plugin, request):
    # A shell starts background jobs with Ctrl-C ignored.
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, previous))
    interrupt = "2 * x if x.size < 1000 else __import__('signal').raise_signal(2)"
    add_plugin("quick", sleepy.kernel(0, result=interrupt))
    report = json.loads(tune("double", "--json", status=130))
    assert [result["call"] for result in report["results"]] == ["4 values", "64 values"]
    assert report["not_tuned"] == [{"op": "double", "call": "1024 values", "reason": "interrupted"}]
    assert len(stored()) == 2


def test_a_spent_budget_is_reported():
    assert tune("double", "--budget", 1e-9, status=1).count("the budget was spent") == 3


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        (["dubble"], 1, "did you mean 'double'"),
        (["dubble", "--clear"], 1, "did you mean 'double'"),
        (["--budget", "0"], 1, "budget must be above 0"),
        (["--backend", "absent"], 1, "not installed"),
        (["--show", "--clear"], 2, "each go alone"),
        (["--from-profile", __file__], 1, "not a profile"),
    ],
)
def test_mistakes_are_named(arguments, status, message):
    assert message in tune(*arguments, status=status)


def test_a_profile_tunes_the_calls_that_it_saw(tmp_path, rng):
    call = (
        "embedding_bag",
        dispatch.Table.from_array(rng.random((500, 24)), "int4"),
        [[1, 499], [7]],
    )
    with dispatch.profile() as report:
        dispatch.plan(*call, mode="mean")(*call[1:])
        dispatch.call("double", np.ones(33), power=3)
    report.save(tmp_path / "profile.json")
    tune("embedding_bag", "--from-profile", tmp_path / "profile.json")
    assert dispatch.explain(*call, mode="mean").tuned
    assert not dispatch.explain(*call).tuned
    tune("--from-profile", tmp_path / "profile.json")
    assert dispatch.explain("double", np.ones(33), power=3).tuned


def made_up_after_profiling(op, call):
    with dispatch.profile() as report:
        dispatch.call(op, *call.args, **call.kwargs, backend="numpy")
    (row,) = dispatch.profiling.loads(report.json()).rows
    similar = synthesize(registry.find_op(op, ()), row.sample)
    assert signature_of(op, similar) == signature_of(op, call)
    with dispatch.profile() as again:
        dispatch.call(op, *similar.args, **similar.kwargs, backend="numpy")
    assert again.rows[0].shapes == row.shapes
    return similar


@pytest.mark.parametrize("op", sorted(registry.core_ops))
def test_every_op_can_be_made_up_from_a_profile(op, rng):
    made_up_after_profiling(op, registry.find_op(op, ()).workloads[0].make(rng)[0])


@pytest.mark.parametrize("share", [0, 0.003, 0.4, 1])
def test_a_made_up_search_is_filtered_as_the_real_one_was(rng, share):
    table, queries = np.zeros((100_000, 2), np.float32), np.ones((3, 2), np.float32)
    seen = np.array([np.arange(30), None, np.arange(900, 960)], object)
    filters = {"exclude": seen, "candidates": [{1, 2, 3}, {4}, {5, 70_000}]}
    call = Arguments(table, queries, 2, allowed=rng.random(100_000) < share, **filters)
    similar = made_up_after_profiling("top_k", call).kwargs
    assert similar["allowed"].mean() == pytest.approx(share, rel=0.2)
    assert (len(similar["exclude"].values), len(similar["candidates"].values)) == (90, 6)


def test_a_made_up_group_is_pruned_as_the_real_one_was(rng):
    remapping = np.where(rng.random(5000) < 0.9, -1, 3)
    group = dispatch.TableGroup([np.zeros((9, 4), np.float32)], index_remapping=[remapping])
    call = Arguments(group, np.arange(8), np.array([0, 8]))
    similar = made_up_after_profiling("table_batched_embedding_bag", call).args[0]
    assert (similar.index_remapping[0] < 0).mean() == pytest.approx(0.9, abs=0.03)


@pytest.mark.parametrize("batch", [1, 3, 200])
def test_made_up_ids_fit_tables_of_unlike_heights(rng, batch):
    heights = [5000, 3, 900, 10, 40_000]
    group = dispatch.TableGroup([np.zeros((rows, 4), np.float32) for rows in heights])
    lengths = rng.integers(1, 30, (len(heights), batch))
    ids = [rng.integers(0, rows, n) for rows, n in zip(heights, lengths.sum(1), strict=True)]
    call = Arguments(group, np.concatenate(ids), lengths=lengths.ravel())
    assert made_up_after_profiling("table_batched_embedding_bag", call).args[1].max() > 1000


@pytest.mark.parametrize("ids", [[0, 1, 1, 70_001], [1, 0, 2, 1], [2, 0, 3, 1]])
def test_ids_are_not_taken_for_the_offsets_lengths_or_permutation_that_they_resemble(ids):
    with dispatch.profile() as report:
        dispatch.call("embedding_bag", np.zeros((70_002, 1), "f"), np.array(ids), np.array([0]))
    high = 69_632 if max(ids) > 3 else max(ids)
    assert report.rows[0].sample["args"][1]["values"] == {"kind": "ids", "low": 0, "high": high}


def test_a_plugins_integers_are_made_up_by_the_roles_of_its_parameters(add_plugin):
    source = """
    from dispatch.plugin import *
    from typing import Annotated as Has
    def prepare(ids, starts: Has[list, Role.OFFSETS], sizes: Has[list, Role.LENGTHS],
                order: Has[list, Role.PERMUTATION]):
        return Signature("own"), (ids,)
    @hookimpl
    def dispatch_ops():
        return [OpSpec(name="own", prepare=prepare, reference=lambda signature, ids: ids)]
    """
    add_plugin("own", source)
    call = Arguments(*map(np.array, ([9, 9, 9, 9, 9, 9], [0, 1, 4], [5, 1], [2, 3, 0, 1, 4])))
    ids, starts, sizes, order = made_up_after_profiling("own", call).args
    assert (ids.tolist(), starts.tolist(), sizes.tolist()) == ([9] * 6, [0, 2, 4], [3, 3])
    assert sorted(order) == list(range(5))


@pytest.mark.parametrize(
    ("op", "line"),
    [
        ("permute_sparse_features", "int32[3], int32[3, 4], float32[60]"),
        ("block_bucketize", "int32[2, 4], int32[40], int32[2], 2"),
        (
            "embedding_bag",
            "float32[9, 4], per_sample_weights=float32[30], indices=int64[30], lengths=int64[7]",
        ),
        ("jagged_to_padded_dense", "float32[50, 4], int64[8]"),
    ],
)
def test_written_integers_fit_their_roles(tmp_path, op, line):
    (tmp_path / "calls.txt").write_text(line)
    assert "Stored 1 of 1" in tune(op, "--shapes", tmp_path / "calls.txt", "--backend", "numpy")


def test_matrix_shapes_are_tuned_plain_and_packed(tmp_path):
    (tmp_path / "shapes.csv").write_text("M,N,K,B\n4,24,16,1\n5,25,17,1\n")
    output = tune("--shapes", tmp_path / "shapes.csv", "--backend", "numpy")
    assert output.count("an earlier call has the same signature") == 2
    a, b = np.ones((4, 16), np.float32), np.ones((16, 24), np.float32)
    assert all(dispatch.explain("gemm", a, x, backend="numpy").tuned for x in (b, dispatch.pack(b)))
    assert "no matrix product" in tune("double", "--shapes", tmp_path / "shapes.csv", status=1)


@pytest.mark.parametrize("padding", [0, 11])
def test_a_made_up_call_keeps_a_tables_padding_and_a_numpy_type(padding):
    rows = np.zeros((50, 5 + padding), np.uint8)
    call = Arguments(dispatch.Table.from_packed(rows, 4, 2, "tbe"), [[1]], out_dtype=np.float16)
    with dispatch.profile() as report:
        dispatch.ops.embedding_bag(*call.args, **call.kwargs)
    made_up = synthesize(registry.find_op("embedding_bag", ()), report.rows[0].sample)
    assert signature_of("embedding_bag", made_up) == signature_of("embedding_bag", call)


@pytest.mark.parametrize(
    "line",
    [
        "INT4[300, 16] Fused,\xa0Int32[9, 2]",
        "int4[300; 16]; int32[9; 2]",
        "int4[300\t16]\tint32[9\t2]",
    ],
)
def test_arguments_as_they_are_pasted(tmp_path, line):
    (tmp_path / "calls.txt").write_text(line, encoding="utf-8")
    spec = registry.find_op("embedding_bag", ())
    table, ids = jobs.from_shapes(tmp_path / "calls.txt", spec)[0].make(spec).args
    assert (table.summary(), ids.dtype, ids.shape) == (("int4[300, 16]", "fused"), "int32", (9, 2))


def test_any_op_takes_a_file_of_arguments(tmp_path):
    path = tmp_path / "calls.txt"
    path.write_text(
        "# the model's two tables\nint4[300, 16], int32[90], int32[9], mode=mean\n\n"
        "float16[50, 8] column-major; int64[4, 5]; l2_normalize=True\n"
    )
    assert "Stored 2 of 2" in tune("embedding_bag", "--shapes", path)
    table, ones = dispatch.Table.from_array(np.ones((300, 16)), "int4"), np.ones(90, np.int32)
    assert dispatch.explain("embedding_bag", table, ones, np.arange(9), mode="mean").tuned
    assert "name the op" in tune("--shapes", path, status=1)
    path.write_text("# nothing yet\n")
    assert "lists no call" in tune("embedding_bag", "--shapes", path, status=1)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("float33[4, 2], int64[1, 2]", "float33"),
        ("float32[4, 2] colum-major, int64[1, 2]", "did you mean 'column-major'"),
        ("float32[4, 2]", "indices"),
        ("float32[4, 2], int64[1, -2]", "is no array"),
        ("float32[4, 2], int64[1, 2], mood=sum", "mood"),
        pytest.param("float32[4, 2]" + ", 1" * 100_000, "300,013 characters", id="300 KB"),
    ],
)
def test_a_bad_line_of_arguments_is_named(tmp_path, line, message):
    (tmp_path / "calls.txt").write_text(f"float32[4, 2], int64[1, 2]\n{line}\n")
    with pytest.raises(ValueError, match=f"calls.txt, line 2: .*{message}"):
        jobs.from_shapes(tmp_path / "calls.txt", registry.find_op("embedding_bag", ()))
