"""A stored table in a `state_dict`: its data under the weight's key, and its format beside that."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor, nn

from ..arrays.tensors import host_view, packed_bytes
from ..tables.formats import ROW_FORMATS, row_format
from ..tables.layout_evidence import ends_with_zeros, likeliest_format, share_of_codes
from ..tables.rows import RowFormat
from .calls import refuse_script, type_name
from .layouts import Rows
from .stored_weight import StoredWeight, wrapped

SUFFIX, FORMAT_BYTES = "_format", 32
TORCHREC_ALIGNMENT = 16
TORCHREC_TYPES = {"UInt4Tensor": "int4", "UInt2Tensor": "int2"}


def save_stored(module: nn.Module, state: dict[str, Any], prefix: str, *_: Any) -> None:
    """Put plain tensors in the place of a module's stored weights. Pickles name this hook."""
    for name, weight in stored_weights(module):
        if prefix + name not in state or state[prefix + name] is weight:  # As under `keep_vars`.
            continue
        data, (dtype, layout, dim) = weight.stored.detach(), weight.rows[:3]
        if dtype:
            text = f"{dtype} {layout} {dim}".ljust(FORMAT_BYTES).encode()
            state[prefix + name + SUFFIX] = torch.tensor([*text], dtype=torch.uint8, device="cpu")
            # A reader that overlooks the format must not find the shape that it expects.
            if data.shape[1] == dim or data.shape[1] % TORCHREC_ALIGNMENT == 0:
                data = data[:, None]
        state[prefix + name] = data


def load_stored(module: nn.Module, state: dict[str, Any], prefix: str, *others: Any) -> None:
    """Make what a checkpoint has for a module's tables fit them. Pickles name this hook."""
    errors = others[-1]
    for name, own in own_tensors(module):
        if type(own) is not StoredWeight and name != "weight":
            continue
        key = prefix + name
        mark = state.pop(key + SUFFIX, None)
        if isinstance(state.get(key), Tensor):
            try:
                state[key] = _fitted(state[key], mark, own)
            except (TypeError, ValueError) as error:
                errors.append(f"cannot load {key}: {error}")
                state[key] = own


def stored_weights(module: nn.Module) -> Iterator[tuple[str, StoredWeight]]:
    return ((name, t) for name, t in own_tensors(module) if type(t) is StoredWeight)


def add_hooks(module: nn.Module) -> None:
    """For a module of someone else's class that holds a stored weight, such as a tied layer."""
    if not hasattr(module, "dispatch_hooks"):
        module.dispatch_hooks = (
            module.register_state_dict_post_hook(save_stored),
            module.register_load_state_dict_pre_hook(load_stored),
        )
        module.__prepare_scriptable__ = refuse_script
    for name, _ in stored_weights(module):
        setattr(module, name + SUFFIX, None)  # Distributed checkpoints look each key up.


def remove_hooks(module: nn.Module) -> None:
    for name, _ in stored_weights(module):
        vars(module).pop(name + SUFFIX, None)
    for handle in vars(module).pop("dispatch_hooks", ()):
        handle.remove()
        vars(module).pop("__prepare_scriptable__", None)


def recognized(given: Tensor, mark: Tensor | None, dim: int, own: Rows, dtype: Any) -> Tensor:
    """A checkpoint's entry for a table of `dim` columns, as a tensor with its values."""
    data = packed_bytes(given)
    if data.is_floating_point() or data.dtype not in (torch.uint8, torch.int8):
        return given
    if mark is not None:
        (row, dim), data = _marked_format(mark, data), data.flatten(min(1, data.dim() - 1))
    if data.dim() != 2:
        raise ValueError(f"it is no matrix, or the checkpoint lacks its {SUFFIX} entry")
    if mark is None:
        row = _unmarked_format(data, TORCHREC_TYPES.get(type(given).__name__), dim, own)
    row.check(dim, "the checkpoint's table", data)
    return wrapped(data, Rows(row.dtype, row.layout, dim), dtype)


