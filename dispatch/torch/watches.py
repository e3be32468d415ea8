"""Watching a rule's gradients arrive: are they scaled, and does anything take them?"""

from __future__ import annotations

import warnings
import weakref
from typing import Any

from torch import Tensor
from torch.utils.hooks import unserializable_hook

from .private import backward_pass, identity_of
from .row_gradient import has_rows, is_sparse_in_rows, rows_in, values_of
from .scaling import is_scaling

MOST_PASSES = 1000
PASSES_BEFORE_WARNING = 10
UPGRADE = (
    "Tables step when an optimizer steps, and not during backward: make"
    " `fused = dispatch.torch.fused_optimizer(model)`, and call `fused.step()` after `backward`."
    " If the loop means to leave gradients untaken, call `fused.zero_grad()` once"
)


class Watch:
    """The gradient hook of one table. `scaling` is None, "scaled" or "unscaled"."""

    optimizer_steps = 0  # Of all optimizers.

    def __init__(self, position: int) -> None:
        self.position, self.passes, self.steps_seen, self.last_pass = position, 0, 0, -1
        self.outer_pass = -1
        self.scaling: str | None = None
        self._hooked: tuple[int, bool] | None = None
        self._handles: list[Any] = []

    def follow(self, module: Any, weight: Tensor) -> None:
        """Called by each look-up, since the weight may have been replaced or unfrozen."""
        self._module = weakref.ref(module)
        # A reentrant checkpoint's look-up and pass are both part of the pass that is running now.
        self.outer_pass = backward_pass()
        if self._hooked != (hooked := (identity_of(weight), weight.requires_grad)):
            self.stop()
            self._hooked = hooked
            self._handles = [weight.register_hook(self._arrive)] if weight.requires_grad else []

    def stop(self) -> None:
        for handle in self._handles:
            handle.remove()
        self._hooked = None

    def taken(self) -> None:
        self.passes, self.scaling = 0, None

    @unserializable_hook  # A copy of the module makes its own.
    def _arrive(self, grad: Tensor) -> None:
        if (module := self._module()) is None:
            return
        weight = module.weights()[self.position]
        earlier = weight.grad
        # Only a compiled look-up needs this hook, so others do not pay for it.
        if len(self._handles) == 1 and self._stands_for_rows(grad):
            self._handles.append(weight.register_post_accumulate_grad_hook(self._hold_rows))
        if is_scaling():
            self.scaling = "scaled"
        elif earlier is None:
            self.scaling = None
        this_pass = self.outer_pass if self.outer_pass >= 0 else backward_pass()
        self.outer_pass = -1
        if this_pass != self.last_pass:
            if self.passes and not module.optimizer.is_trusted:
                self._check_taken(module.optimizer, earlier)
            self.passes += 1
            self.last_pass, self.steps_seen = this_pass, Watch.optimizer_steps

    def _hold_rows(self, weight: Tensor) -> None:
        if self._stands_for_rows(grad := weight.grad):
            weight.grad = rows_in(grad)

    def _stands_for_rows(self, grad: Any) -> bool:
        """Whether it is sparse only because it comes out of a compiled graph."""
        module = self._module() if is_sparse_in_rows(grad) else None
        return module is not None and not module.has_sparse_gradient(self.position)

    def _check_taken(self, fused: Any, earlier: Tensor | None) -> None:
        """A loop that relies on `backward` alone would otherwise train nothing, silently."""
        is_unknown = not fused.has_handle and not fused.step
        if self.passes >= MOST_PASSES:
            raise RuntimeError(f"a table has had {self.passes:,} gradients and no step. {UPGRADE}")
        if (is_unknown or self.steps_seen != Watch.optimizer_steps) and _has_values(earlier):
            raise RuntimeError(f"no step has taken a table's last gradient. {UPGRADE}")
        if self.passes == PASSES_BEFORE_WARNING and not fused.step and earlier is None:
            warnings.warn(
                f"a table's gradients are cleared, but never taken. {UPGRADE}", stacklevel=1
            )


def _has_values(grad: Any) -> bool:
    if grad is None or has_rows(grad):
        return grad is not None and bool(grad.contents.parts)
    return bool(values_of(grad).any())
