"""Each op's random calls give the same on keyed tables whose ids are the tables' row numbers."""

import copy

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import dispatch
from dispatch import KeyedTable, Table, TableGroup
from dispatch.workloads.samples import STORAGES
from support import random_calls
from support.draws import Draws
from support.examples import examples


class Twins(Draws):
    """Some of each table's rows are zeros, and its keyed twin lacks those and has free rows."""

    def __init__(self, draw):
        super().__init__(draw, one_variant=False)
        self.keyed = {}

    def variant(self, *choices):
        return self.pick(*(choice for choice in choices if not _is_wrap(choice)))

    def width(self):
        return self.size(40, 1)

    def table(self, storages=STORAGES):
        drawn = super().table(storages)
        values, is_known = drawn.to_array(), self.rng.random(len(drawn)) < 0.7
        table = Table.from_array(np.where(is_known[:, None], values, 0), drawn.dtype, drawn.layout)
        keyed = KeyedTable(drawn.dim, len(drawn), drawn.dtype, layout=drawn.layout, std=0)
        keyed.set_rows(range(len(drawn)), values)
        keyed.remove(np.flatnonzero(~is_known))
        self.keyed[id(table)] = self.keyed[id(table.data)] = keyed
        return table

    def call(self, op):
        """The table or group, its twin, and the other arguments."""
        arguments = getattr(random_calls, op)(self)
        (plain, *args), options = arguments.args, arguments.kwargs
        if options.get("padding_idx") is not None:
            options["padding_idx"] %= len(plain)
        if not isinstance(plain, TableGroup):
            return plain, self.keyed[id(plain)], args, options
        remappings = plain.index_remapping
        tables = [
            self.keyed[id(table)] if remapping is None else copy.copy(table)
            for table, remapping in zip(plain.tables, remappings, strict=True)
        ]
        twin = TableGroup(tables, plain.feature_table_map, remappings, plain.feature_names)
        return plain, twin, args, options


def _is_wrap(choice):
    return isinstance(choice, str) and choice == "wrap"


def random_calls_of(count):
    return lambda test: examples(count)(given(data=st.data())(test))


@pytest.mark.parametrize(
    "op", ["embedding_bag", "table_batched_embedding_bag", "per_sample_weights_backward"]
)
@random_calls_of(15)
def test_look_ups(op, data):
    plain, keyed, args, options = Twins(data.draw).call(op)
    found, wanted = (dispatch.call(op, table, *args, **options) for table in (keyed, plain))
    assert_array_equal(found, wanted, strict=True)


@random_calls_of(15)
def test_gradients(data):
    plain, keyed, args, options = Twins(data.draw).call("embedding_bag_backward")
    rows, sums = dispatch.ops.embedding_bag_backward(plain, *args, **options)
    ids, found = dispatch.ops.embedding_bag_backward(keyed, *args, **options)
    is_known = np.isin(rows, keyed.ids())
    assert_array_equal(ids, rows[is_known])
    assert_array_equal(found, sums[is_known])


@random_calls_of(20)
def test_search(data):
    plain, keyed, args, options = Twins(data.draw).call("top_k")
    allowed, is_known = options.pop("allowed"), np.isin(range(len(plain)), keyed.ids())
    own = None if allowed is None else allowed[keyed.ids()]
    found = dispatch.ops.top_k(keyed, *args, allowed=own, **options)
    allowed = is_known if allowed is None else allowed & is_known
    assert_array_equal(found, dispatch.ops.top_k(plain, *args, allowed=allowed, **options))


@random_calls_of(20)
def test_updates(data):
    plain, keyed, (*args, optimizer), options = Twins(data.draw).call("table_batched_update")
    for group in (plain, keyed):
        own = copy.deepcopy(optimizer)
        for _ in range(2):
            dispatch.ops.table_batched_update(group, *args, own, **options)
    for table, twin in zip(plain.tables, keyed.tables, strict=True):
        wanted = table.to_array()
        # The noise of stochastic rounding depends on a row's place.
        margin = {"float32": 0, "float16": 2**-8, "bfloat16": 2**-5}[table.dtype]
        assert_allclose(twin[np.arange(len(table))], wanted, 0, margin * max(4, abs(wanted).max()))
