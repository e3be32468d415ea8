"""How a program holds its tables, layers and other constants."""

from __future__ import annotations

import copy
import hashlib
import logging
from collections.abc import Callable
from typing import Any

import numpy as np
from torch import nn

from ...arrays.convert import FLOAT_NAMES
from ...tables.dense import layer_weight
from ...tables.formats import row_bytes
from ...tables.storage import own_copy
from ...tables.table import Table, as_table
from ..conversion import checked_types
from ..dense_layers import Linear
from .graph import Node

LOG = logging.getLogger("dispatch")
# Attributes of TorchRec's collections, and of ours.
COLLECTION_MARKS = ("embedding_bag_configs", "holders_name")


class Storage:
    """Each constant is made once, for all of a program's routines, and is the program's own."""

    def __init__(
        self,
        model: nn.Module,
        dtype: Any,
        dense: str | None,
        method: str | None,
        select: Callable[[str, nn.Module], bool] | None,
    ) -> None:
        self.dtype, self.dense = checked_types(model, dtype, dense, method, select)
        self._method, self._select = method, select
        self._modules = dict(model.named_modules(remove_duplicate=False))
        self._copies_tables = True
        self._made: dict[Any, Any] = {}

    @property
    def is_exact(self) -> bool:
        return self.dtype is None and self.dense in (None, "float32")

    def exact(self) -> Storage:
        """For a program that is only compared with the model, and so may share its tables."""
        storage = copy.copy(self)
        storage.dtype, storage.dense, storage._copies_tables, storage._made = None, None, False, {}
        return storage

    def array(self, node: Node) -> Any:
        return self._once(("array", _digest(node.value)), lambda: own_copy(node.value))

    def layer(self, node: Node) -> Any:
        module = self._modules.get(node.module)
        converted = module.dense if isinstance(module, Linear) else None
        dense = self.dense if self.dense and self._is_selected(node) else converted
        if node.is_looked_up or (node.table is not None and dense is None):
            return self.table(node, is_layer=True)
        key = dense or "float32", _digest(node.value)
        return self._once(key, lambda: layer_weight(node.value, key[0]))

    def table(self, node: Node, is_layer: bool) -> Table:
        source = as_table(node.value, "a table") if node.table is None else node.table
        # A matrix that is only searched is a table too, unless it is a layer's.
        is_dense = is_layer or isinstance(self._modules.get(node.module), nn.Linear)
        is_table = node.is_looked_up or not is_dense
        dtype = self.dtype if self.dtype and is_table and self._is_selected(node) else source.dtype
        if is_layer and dtype in ("int4", "int2"):
            dtype = "int8"
        is_smaller = row_bytes(dtype, source.dim) < row_bytes(source.dtype, source.dim)
        if source.dtype not in FLOAT_NAMES[:3] or not (is_smaller or dtype in FLOAT_NAMES):
            dtype = source.dtype

        def make() -> Table:
            if dtype == source.dtype:
                return source.map_arrays(own_copy) if self._copies_tables else source
            if dtype != self.dtype:
                LOG.warning("the table of %s is also a layer, so it gets 8 bits", node.module)
            return Table.from_array(node.value, dtype, method=self._method)

        # The source is kept, so that no other can get its address.
        key = source.data.ctypes.data, source.data.shape, source.data.strides, dtype
        table: Table = self._once(key, lambda: (make(), source))[0]
        return table

    def _is_selected(self, node: Node) -> bool:
        if self._select is None:
            return True
        # As in `convert`, a collection is chosen with all its tables.
        name = ".".join(node.module.split(".")[:-2])
        if not any(hasattr(self._modules.get(name), mark) for mark in COLLECTION_MARKS):
            name = node.module
        while name not in self._modules:  # It is in a plain list or dict.
            name = name.rpartition(".")[0]
        return bool(self._select(name, self._modules[name]))

    def _once(self, key: Any, make: Callable[[], Any]) -> Any:
        if key not in self._made:
            self._made[key] = make()
        return self._made[key]


def _digest(array: Any) -> Any:
    content = np.ascontiguousarray(array).reshape(-1).view(np.uint8)
    return array.dtype, array.shape, hashlib.sha256(content.data).digest()
