"""The four optimizers. `g` is a row's gradient, summed over all its uses in a call."""

from __future__ import annotations

import os

from ._optimizer import Optimizer, as_eps, as_rate


class SGD(Optimizer):
    """`w -= lr*g`."""

    __module__ = "dispatch.optim"
    rule = "sgd"

    def __init__(self, lr: float, *, seed: int = 0) -> None:
        super().__init__(lr, seed)


class Adagrad(Optimizer):
    """`h += g*g; w -= lr*g / (sqrt(h) + eps)`."""

    __module__ = "dispatch.optim"
    rule = "adagrad"
    slots = ("h",)

    def __init__(self, lr: float, eps: float = 1e-8, *, seed: int = 0) -> None:
        super().__init__(lr, seed, eps=as_eps(eps))


class RowwiseAdagrad(Optimizer):
    """`g += weight_decay*w; h += mean(g*g); w -= lr*g / (sqrt(h) + eps)`, with one h to a row."""

    __module__ = "dispatch.optim"
    rule = "rowwise_adagrad"
    slots = ("h",)
    is_rowwise = True

    def __init__(
        self, lr: float, eps: float = 1e-8, weight_decay: float = 0, *, seed: int = 0
    ) -> None:
        super().__init__(
            lr, seed, eps=as_eps(eps), weight_decay=as_rate(weight_decay, "weight_decay")
        )


class Adam(Optimizer):
    """`w -= lr * (m_hat / (sqrt(v_hat) + eps) + weight_decay*w)`, on the rows that were used.

    The moments are corrected by the optimizer's one step count.
    """

    __module__ = "dispatch.optim"
    rule = "adam"
    slots = ("m", "v")

    def __init__(
        self,
        lr: float,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0,
        *,
        seed: int = 0,
    ) -> None:
        if not isinstance(betas, tuple | list) or len(betas) != 2:
            raise TypeError(f"betas must be a pair of numbers, not {betas!r}")
        super().__init__(
            lr,
            seed,
            betas=tuple(as_rate(beta, "each of betas", below=1) for beta in betas),
            eps=as_eps(eps),
            weight_decay=as_rate(weight_decay, "weight_decay"),
        )


def load(path: str | os.PathLike[str]) -> Optimizer:
    """Read an optimizer that `save` wrote, with its settings, state and step count."""
    from ._files import load_optimizer

    return load_optimizer(path, {kind.rule: kind for kind in (SGD, Adagrad, RowwiseAdagrad, Adam)})
