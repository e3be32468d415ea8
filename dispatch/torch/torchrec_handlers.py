"""How `convert` changes TorchRec's modules. Importing this imports TorchRec."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator
from typing import Any

import torch
from torch import nn
from torchrec.distributed.types import ShardedModule
from torchrec.modules.embedding_configs import pooling_type_to_str

from ..arrays.tensors import host_view, packed_bytes
from ..tables.storage import own_copy
from .changes import Change, Handler, Stays, own_code
from .layouts import Layout, Rows
from .modules import EmbeddingBag
from .torchrec_modules import EmbeddingBagCollection, PackedRows, QuantizedCollection

ROW_TYPES = {"INT8": "int8", "INT4": "int4", "INT2": "int2", "FP16": "float16", "FP32": "float32"}
# Those of an inner bag that a table-batched call has, and their only values there.
BAG_OPTIONS = {
    "padding_idx": None,
    "max_norm": None,
    "scale_grad_by_freq": False,
    "include_last_offset": True,
}


def _floats(module: Any) -> Change:
    configs = _configs(module, EmbeddingBagCollection.original)
    bags = [module.embedding_bags[config.name] for config in configs]
    for config, bag in zip(configs, bags, strict=True):
        _check_bag(config.name, bag)
    rows = [Rows(has_sparse_gradient=bag.sparse) for bag in bags]
    attributes = _described(configs, configs, rows, [bag.mode for bag in bags], torch.float32)

    def apply() -> None:
        for bag in bags:
            bag.__class__ = EmbeddingBag
        vars(module).update(attributes)
        module.__class__ = EmbeddingBagCollection

    return Change(bags, apply, attributes["layout"])


def _check_bag(name: str, bag: Any) -> None:
    if why := own_code(bag, nn.EmbeddingBag, EmbeddingBag):
        raise Stays(why)
    has_hooks = bag._forward_hooks or bag._forward_pre_hooks or bag._backward_hooks
    if has_hooks or bag._modules or list(bag._parameters) != ["weight"]:
        raise Stays(f"its table {name} has hooks or parts of its own")
    for option, plain in BAG_OPTIONS.items():
        if getattr(bag, option) != plain:
            raise Stays(f"its table {name} has {option}={getattr(bag, option)}")


def _quantized(module: Any) -> Change:
    configs = _configs(module, QuantizedCollection.original)
    rows, dtype = list(_quantized_rows(module, configs)), module.output_dtype()
    if not dtype.is_floating_point:
        raise Stays(f"its results are {dtype}")
    # It orders its features by their pooling first.
    ordered = itertools.chain(*module._key_to_tables.values())
    modes = [pooling_type_to_str(config.pooling) for config in configs]
    attributes = _described(configs, ordered, rows, modes, dtype)
    holders = {config.name: module.embedding_bags[config.name] for config in configs}
    tables = [packed_bytes(holder.weight) for holder in holders.values()]
    # They are slices of one storage, which an export cannot save on a GPU.
    if not module.register_tbes:
        tables = [
            torch.from_numpy(own_copy(host_view(t))) if t.is_cpu else t.clone() for t in tables
        ]

    def apply() -> None:
        for holder, table, own in zip(holders.values(), tables, rows, strict=True):
            is_plain = packed_bytes(holder.weight) is holder.weight
            holder.rows, holder.wrapper = own, None if is_plain else type(holder.weight)
            holder.__class__, holder.weight = PackedRows, table
        module.embedding_bags._modules = holders
        del module._emb_modules, module._table_name_to_quantized_weights, module._kjt_to_jt_dict
        vars(module).update(attributes)
        module.__class__ = QuantizedCollection

    return Change(list(holders.values()), apply, attributes["layout"], tables)


def _quantized_rows(module: Any, configs: list[Any]) -> Iterator[Rows]:
    if any(is_virtual for _, is_virtual in module._key_to_tables):
        raise Stays("it has virtual tables")
    if any(tables.index_remappings_array.numel() for tables in module._emb_modules):
        raise Stays("it remaps its indices")
    for config in configs:
        if hasattr(module.embedding_bags[config.name], "weight_qscale"):
            raise Stays("its state_dict has the scales apart from the codes")
        if (stored := config.data_type.name) not in ROW_TYPES:
            raise Stays(f"its table {config.name} is {stored}")
        yield Rows(ROW_TYPES[stored], "tbe", config.embedding_dim)


def _configs(module: Any, kind: type) -> list[Any]:
    if why := own_code(module, kind):
        raise Stays(why)
    if not (configs := list(module.embedding_bag_configs())):
        raise Stays("it has no tables")
    return configs


def _described(
    configs: list[Any], ordered: Iterable[Any], rows: list[Rows], modes: list[str], dtype: Any
) -> dict[str, Any]:
    """The attributes of a `Collection` whose features are those of the `ordered` configs."""
    positions = {config.name: position for position, config in enumerate(configs)}
    features = [(name, positions[c.name]) for c in ordered for name in c.feature_names]
    names, tables = zip(*features, strict=True)
    return {
        "feature_names": list(names),
        "feature_count": len(names),
        "dims": [configs[table].embedding_dim for table in tables],
        "layout": Layout(tuple(rows), tables, tuple(modes[table] for table in tables)).text(),
        "result_type": dtype,
    }


def _sharded(module: Any) -> Change:
    raise Stays(
        "TorchRec has sharded it, and FBGEMM's modules hold its tables; to run those on our"
        " kernels, call dispatch.torch.fbgemm.install() before importing torchrec"
    )


HANDLERS = [
    Handler(lambda module: isinstance(module, EmbeddingBagCollection.original), _floats),
    Handler(lambda module: isinstance(module, QuantizedCollection.original), _quantized),
    Handler(lambda module: isinstance(module, ShardedModule), _sharded, has_plain_children=False),
]
