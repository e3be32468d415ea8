"""A rule never applies a scaled or overflowed gradient. `test_loops.py` has the usual loop."""

import copy
import functools

import pytest
import torch
from torch import nn
from torch.amp import GradScaler
from torch.distributed.fsdp.sharded_grad_scaler import ShardedGradScaler
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint

from dispatch.optim import SGD, Adam
from dispatch.torch import convert, fused_optimizer
from support.torch_models import (
    DIM,
    ROWS,
    Model,
    assert_same_bits,
    assert_same_weights,
    bags,
    batch,
    loss_of,
    train,
)


def scaled_backward(model, scaler, factor=1):
    scaler.scale(loss_of(model(*batch())) * factor).backward()


@pytest.mark.parametrize("is_fused", [False, True])
@pytest.mark.parametrize("order", ["all", "all, fused", "fused, all", "all, bare", "unscale both"])
@pytest.mark.parametrize("is_compiled", [False, True])
def test_every_order_of_optimizers_gives_pytorchs_steps(order, is_fused, is_compiled, device):
    original = Model()
    model, scales = convert(copy.deepcopy(original), optimizer=SGD(0.1)), []
    fused = fused_optimizer(model)
    if is_compiled:
        model.compile(fullgraph=True, backend="aot_eager")
    for each in (model, original):
        scaler = GradScaler(device, growth_interval=2)
        everything = torch.optim.SGD(each.parameters(), 0.1, fused=is_fused)
        steps = {
            "all": functools.partial(scaler.step, everything),
            "fused": functools.partial(scaler.step, fused),
            "bare": fused.step,
        }
        for factor in (1, torch.inf, 1, torch.nan, 1):
            everything.zero_grad()
            scaled_backward(each, scaler, factor)
            names = order.split(", ") if each is model else ["all"]
            if names == ["unscale both"]:
                scaler.unscale_(everything), scaler.unscale_(fused)
                names = ["fused", "all"]
            for name in names:
                steps[name]()
            scaler.update()
        scales.append(scaler.get_scale())
    assert_same_weights(model, original)
    assert scales[0] == scales[1] and model.bag.optimizer.step == 3


def test_an_overflow_in_a_table_alone_lowers_the_scale(device):
    module = convert(nn.EmbeddingBag(ROWS, DIM, dtype=torch.float16), optimizer=Adam(0.1))
    expected, scaler = copy.deepcopy(module), GradScaler(device, init_scale=2.0**17)
    for _ in range(3):
        assert_same_bits(module.state_dict(), expected.state_dict())
        scaler.scale(module(*bags()).float().sum()).backward()
        scaler.step(fused_optimizer(module))
        scaler.update()
    assert scaler.get_scale() == 2**15  # The first that float16 holds.
    expected(*bags()).sum().backward()
    fused_optimizer(expected).step()
    assert_close(module.state_dict(), expected.state_dict())


def test_tables_that_another_optimizer_unscaled_and_skipped_are_not_unscaled_again(device):
    model, scaler = convert(Model(), optimizer=SGD(0.1)), GradScaler(device)
    expected = copy.deepcopy(model)
    scaled_backward(model, scaler)
    model.head.bias.grad.fill_(torch.inf)
    optimizers = torch.optim.SGD(model.parameters()), fused_optimizer(model)
    for optimizer in optimizers:
        scaler.step(optimizer)
    train(expected, [], [0])
    assert_same_weights(model, expected)


class OwnScale:
    def scale(self, outputs):
        self._lazy_init_scale_growth_tracker(outputs.device)
        return outputs * self.get_scale()


class DefinedEarly(OwnScale, GradScaler):
    pass


BACKWARDS = {
    "a loss": lambda scale, run: scale(run()).backward(),
    "a gradient": lambda scale, run: run().backward(scale(torch.ones(()))),
    "a list": lambda scale, run: torch.autograd.backward(scale([run()])),
    "an iterator": lambda scale, run: sum(scale(iter([run()]))).backward(),
    "a reentrant checkpoint": lambda scale, run: scale(
        checkpoint(lambda one: one * run(), torch.ones((), requires_grad=True), use_reentrant=True)
    ).backward(),
}


@pytest.mark.parametrize("name", [*BACKWARDS, "early subclass", "late subclass", "sharded"])
def test_a_bare_step_after_a_scaled_pass_says_to_use_the_scaler(name, device):
    model = convert(Model(), optimizer=SGD(0.1))
    fused, expected = fused_optimizer(model), copy.deepcopy(model)
    late = type("DefinedLate", (OwnScale, GradScaler), {})
    kinds = {"early subclass": DefinedEarly, "late subclass": late, "sharded": ShardedGradScaler}
    scaler = kinds.get(name, GradScaler)(device)
    BACKWARDS.get(name, BACKWARDS["a loss"])(scaler.scale, lambda: loss_of(model(*batch())))
    with pytest.raises(RuntimeError, match=r"scaler.step\(fused\)"):
        fused.step()
    assert_same_bits(model.state_dict(), expected.state_dict())
    scaler.step(fused)
    scaler.update()
    train(expected, [], [0])
    assert_close(model.state_dict(), expected.state_dict())


def test_only_a_scaled_pass_counts_as_scaled(device):
    model, scaler = convert(Model(), optimizer=SGD(0.1)), GradScaler(device)
    expected = copy.deepcopy(model)
    train(expected, [], range(2))
    failing = torch.ones((), requires_grad=True)
    failing.register_hook(lambda grad: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        scaler.scale(failing * model(*batch()).sum()).backward()
    model.zero_grad()
    unused = scaler.scale(model(*batch()).sum())
    train(model, [], [0])
    GradScaler(device, enabled=False).scale(loss_of(model(*batch(1)))).backward()
    fused_optimizer(model).step()
    assert unused.requires_grad
    assert_same_bits(model.state_dict(), expected.state_dict())
