"""Prefetching to the second-level cache: when it is chosen, that it runs, and changes no bit."""

import importlib
import itertools

import numpy as np
import pytest

import dispatch
from dispatch.plugin import Arguments
from dispatch.runtime import registry
from dispatch.testing import arrangements

TYPES = ("float32", "float16", "bfloat16", "int8", "int4", "int2")
# Even a build with narrow tiles takes these in one pass.
IN_ONE_PASS = (3, 24, 56, 64)
WIDTHS = (*IN_ONE_PASS, 260, 520)
ROWS = 301
LARGE, SMALL = (40_000, 64), (20_000, 64)
IDS = np.arange(60).reshape(6, 10)


def training_step(values):
    group = dispatch.TableGroup([dispatch.Table.from_array(values)])
    gradient = np.linspace(-1, 1, 6 * values.shape[1], dtype=np.float32).reshape(6, -1)
    optimizer = dispatch.optim.Adagrad(lr=0.1)
    return Arguments(group, IDS.ravel(), np.arange(0, 61, 10), gradient, optimizer)


CALLS = {
    "embedding_bag": lambda values: Arguments(values, IDS),
    "table_batched_embedding_bag": lambda values: Arguments(*training_step(values).args[:3]),
    "table_batched_update": training_step,
    "per_sample_weights_backward": lambda values: Arguments(values, IDS, None, values[:6]),
    "top_k": lambda values: Arguments(values, values[:1], 5),
    "quantize_rowwise": lambda values: Arguments(values, 8),
}


def values_of(shape):
    return np.random.default_rng(0).standard_normal(shape, np.float32)


@pytest.fixture
def configs_of(cpu_backend):
    if not importlib.import_module(f"dispatch_{cpu_backend}.manifest").PREFETCHES_TO_L2:
        pytest.skip(f"{cpu_backend} always prefetches to the first level")
    kernels = importlib.import_module(f"dispatch_{cpu_backend}.kernels")

    def offered(op, arguments, features=()):
        (kernel,) = (k for k in kernels.all_kernels(features) if k.op == op)
        return kernel.configs(registry.find_op(op, ()).examine(arguments)[0], 1)

    return offered


@pytest.fixture
def at_level(run, paths_taken):
    """Runs an op, and checks that it prefetched to the second level just if it was told to."""

    def check(op, arguments, to_l2, tiled=0, **config):
        paths_taken()
        result = run(op, arguments, **config, to_l2=to_l2)
        paths = paths_taken()
        assert paths.second_level_lookups == (tiled if to_l2 else 0)
        # Look-ups ask `with_cache` only for the rows that their tiles do not fetch.
        if not (to_l2 and op.endswith("embedding_bag")):
            assert paths.other_second_level == to_l2
        return result

    return check


@pytest.fixture
def at_both_levels(at_level, configs_of):
    def check(op, arguments, **changes):
        config = {**configs_of(op, arguments)[0], **changes}
        first, second = (at_level(op, arguments, flag, **config) for flag in (False, True))
        np.testing.assert_equal(second, first)

    return check


@pytest.mark.parametrize("op", CALLS)
def test_the_probe_picks_a_large_table_s_level_and_the_tuner_gets_the_other(configs_of, op):
    large, small = (CALLS[op](np.zeros(shape, np.float32)) for shape in (LARGE, SMALL))
    for features, to_l2 in (((), False), (("fast-l2-prefetch",), True)):
        default, *others = configs_of(op, large, features)
        assert default["to_l2"] is to_l2
        assert {**default, "to_l2": not to_l2} in others
        assert not any("to_l2" in config for config in configs_of(op, small, features))


@pytest.mark.parametrize("dim", WIDTHS)
@pytest.mark.parametrize("dtype", TYPES)
def test_look_ups(at_both_levels, dtype, dim):
    table = dispatch.Table.from_array(values_of((ROWS, dim)), dtype)
    ids = arrangements.before_a_guard_page(np.random.default_rng(1).integers(0, ROWS, 60))
    offsets = np.arange(0, 61, 10)
    # Maxima, and rows that take several passes, keep to the first level.
    tiled = 60 if dim in IN_ONE_PASS else 0
    for options in ({}, {"mode": "mean"}, {"mode": "max"}, {"per_sample_weights": values_of(60)}):
        for indices, subnormals in itertools.product((ids, ids.astype(np.int32)), (False, True)):
            at_both_levels(
                "embedding_bag",
                Arguments(table, indices, offsets[:-1], **options),
                tiled=0 if options.get("mode") == "max" else tiled,
                prefetch=8,
                subnormals=subnormals,
            )
    arguments = Arguments(dispatch.TableGroup([table, table]), ids, offsets)
    at_both_levels("table_batched_embedding_bag", arguments, tiled=tiled, prefetch=8)


@pytest.mark.parametrize("queries", [1, 3, 40])
@pytest.mark.parametrize("dim", WIDTHS)
@pytest.mark.parametrize("dtype", TYPES[:3])
def test_search(at_both_levels, dtype, dim, queries):
    values = values_of((ROWS, dim))
    table = dispatch.Table.from_array(values, dtype)
    for allowed in (None, np.arange(ROWS) % 3 > 0):
        at_both_levels("top_k", Arguments(table, values[-queries:], 7, allowed=allowed))


@pytest.mark.parametrize("dim", WIDTHS)
def test_training_and_quantizing(at_level, at_both_levels, dim):
    values = values_of((ROWS, dim))
    for op in ("per_sample_weights_backward", "quantize_rowwise"):
        at_both_levels(op, CALLS[op](values))
    trained = []
    for to_l2 in (False, True):
        arguments = training_step(values.copy())
        at_level("table_batched_update", arguments, to_l2)
        trained.append(arguments.args[0].tables[0].to_array())
    assert not np.array_equal(trained[0], values)
    np.testing.assert_array_equal(*trained)
