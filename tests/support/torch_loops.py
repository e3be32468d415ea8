"""A training loop with the habits that real ones have, and a model for it."""

import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

from .torch_models import DIM, ROWS, batch, loss_of

# Those that PyTorch refuses for sparse gradients, or that make them dense.
DENSE_HABITS = ["clip norm", "clip value", "penalty", "tied logits", "slice"]
HABITS = [
    *DENSE_HABITS,
    "accumulate",
    "scaler",
    "scaled gradient",
    "skip",
    "keep zeros",
    "closure",
    "schedule",
    "reentrant",
    "recompute",
    "freeze",
    "unused",
    "reused buffers",
    "interrupt",
]


class Towers(nn.Module):
    def __init__(self, mode="sum", **options):
        super().__init__()
        self.bag = nn.EmbeddingBag(ROWS, DIM, mode=mode, **options)
        self.word = nn.Embedding(ROWS, DIM, **options)
        self.twin = nn.Embedding(ROWS, DIM, **options)
        self.twin.weight = self.bag.weight
        self.bias = nn.Embedding(ROWS, 1, **options)
        self.head = nn.Linear(DIM, 1)

    def forward(self, ids, offsets, words, habits=()):
        def look_up(module, gain):
            return gain * module(words).sum(1)

        gain = torch.ones((), requires_grad=True)
        if "reentrant" in habits or "recompute" in habits:
            way = {"use_reentrant": "reentrant" in habits}
            rows = [checkpoint(look_up, m, gain, **way) for m in (self.word, self.word, self.twin)]
        else:
            rows = [look_up(self.word, gain), look_up(self.twin, gain)]
        hidden = (self.bag(ids, offsets) * rows[0] + sum(rows[1:])).mul(0.3).tanh()
        if "slice" in habits:
            hidden = hidden + self.word.weight[: len(hidden)]
        result = self.head(hidden)
        if "tied logits" in habits:
            result = result + (hidden @ self.word.weight.T).logsumexp(1, keepdim=True)
        return result if "unused" in habits else result + self.bias(words[:, 0])


def kernel_calls(profile, op="table_batched_update"):
    return sum(row.calls for row in profile.rows if row.name == op)


def _forward(model, seed, habits):
    inputs = batch(seed, 3 + seed % 3)
    if "reused buffers" in habits:
        model.buffers_in_use = inputs
    return model(*inputs, habits - {"unused"} if seed % 4 else habits)


def train(model, optimizers, habits, seed=0, *, scheduled=(), forward=_forward, steps=5):
    optimizers = optimizers if isinstance(optimizers, list) else [optimizers]
    device = torch.get_default_device().type
    is_scaled = bool({"scaler", "scaled gradient"} & habits) and "closure" not in habits
    scaler = torch.amp.GradScaler(device, growth_interval=2, enabled=is_scaled)
    schedules = [torch.optim.lr_scheduler.ExponentialLR(o, 0.7) for o in (*optimizers, *scheduled)]

    def backward(number, factor):
        loss = loss_of(forward(model, number, habits)) * factor
        if "penalty" in habits:
            loss = loss + 0.01 * sum(p.square().sum() for p in model.parameters())
        if "scaled gradient" in habits:
            loss.backward(scaler.scale(torch.ones(())))
        else:
            scaler.scale(loss).backward()
        for tensor in vars(model).pop("buffers_in_use", ()):
            tensor.zero_()
        return loss

    def interrupted(number):
        def interrupt(grad):
            raise KeyboardInterrupt

        with model.word.weight.register_hook(interrupt):
            try:
                backward(number, 1)
            except KeyboardInterrupt:
                return
        raise AssertionError("the backward pass was not interrupted")

    for step in range(steps):
        if "freeze" in habits:
            model.bag.requires_grad_(step not in (1, 2))
        if "interrupt" in habits and step == 1:
            interrupted(step)
            model.zero_grad()

        def closure(step=step):
            for optimizer in optimizers:
                optimizer.zero_grad(set_to_none="keep zeros" not in habits)
            is_bad = step == 2 and (is_scaled or ("skip" in habits and "closure" not in habits))
            for part in range(3 if "accumulate" in habits else 1):
                loss = backward(100 * seed + 3 * step + part, torch.inf if is_bad else 1)
            if {"clip norm", "clip value"} & habits:
                for optimizer in optimizers:
                    scaler.unscale_(optimizer)
            if "clip norm" in habits:
                nn.utils.clip_grad_norm_(model.parameters(), 0.5)
            if "clip value" in habits and not is_bad:
                nn.utils.clip_grad_value_(model.parameters(), 0.1)
            return loss

        if "closure" in habits:
            assert optimizers[0].step(closure).isfinite()
            for optimizer in optimizers[1:]:
                optimizer.step()
        elif closure().isfinite() or is_scaled:
            for optimizer in optimizers:
                scaler.step(optimizer)
            scaler.update()
        for optimizer in scheduled if step == 0 else ():
            optimizer.step()  # A scheduler expects it. The gradients are gone by now.
        for schedule in schedules if "schedule" in habits else ():
            schedule.step()
