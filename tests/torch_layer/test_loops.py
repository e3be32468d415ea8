"""The one rule: the same loop, with and without `convert`, ends with the same weights."""

import copy
import functools
import random
import types

import pytest
import torch
from torch import nn, optim
from torch.testing import assert_close

import dispatch
from dispatch.torch import convert, fused_optimizer
from dispatch.torch.row_gradient import has_rows
from support import torch_loops
from support.torch_loops import DENSE_HABITS, HABITS, Towers, kernel_calls
from support.torch_models import DIM, ROWS, Model, batch, gradients, loss_of, through_a_file, train

ADAGRAD = {"lr": 0.1, "initial_accumulator_value": 0.1}
# A larger `eps` than usual keeps a tiny gradient's rounding from deciding a whole step.
ADAM = {"lr": 0.02, "eps": 1e-4}
ON_OUR_KERNEL = {
    "SGD": (optim.SGD, {"lr": 0.1}),
    "fused SGD": (optim.SGD, {"lr": 0.1, "fused": True}),
    "Adagrad": (optim.Adagrad, ADAGRAD | {"lr_decay": 0.1, "eps": 1e-3}),
    "Adam": (optim.Adam, ADAM),
    "Adam with decay": (optim.Adam, ADAM | {"weight_decay": 0.1, "betas": (0.5, 0.9)}),
    "fused Adam": (optim.Adam, ADAM | {"fused": True, "lr": torch.tensor(0.02)}),
    "AdamW": (optim.AdamW, ADAM | {"weight_decay": 0.2, "foreach": True}),
}
LEFT_TO_PYTORCH = {
    "momentum": (optim.SGD, {"lr": 0.1, "momentum": 0.9, "nesterov": True}),
    "SGD with decay": (optim.SGD, {"lr": 0.1, "weight_decay": 0.1, "foreach": True}),
    "Adagrad with decay": (optim.Adagrad, ADAGRAD | {"weight_decay": 0.1}),
    "amsgrad": (optim.Adam, ADAM | {"amsgrad": True}),
    "maximize": (optim.AdamW, ADAM | {"maximize": True}),
    "RMSprop": (optim.RMSprop, {"eps": 1e-2}),
}
OPTIMIZERS = ON_OUR_KERNEL | LEFT_TO_PYTORCH
TOLERANCE = {"atol": 2e-5, "rtol": 1e-4}


def compare(make_optimizer, habits, seed=0, **options):
    """Gives how often our kernel stepped."""
    torch.manual_seed(seed)
    original = Towers(**options)
    model, found = copy.deepcopy(original), []
    for each in (original, model):
        optimizer = make_optimizer(each)
        if each is model:
            convert(model, optimizer=optimizer)
        with dispatch.profile() as profile:
            torch_loops.train(each, optimizer, habits, seed)
        found.append([each.state_dict(), gradients(each), optimizer.state_dict()["state"]])
    assert_close(*found, **TOLERANCE, msg=lambda text: f"{habits}, {options}: {text}")
    return kernel_calls(profile)


@pytest.mark.parametrize("habit", [None, *HABITS])
@pytest.mark.parametrize("name", OPTIMIZERS)
def test_each_optimizer_with_each_habit(name, habit, device):
    kind, settings = OPTIMIZERS[name]
    calls = compare(lambda model: kind(model.parameters(), **copy.deepcopy(settings)), {habit})
    has_kernel = name in ON_OUR_KERNEL and (device == "cpu" or "Adam" not in name)
    assert bool(calls) == has_kernel


@pytest.mark.host
@pytest.mark.parametrize("seed", range(25))
def test_random_mixes(seed, cpu_backend):
    rng = random.Random(seed)
    kind, settings = ON_OUR_KERNEL[rng.choice(list(ON_OUR_KERNEL))]
    options = {"mode": rng.choice(["sum", "mean", "max"]), "padding_idx": rng.choice([None, 3])}

    def make(model):
        first, *others = model.parameters()
        groups = [{"params": [first], "lr": 0.03}, {"params": others}]
        return kind(groups, **copy.deepcopy(settings))

    with torch.device("cpu"), dispatch.using(backend=cpu_backend):
        assert compare(make, set(rng.sample(HABITS, 4)), seed, **options)


@pytest.mark.parametrize("habit", [None, *(h for h in HABITS if h not in DENSE_HABITS)])
@pytest.mark.parametrize(
    ("kind", "settings"),
    [(optim.SGD, {"lr": 0.1}), (optim.Adagrad, ADAGRAD), (optim.SparseAdam, ADAM)],
    ids=["SGD", "Adagrad", "SparseAdam"],
)
def test_sparse_gradients(kind, settings, habit):
    def make(model):
        model.head.requires_grad_(False)
        return kind(model.parameters(), **settings)

    assert compare(make, {habit}, sparse=True, padding_idx=3)


