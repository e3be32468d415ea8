"""Ops that TorchRec names and we lack. They exist, so that code which mentions them compiles."""

from __future__ import annotations

from functools import partial
from typing import Any, NoReturn

from .defining import composite

_HASHING = "zero-collision hashing; TorchRec's MCHManagedCollisionModule works"
REFUSED = {
    "new_unified_tensor(Tensor self, int[] sizes, bool is_host_mapped) -> Tensor": "unified memory",
    "create_zch_buffer(int size, bool support_evict=False, Device? device=None,"
    " bool long_type=False) -> (Tensor, Tensor)": _HASHING,
}


def _refuse(name: str, feature: str, *_: Any) -> NoReturn:
    raise NotImplementedError(f"dispatch has no torch.ops.fbgemm.{name}, which is for {feature}")


for _schema, _feature in REFUSED.items():
    composite(_schema)(partial(_refuse, _schema.partition("(")[0], _feature))
