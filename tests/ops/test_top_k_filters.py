"""`exclude` and `candidates`."""

import numpy as np
import pytest

from dispatch.arrays.jagged import Jagged
from dispatch.ops import top_k
from dispatch.testing.compare import compare_bits
from dispatch.workloads.samples import random_table
from support import W, bag_forms, optional_module

THREE = np.ones((3, 2), np.float32)
ROWS, OFFSETS = np.array([3, 1, 3, 2]), [0, 3, 3, 4]
FOUND = {"exclude": [[2, 0], [3, 2], [3, 1]], "candidates": [[3, 1], [-1, -1], [2, -1]]}
either = pytest.mark.parametrize("name", FOUND)


@either
@pytest.mark.parametrize("form", bag_forms.COLUMNS)
def test_bags_come_in_any_form(backend, name, form):
    bags = bag_forms.column(form, ROWS, OFFSETS)
    assert top_k(W, THREE, 2, **{name: bags})[1].tolist() == FOUND[name]


@either
def test_a_sparse_matrix_of_ratings_names_its_stored_entries(backend, name):
    ratings = [[0, 4.5, 0, 1], [0, 0, 0, 0], [0, 0, 3, 0]]
    bags = optional_module("scipy.sparse").csr_array(np.array(ratings))
    assert top_k(W, THREE, 2, **{name: bags})[1].tolist() == FOUND[name]


@pytest.mark.parametrize("bag", [[3, 1], {1, 3}, range(1, 4, 2), np.uint8([1, 3]), [[3, 1]]])
def test_one_query_takes_plain_rows(backend, bag):
    assert top_k(W, THREE[0], 2, exclude=bag)[1].tolist() == [2, 0]
    assert top_k(W, THREE[0], 3, candidates=bag)[1].tolist() == [3, 1, -1]


def test_an_empty_bag_is_not_none(backend):
    assert top_k(W, THREE[0], 1, exclude=[])[1].tolist() == [3]
    assert top_k(W, THREE[0], 1, candidates=[])[1].tolist() == [-1]


@either
@pytest.mark.parametrize(
    ("bags", "error", "match"),
    [
        (np.uint64([[0], [1], [2**64 - 1]]), IndexError, r"18446744073709551615 .*\(bag 2\)"),
        ([[0], [1], [-1]], IndexError, "empty place"),
        ([[0], [1], [1.5]], TypeError, "integers"),
        ([[0], [1], [2, None]], ValueError, "null"),
        (np.zeros((3, 1, 1), int), ValueError, r"shape \(3, 1, 1\)"),
        (2, ValueError, "a bag for each"),
        (Jagged(ROWS, np.array([0, 3, 2, 4])), ValueError, "must rise"),
        (Jagged(ROWS, np.array([0, 9, 9, 9])), ValueError, "must rise"),
    ],
)
def test_bad_bags_are_named(backend, name, bags, error, match):
    with pytest.raises(error, match=f"{name}.*{match}"):
        top_k(W, THREE, 1, **{name: bags})


@pytest.mark.parametrize("metric", ["dot", "cosine", "l2"])
@pytest.mark.parametrize(("dtype", "count"), [("int2", 2), ("int4", 20), ("float16", 20)])
def test_bags_give_what_a_mask_for_each_query_does(backend, rng, dtype, count, metric):
    table, queries = random_table(rng, 3000, 50, dtype), rng.standard_normal((count, 50))
    allowed, best = rng.random(3000) < 0.9, top_k(table, queries, 200, metric=metric)[1]
    exclude = [rows[: rng.integers(200)] for rows in best]
    shortlists = [rng.integers(0, 3000, rng.integers(2000)) for _ in best]
    for candidates in (None, shortlists):
        found = top_k(
            table,
            queries,
            9,
            metric=metric,
            allowed=allowed,
            exclude=exclude,
            candidates=candidates,
        )
        for at, query in enumerate(queries):
            mask = allowed & ~np.isin(np.arange(3000), exclude[at])
            mask &= candidates is None or np.isin(np.arange(3000), candidates[at])
            wanted = top_k(table, query, 9, metric=metric, allowed=mask, backend="numpy")
            compare_bits((found[0][at], found[1][at]), wanted)