@pytest.mark.parametrize("habit", [None, *HABITS])
@pytest.mark.parametrize("has_own_optimizer", [False, True])
def test_a_rule_with_each_habit(habit, has_own_optimizer):
    original = Towers(mode="mean")
    model = convert(copy.deepcopy(original), optimizer=dispatch.optim.Adagrad(eps=1e-3, **ADAGRAD))
    fused = fused_optimizer(model)
    fused.zero_grad()
    for each in (original, model):
        optimizer = optim.Adagrad(each.parameters(), eps=1e-3, **ADAGRAD)
        if each is model and has_own_optimizer:
            head = optim.Adagrad(each.head.parameters(), eps=1e-3, **ADAGRAD)
            torch_loops.train(each, [fused, head], {habit})
        else:
            schedule_too = [fused] if each is model else []
            torch_loops.train(each, optimizer, {habit}, scheduled=schedule_too)
    assert_close(dict(model.named_parameters()), dict(original.named_parameters()), **TOLERANCE)


def converted(kind=optim.Adam, **settings):
    model = Model()
    optimizer = kind(model.parameters(), **settings)
    return convert(model, optimizer=optimizer), optimizer


def test_what_loops_do_to_a_gradient_keeps_it_as_rows():
    (model, optimizer), scaler = converted(), torch.amp.GradScaler(torch.get_default_device().type)
    for seed in range(70):
        scaler.scale(loss_of(model(*batch(seed)))).backward()
    grad = model.word.weight.grad
    assert len(grad.contents.parts) < 64
    scaler.unscale_(optimizer)
    nn.utils.clip_grad_norm_(model.parameters(), 1)
    nn.utils.clip_grad_value_(model.parameters(), 0.1)
    assert 0 < grad.abs().max() <= 0.1 and grad.norm() > 0 and "tensor(" in repr(grad)
    optimizer.step()
    assert model.word.weight.grad is grad and has_rows(grad)
    optimizer.zero_grad(set_to_none=False)
    assert has_rows(grad) and not grad.any() and grad.norm() == 0


@pytest.mark.parametrize(
    "change",
    [
        lambda p: p.grad.add_(1),
        lambda p: p.grad.share_memory_().neg_(),
        lambda p: p.grad[::2].zero_(),
        lambda p: p.grad.data.view(-1).neg_(),
        lambda p: p.grad.mul_(torch.arange(DIM)),
        lambda p: p.grad.mul_(torch.nan),
        lambda p: p.grad.clamp_(min=0.1),
        lambda p: setattr(p.grad, "data", torch.ones(ROWS, DIM)),
        lambda p: setattr(p, "grad", p.grad + p.detach()),
        lambda p: setattr(p, "grad", through_a_file(copy.deepcopy(p.grad)) * 2),
    ],
)
def test_a_change_that_makes_a_gradient_dense_reaches_the_step(change):
    model, optimizer = converted(optim.SGD, lr=0.1)
    original = dispatch.torch.restore(copy.deepcopy(model))
    for each, stepper in ((model, optimizer), (original, optim.SGD(original.parameters(), 0.1))):
        loss_of(each(*batch())).backward()
        change(each.word.weight)
        stepper.step()
    assert_close(model.state_dict(), original.state_dict(), equal_nan=True)


@pytest.mark.parametrize("shape", [(), (0, 3), (7,), (4, 1), (2, 3, 4)], ids=str)
@pytest.mark.parametrize("padding_idx", [None, 0, -1])
def test_ids_of_any_shape_give_rows_that_outlive_the_callers_tensors(shape, padding_idx):
    original = nn.Embedding(3, DIM, padding_idx)
    module = copy.deepcopy(original)
    convert(module, optimizer=optim.SGD(module.parameters()))
    given = torch.randint(3, shape, dtype=torch.int32), torch.randn(*shape, DIM)
    for copied in (torch.clone, lambda tensor: torch.stack([tensor, tensor], -1)[..., 0]):
        for each in (module, original):
            ids, grad = map(copied, given)
            each(ids).add_(1).backward(grad)
            ids.zero_(), grad.zero_()
        assert has_rows(module.weight.grad)
        assert_close(module.weight.grad, original.weight.grad)


def test_tables_that_share_their_settings_step_in_one_call():
    model = nn.ModuleList([nn.Embedding(9, 4), nn.Embedding(7, 1), nn.EmbeddingBag(9, 3)])
    convert(model, optimizer=(optimizer := optim.Adagrad(model.parameters())))
    ids = torch.arange(6)
    sum(x.sum() for x in (model[0](ids), model[1](ids), model[2](ids, ids))).backward()
    with dispatch.profile() as profile:
        optimizer.step()
    assert kernel_calls(profile) == 1


def test_uses_of_many_sizes_are_joined_without_padding():
    module = nn.EmbeddingBag(ROWS, DIM)
    convert(module, optimizer=optim.SGD(module.parameters()))
    sizes = [1000] + [20] * 10
    sum(module(torch.zeros(n, 1, dtype=torch.long)).sum() for n in sizes).backward()
    whole = dispatch.torch.parts.joined(module.weight.grad.contents.parts)
    assert whole.grad.shape == (sum(sizes), DIM)


