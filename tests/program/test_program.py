"""A stored program, served with no PyTorch. tests/torch_layer/export has the tests of exporting."""

import copy
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from click.testing import CliRunner

import dispatch
import support
from dispatch.cli import main
from dispatch.program import routine
from dispatch.program.inputs import ArrayInput, NestedInput
from dispatch.program.steps import Step, Value

STORED = support.ROOT / "tests/stored/program-v3.safetensors"
DENSE = np.float32([[0, 1, 2], [3, 4, 5]])
FEATURES = {"f0": [[1], []], "f1": [[2, 29], [3]], "f2": [[], [11]], "f3": [[4], [0, 0]]}
HISTORY = {"ids": np.array([[5, 19, 0, 0, 0], [0] * 5])}
# What the float model gave in PyTorch.
SCORES, BEST = [0.0357, 0.0322], [[17, 7], [17, 23]]


@pytest.fixture
def program():
    return dispatch.Program.load(STORED)


def assert_is_the_models(result):
    np.testing.assert_allclose(result["score"], SCORES, rtol=0.02)
    assert result["best"].indices.tolist() == BEST


@pytest.mark.parametrize("mmap", [True, False])
def test_the_stored_program_gives_its_models_results(backend, mmap):
    program = dispatch.Program.load(STORED, mmap)
    for _ in range(3):  # The first call takes the way that checks each step.
        assert_is_the_models(program(DENSE, FEATURES, HISTORY))
    alone = program(DENSE[:1], {k: v[:1] for k, v in FEATURES.items()}, {"ids": HISTORY["ids"][:1]})
    assert alone["score"].shape == () and alone["score"] == pytest.approx(2 * SCORES[0], rel=0.02)
    tables = [x for step in program.routines[-1].steps for x in step.args if hasattr(x, "arrays")]
    assert {table.arrays()[0].flags.writeable for table in tables} == {not mmap}


def test_it_saves_as_it_was(program, tmp_path):
    program.save(tmp_path / "again.safetensors")
    again = dispatch.Program.load(tmp_path / "again.safetensors")
    assert str(again) == str(program)
    assert_is_the_models(again(history=HISTORY, features=FEATURES, dense=DENSE))


def test_it_loads_lazily_and_imports_no_pytorch():
    support.run_script(f"""
        import sys, dispatch
        assert "dispatch.program" not in sys.modules
        program = dispatch.Program.load({str(STORED)!r})
        program({DENSE.tolist()}, {FEATURES}, {{"ids": [[1] * 5] * 2}})
        assert not {{"torch", "sympy"}} & sys.modules.keys()
    """)


def test_threads_may_share_it(program, rng):
    def batch(size):
        features = {key: rng.integers(0, 5, (size, 2)) for key in FEATURES}
        return rng.random((size, 3), np.float32), features, {"ids": rng.integers(0, 20, (size, 5))}

    batches = [batch(size) for size in rng.integers(0, 300, 80)]
    with ThreadPoolExecutor(4) as pool:
        together = list(pool.map(lambda inputs: program(*inputs)["score"], batches))
    for inputs, scores in zip(batches, together, strict=True):
        np.testing.assert_array_equal(program(*inputs)["score"], scores)


def test_its_ops_are_listed_with_their_kernels_and_profiled(program, cpu_backend):
    listing = str(program)
    assert "dense: float32[batch, 3]" in listing and "history['ids']: int64[batch, 5]" in listing
    with dispatch.profile() as report:
        program(DENSE, FEATURES, HISTORY)
    for op in ("embedding_bag", "table_batched_embedding_bag", "linear", "top_k"):
        assert f"[{cpu_backend}: {op}" in listing and op in report.table()


@pytest.mark.parametrize("dtype", ["int32", "uint64", ">i8", "uint8"])
def test_integers_of_any_type_and_layout_will_do(program, dtype):
    ids = np.asfortranarray(HISTORY["ids"].astype(dtype))
    assert_is_the_models(program(DENSE.astype(np.float16), FEATURES, {"ids": ids}))


@pytest.mark.parametrize(
    "change, error, fault",
    [
        ({"dense": DENSE[0]}, ValueError, r"dense has shape \[3\].* takes \[batch, 3\]"),
        ({"dense": DENSE[:, :2]}, ValueError, r"dense has shape \[2, 2\]"),
        ({"dense": DENSE[:1]}, ValueError, "features has 8 bags, .* batch of 1"),
        ({"dense": DENSE.astype(float)}, TypeError, "dense must be float32, not float64"),
        ({"dense": None}, TypeError, "dense must be float32, not object"),
        ({"history": {"ids": np.ones((3, 5), int)}}, ValueError, "'ids'.* where batch is 2"),
        ({"history": {"ids": np.ones((2, 5))}}, TypeError, "must be int64, not float64"),
        ({"history": {"ids": np.full((2, 5), 2**63, "u8")}}, ValueError, "int64 cannot hold"),
        ({"history": {"ids": np.full((2, 5), -1)}}, IndexError, "(?s)-1.*from the module seen"),
        ({"history": {"ids": np.full((2, 5), 20)}}, IndexError, "20"),
        ({"history": HISTORY["ids"]}, TypeError, r"needs history\['ids'\]"),
        ({"features": {**FEATURES, "f0": [[7], []]}}, IndexError, "7"),
        ({"features": {**FEATURES, "f0": [[0.5], []]}}, TypeError, r"features\['f0'\]"),
        ({"extra": 1}, TypeError, "has no input 'extra'"),
    ],
)
def test_wrong_input_is_named(program, change, error, fault):
    for _ in range(2):
        with pytest.raises(error, match=fault):
            program(**{"dense": DENSE, "features": FEATURES, "history": HISTORY, **change})
        assert_is_the_models(program(DENSE, FEATURES, HISTORY))


def test_dispatch_info_describes_it():
    printed = CliRunner().invoke(main, ["info", str(STORED)]).output
    assert "dispatch.Program.load" in printed and "dense: float32[batch, 3]" in printed


def test_it_is_shared_and_not_pickled(program):
    assert copy.deepcopy(program) is program
    with pytest.raises(TypeError, match="save it"):
        pickle.dumps(program)


def test_a_call_that_would_make_too_much_is_refused():
    vectors = [ArrayInput(name, np.dtype("f"), (f"{name}s",)) for name in ("row", "column")]
    steps = [Step("reshape", (Value(0), -1, 1)), Step("multiply", (Value(4), Value(1)))]
    outer = routine.Routine(steps, 4, {}, {"rows": 2, "columns": 2})
    program = dispatch.Program(NestedInput("", ("row", "column"), tuple(vectors)), [outer])
    short, long = np.ones(1, "f"), np.ones(2**18, "f")
    for pair in [(short, short), (long, short), (short, long)] * 2:
        assert program(*pair).size == len(pair[0]) * len(pair[1])
    with pytest.raises(ValueError, match="multiply would make 68,719,476,736 values"):
        program(long, long)
