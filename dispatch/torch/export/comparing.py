"""Running a program beside its model."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from ...arrays.reading import as_array
from ..dense_layers import Linear
from .arguments import Arguments, mapped_result, result_leaves

# Of a value's size plus the usual size of its neighbours. It allows for sums that cancel.
TOLERANCE, TOLERANCE_IF_ROUNDED, SMALLEST_DIFFERENCE = 5e-4, 6e-2, 1e-6
# Rounding can swap two nearly equal scores, and so change this share of what follows a ranking.
SWAPPED_SHARE = 0.05


class _StableRanking(torch.overrides.TorchFunctionMode):
    """PyTorch leaves the order of equal values open. This picks the one that programs have.

    Any mode also turns off a transformer's fast path, which `torch.export` never takes.
    """

    def __torch_function__(self, function: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs, name = kwargs or {}, getattr(function, "__name__", "")
        if name in ("sort", "argsort") and "stable" not in kwargs:
            named = dict(zip(("input", "dim", "descending"), args, strict=False))
            return getattr(torch, name)(**named, **kwargs, stable=True)
        if name == "topk":
            given = dict(zip(("input", "k", "dim", "largest"), args, strict=False)) | kwargs
            dim, largest = given.get("dim", -1), given.get("largest", True)
            ranked = torch.sort(given["input"], dim=dim, descending=largest, stable=True)
            return torch.return_types.topk([part.narrow(dim, 0, given["k"]) for part in ranked])
        return function(*args, **kwargs)


class Comparer:
    def __init__(
        self, model: nn.Module, arguments: Arguments, has_halves: bool, ranks: bool
    ) -> None:
        self._model, self._arguments = model, arguments
        rounds = any(isinstance(m, Linear) and m.dense != "float32" for m in model.modules())
        self._tolerance = TOLERANCE_IF_ROUNDED if has_halves or rounds else TOLERANCE
        self._allowed_share = SWAPPED_SHARE * ranks
        self._usual_sizes: dict[int, float] = {}

    def of_model(self, values: Sequence[Any]) -> Any:
        """The result as arrays, or the exception."""

        def run(*args: Any, **kwargs: Any) -> Any:
            with torch.no_grad(), _StableRanking():
                return mapped_result(self._model(*args, **kwargs), _on_host)

        return self._outcome(
            run, [x.clone() if isinstance(x, Tensor) else x.for_model() for x in values]
        )

    def of_program(self, program: Callable[..., Any], values: Sequence[Any]) -> Any:
        given = [x.cpu() if isinstance(x, Tensor) else x.for_model().to("cpu") for x in values]
        return self._outcome(program, given)

    def difference(self, expected: Any, found: Any) -> str | None:
        """None if they agree, which two errors do."""
        if isinstance(expected, Exception) or isinstance(found, Exception):
            if not isinstance(expected, Exception):
                return f"only the program fails, with {found!r}"
            return None if isinstance(found, Exception) else f"only the model fails: {expected}"
        outlines = [mapped_result(result, _outline) for result in (expected, found)]
        if outlines[0] != outlines[1]:
            return f"the model gives {outlines[0]} and the program {outlines[1]}"
        pairs = zip(result_leaves(expected), result_leaves(found), strict=True)
        for position, (wanted, given) in enumerate(pairs):
            if isinstance(wanted, np.ndarray):
                wrong = ~self._are_close(position, wanted, given)
                if wrong.sum() > self._allowed_share * wrong.size:
                    return (
                        f"{wrong.sum()} of the {wrong.size} values of result {position} differ,"
                        f" such as {given[wrong][0]} where the model has {wanted[wrong][0]}"
                    )
        return None

    def _are_close(self, position: int, wanted: Any, given: Any) -> Any:
        if wanted.dtype.kind in "biu":
            return np.asarray(wanted == given)
        wanted, given = wanted.astype(np.float64), given.astype(np.float64)
        sizes = np.abs(wanted[np.isfinite(wanted) & (wanted != 0)])
        usual = float(np.median(sizes)) if sizes.size else 0.0
        usual = max(usual, self._usual_sizes.setdefault(position, usual))
        margin = self._tolerance * usual + SMALLEST_DIFFERENCE
        return np.asarray(np.isclose(given, wanted, self._tolerance, margin, equal_nan=True))

    def _outcome(self, function: Callable[..., Any], values: Sequence[Any]) -> Any:
        try:
            return self._arguments.call(function, values)
        except Exception as error:  # A made-up batch can fail in any way that the model can.
            return error


def relative_error(exact: Any, rounded: Any) -> float:
    """The largest change to a float result, as a share of its largest value."""
    errors = [0.0]
    for wanted, given in zip(result_leaves(exact), result_leaves(rounded), strict=True):
        if (
            isinstance(wanted, np.ndarray)
            and wanted.dtype.kind in "fV"
            and wanted.shape == given.shape
        ):
            finite = np.isfinite(wanted)
            wanted, given = wanted[finite].astype(np.float64), given[finite].astype(np.float64)
            if wanted.any():
                errors.append(np.abs(given - wanted).max() / np.abs(wanted).max())
    return float(np.max(errors))


def _on_host(leaf: Any) -> Any:
    return as_array(leaf.detach().cpu().clone(), "a result") if isinstance(leaf, Tensor) else leaf


def _outline(leaf: Any) -> Any:
    return f"{leaf.dtype}{list(leaf.shape)}" if isinstance(leaf, np.ndarray) else leaf