def test_the_state_dict_passes_both_ways_between_converted_and_plain():
    model, optimizer = converted(**ADAM)
    original = dispatch.torch.restore(copy.deepcopy(model))
    theirs = optim.Adam(original.parameters(), **ADAM)
    for seeds in (range(2), range(2, 4)):
        train(model, [optimizer], seeds), train(original, [theirs], seeds)
        states = through_a_file([optimizer.state_dict(), theirs.state_dict()])
        theirs.load_state_dict(states[0]), optimizer.load_state_dict(states[1])
    for each, stepper in (copy.deepcopy((model, optimizer)), (original, theirs)):
        train(each, [stepper], [5])
    train(model, [optimizer], [5])
    assert_close(model.state_dict(), original.state_dict(), **TOLERANCE)


def test_the_users_hooks_see_every_gradient():
    model, seen = Model(), []
    optimizer = optim.SGD(model.parameters(), 1)

    def note(when, *_):
        seen.append((when, model.word.weight.grad.any().item(), model.word.weight.sum().item()))

    optimizer.register_step_post_hook(functools.partial(note, "after"))
    convert(model, optimizer=optimizer)
    optimizer.register_step_pre_hook(functools.partial(note, "before"))
    before = model.word.weight.sum().item()
    train(model, [optimizer], [0])
    assert seen == [("before", True, before), ("after", True, model.word.weight.sum().item())]


def test_pytorch_still_refuses_the_wrong_kind_of_gradient():
    for kind, sparse in ((optim.Adam, True), (optim.SparseAdam, False)):
        model = Model(sparse=sparse)
        convert(model, optimizer=(optimizer := kind(model.word.parameters())))
        with pytest.raises(RuntimeError, match="does not support (sparse|dense) gradients"):
            train(model, [optimizer], [0])


def test_lbfgs_evaluates_its_closure_as_often_as_it_likes():
    original = Model()
    for each in (model := copy.deepcopy(original), original):
        optimizer = optim.LBFGS(each.parameters(), 0.1, max_iter=3)
        if each is model:
            convert(model, optimizer=optimizer)
        torch_loops.train(
            each, optimizer, {"closure"}, forward=lambda m, s, _: m(*batch(s)), steps=1
        )
    assert_close(model.state_dict(), original.state_dict(), **TOLERANCE)


@pytest.mark.filterwarnings("ignore:optimizer contains a parameter group with duplicate")
def test_a_table_that_is_listed_twice_steps_twice():
    assert compare(lambda m: optim.SGD([*m.parameters(), *m.twin.parameters()], 0.1), set())


def test_the_optimizer_goes_on_after_restore():
    model, optimizer = converted(optim.SGD, lr=0.1)
    original = dispatch.torch.restore(copy.deepcopy(model))
    train(original, [optim.SGD(original.parameters(), 0.1)], range(2))
    train(model, [optimizer], [0])
    with dispatch.profile() as profile:
        train(dispatch.torch.restore(model), [optimizer], [1])
    assert not profile.rows
    assert_close(model.state_dict(), original.state_dict())


def test_a_compiled_model_and_a_compiled_step():
    model, optimizer = converted(**ADAM)
    original = dispatch.torch.restore(copy.deepcopy(model))
    train(original, [optim.Adam(original.parameters(), **ADAM)], range(2))
    model.compile(fullgraph=True, backend="aot_eager")
    step = torch.compile(lambda: optimizer.step(), backend="eager")
    train(model, [types.SimpleNamespace(step=step)], range(2))
    assert_close(model.state_dict(), original.state_dict(), **TOLERANCE)


def test_a_step_does_not_compute_a_parametrized_weight_again():
    found = []
    for is_converted in (False, True):
        torch.manual_seed(0)
        optimizer = optim.Adam((model := Model()).parameters(), **ADAM)
        if is_converted:
            convert(model, optimizer=optimizer)
        nn.utils.parametrize.register_parametrization(model.word, "weight", nn.Dropout())
        for _ in range(3):
            loss_of(model.word(torch.arange(ROWS))).backward()
            optimizer.step()
        found.append(model.state_dict())
    assert_close(*found, **TOLERANCE)


@pytest.mark.parametrize(
    "options", [{}, {"padding_idx": -2}, {"scale_grad_by_freq": True}], ids=str
)
def test_a_penalty_on_the_gradient_of_single_ids(options):
    original, ids = nn.Embedding(ROWS, DIM, **options), torch.tensor([[1, 2], [2, ROWS - 2]])
    for each in (module := copy.deepcopy(original), original):
        optimizer = optim.SGD(each.parameters(), 0.01)
        if each is module:
            convert(module, optimizer=optimizer)
        (grad,) = torch.autograd.grad(each(ids).pow(3).sum(), each.weight, create_graph=True)
        grad.square().sum().backward()
        optimizer.step()
    assert_close(module.weight, original.weight, **TOLERANCE)
