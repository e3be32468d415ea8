"""Tables keyed by id. Ids become rows in front of the ops, whose kernels see ordinary tables."""

from ..runtime.fronts import FRONTS
from ..tables.group import TableGroup
from . import look_ups, search, updates
from .group import KeyedGroup
from .table import KeyedTable

__all__ = ["KeyedTable"]

TableGroup.keyed_class = KeyedGroup
FRONTS.update(
    embedding_bag=look_ups.on_one_table,
    embedding_bag_backward=look_ups.embedding_bag_backward,
    per_sample_weights_backward=look_ups.per_sample_weights_backward,
    table_batched_embedding_bag=look_ups.on_a_group,
    table_batched_update=updates.table_batched_update,
    top_k=search.top_k,
)