def _fitted(given: Tensor, mark: Tensor | None, own: Any) -> Tensor:
    """`load_state_dict` copies the result, or with `assign` makes it the weight."""
    if not own.is_floating_point():  # Codes whose scales lie apart.
        if given.is_floating_point() or mark is not None:
            raise ValueError(f"it is stored in another way than the model's {own.dtype} codes")
        return given
    if own.dim() != 2:
        return given
    is_stored = type(own) is StoredWeight
    values = recognized(given, mark, own.shape[1], own.rows if is_stored else Rows(), own.dtype)
    if not is_stored:
        return values.clone() if type(values) is StoredWeight else values
    return stored_like(own, values) if values.shape == own.shape else values


def stored_like(own: StoredWeight, values: Tensor) -> Tensor:
    """Codes are kept wherever they can be, since quantizing them again might change them."""
    if type(values) is not StoredWeight:
        if values.dtype is own.stored.dtype:
            return wrapped(values, own.rows, own.dtype)
        return own.storing(values.to(own.dtype))
    if (values.rows, values.stored_type) == (own.rows, own.stored_type):
        return values
    theirs, ours = (row_format(each.stored_type, each.rows.layout) for each in (values, own))
    if ours.is_packed and (theirs.element, theirs.params) == (ours.element, ours.params):
        parts: Any = theirs.separated(own.shape[1], host_view(values.stored.cpu()))
        (data,) = ours.joined(*parts)
        return wrapped(torch.from_numpy(data).to(own.device), own.rows, own.dtype)
    return own.storing(values)


def _marked_format(mark: Tensor, data: Tensor) -> tuple[RowFormat, int]:
    is_text = mark.dtype is torch.uint8 and mark.dim() == 1 and len(mark) <= FORMAT_BYTES
    words = bytes(mark.tolist()).decode(errors="replace").split() if is_text else []
    if len(words) == 3 and words[2].isdecimal():
        row = row_format(*words[:2])
        if row.stored == type_name(data.dtype) and row.layout != "split":
            return row, int(words[2])
    raise ValueError(f"its {SUFFIX} entry is damaged")


def _unmarked_format(data: Tensor, dtype: str | None, dim: int, own: Rows) -> RowFormat:
    """That of rows from release 0.1 or TorchRec, whose class may give the `dtype`."""
    if data.dtype is torch.int8:
        return row_format("int8", "plain")
    if dtype is not None:
        return row_format(dtype, "tbe")
    host, width = host_view(data.cpu()), data.shape[1]
    rows = [row for row in ROW_FORMATS.values() if row.is_packed and width in _widths(row, dim)]
    if not rows:
        raise ValueError(f"no table of {dim} columns has rows of {width} bytes")
    rows = [row for row in rows if row.bits == 8 or ends_with_zeros(host, row, dim)] or rows
    # Scales tell only their own place. Of the formats that share it, the codes tell the true one.
    rows.sort(key=lambda row: (share_of_codes(host, row, dim), row.dtype == own.dtype))
    rows = list({(row.layout, row.params): row for row in rows}.values())
    found = likeliest_format(host, rows, dim)
    if found is None and dim == 1 and own.layout == "fused":
        # A few such rows may fit both layouts, and `convert` has only ever written this one.
        found = next((row for row in rows if row.layout == "fused"), None)
    if found is None:
        names = " or ".join(f'"{row.name}"' for row in rows)
        raise ValueError(
            f"it may be {names}; decode it with Table.from_packed, and load the floats"
        )
    return found


def _widths(row: RowFormat, dim: int) -> tuple[int, int]:
    """Without and with TorchRec's padding."""
    width = row.width(dim)
    return width, width + -width % TORCHREC_ALIGNMENT * (row.layout == "tbe")


def own_tensors(module: nn.Module) -> Iterator[tuple[str, Tensor]]:
    named = itertools.chain(module._parameters.items(), module._buffers.items())
    return ((name, tensor) for name, tensor in named if tensor is not None)
