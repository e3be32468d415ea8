"""Every op as a typed function. `ops.embedding_bag(...)` is `call("embedding_bag", ...)`."""

from collections.abc import Callable
from typing import Any

from ..runtime.calls import plugin_op_function
from ._dequantize_rowwise import dequantize_rowwise as dequantize_rowwise
from ._embedding_bag import embedding_bag as embedding_bag
from ._gemm import gemm as gemm
from ._gemm_int8 import gemm_int8 as gemm_int8
from ._lengths_to_offsets import lengths_to_offsets as lengths_to_offsets
from ._quantize_rowwise import quantize_rowwise as quantize_rowwise


def __getattr__(name: str) -> Callable[..., Any]:
    return plugin_op_function(name)
