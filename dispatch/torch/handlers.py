"""The table of handlers: which modules `convert` knows, and how it changes each kind."""

from __future__ import annotations

import sys
from typing import Any

import torch
from torch import nn

from .changes import Change, Handler, Stays, own_code
from .modules import Embedding, EmbeddingBag, TableModule
from .table_batched import GroupModule

KINDS = {kind.original: kind for kind in (EmbeddingBag, Embedding)}


def handler_for(module: nn.Module) -> Handler | None:
    handlers = HANDLERS
    if "torchrec" in sys.modules:  # Or the model has none of its modules.
        from . import torchrec_handlers

        handlers = [*HANDLERS, *torchrec_handlers.HANDLERS]
    return next((handler for handler in handlers if handler.matches(module)), None)


def _is_scripted(module: nn.Module) -> bool:
    names = [kind.__name__ for kind in KINDS]
    return isinstance(module, torch.jit.ScriptModule) and module.original_name in names


def _scripted(module: nn.Module) -> Change:
    raise Stays("it is TorchScript")


def _group(module: GroupModule) -> Change:
    return Change(module.holders(), lambda: None, module.layout, module.tensors())


def _single(module: Any) -> Change:
    if isinstance(module, TableModule):
        return Change([module], lambda: None)
    if why := own_code(module, *KINDS):
        return Change([module], None, why=why)
    return Change([module], lambda: setattr(module, "__class__", KINDS[type(module)]))


# The first that matches a module handles it.
HANDLERS = [
    Handler(_is_scripted, _scripted),
    Handler(lambda module: isinstance(module, GroupModule), _group, has_plain_children=False),
    Handler(lambda module: isinstance(module, (*KINDS, TableModule)), _single),
]
