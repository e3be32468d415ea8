"""Tables that step by a rule from `dispatch.optim`."""

import copy
import gc
import signal
import threading
import warnings
import weakref

import pytest
import torch
from torch import nn
from torch.optim import lr_scheduler
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint

from dispatch.optim import SGD, Adagrad, Adam, RowwiseAdagrad
from dispatch.torch import convert, fused_optimizer, fused_steps, restore
from support.torch_models import (
    DIM,
    ROWS,
    Model,
    assert_same_bits,
    assert_same_weights,
    bags,
    batch,
    loss_of,
    through_a_file,
    train,
)

# A start above 0 keeps a tiny gradient's rounding from deciding a whole step.
ADAGRAD = {"lr": 0.1, "eps": 1e-8, "initial_accumulator_value": 0.1}


def twins(original):
    """A fused copy, and PyTorch's optimizer for the tables of the original."""
    kinds = nn.Embedding, nn.EmbeddingBag
    tables = {module.weight: None for module in original.modules() if isinstance(module, kinds)}
    model = convert(copy.deepcopy(original), optimizer=Adagrad(**ADAGRAD))
    return model, torch.optim.Adagrad(list(tables), **ADAGRAD)


@pytest.mark.parametrize(
    "options",
    [{}, {"mode": "mean", "padding_idx": 4}, {"max_norm": 2.0}, {"mode": "max"}, {"sparse": True}],
    ids=str,
)
@pytest.mark.parametrize("is_tied", [False, True])
def test_steps_equal_those_of_pytorch(options, is_tied):
    original = Model(**options)
    if is_tied:
        original.word.weight = original.bag.weight
    model, optimizer = twins(original)
    train(original, [optimizer], range(8))
    train(model, [], range(7))
    loss_of(model(*batch(7))).backward()
    fused_optimizer(model).step()
    assert_same_weights(model, original)
    assert_close(model.bag.optimizer.h_0, optimizer.state[original.bag.weight]["sum"])
    assert model.bag.optimizer.step == model.word.optimizer.step == 8
    assert model.bag.weight.grad is model.word.weight.grad is None
    assert model.head.weight.grad.any()


def test_a_module_that_is_called_twice_takes_one_step():
    original = nn.EmbeddingBag(ROWS, DIM, mode="sum")
    model, optimizer = twins(original)
    found = []
    for module in (model, original):
        weights = torch.linspace(-1, 1, 15, requires_grad=True)
        (loss_of(module(*bags(1, 5), weights)) + loss_of(module(*bags(2, 9)).relu_())).backward()
        found.append(weights.grad)
    optimizer.step()
    fused_optimizer(model).step()
    assert_same_weights(model, original)
    assert_close(*found)
    assert model.optimizer.step == 1


def test_a_frozen_table_stays():
    model = convert(Model(), optimizer=Adam(0.1))
    before = copy.deepcopy(model)
    model.bag.requires_grad_(False)
    train(model, [], range(2))
    assert_same_bits(model.bag.state_dict(), before.bag.state_dict())
    assert not torch.equal(model.word.weight, before.word.weight)


def test_what_a_step_would_ignore_is_refused():
    module = convert(nn.EmbeddingBag(ROWS, DIM), optimizer=SGD(1))
    with pytest.raises(RuntimeError, match="computed from other tensors"):
        torch.func.functional_call(module, {"weight": 2 * module.weight}, tuple(bags()))
    fused_optimizer(module).param_groups[0]["weight_decay"] = 0.5
    with pytest.raises(ValueError, match="SGD has no setting 'weight_decay'"):
        train(module, [], [0], bags)
    assert module.optimizer.step == 0


def test_a_step_counts_as_a_write_for_autograd():
    module = convert(nn.EmbeddingBag(ROWS, DIM), optimizer=SGD(0.1))
    penalty = module.weight.square().sum()
    train(module, [], [0], bags)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        penalty.backward()


def test_a_module_is_freed_at_once():
    module = convert(nn.EmbeddingBag(ROWS, DIM), optimizer=Adam(0.1))
    train(module, [], [0], bags)
    gc.disable()
    try:
        memory = [weakref.ref(t.untyped_storage()) for t in (module.weight, module.optimizer.m_0)]
        del module
        assert [reference() for reference in memory] == [None, None]
    finally:
        gc.enable()


@pytest.mark.parametrize(
    "make",
    [
        lambda optimizer: lr_scheduler.StepLR(optimizer, 2, 0.5),
        lambda optimizer: lr_scheduler.CosineAnnealingLR(optimizer, 6),
        lambda optimizer: lr_scheduler.OneCycleLR(optimizer, 1, 7, cycle_momentum=False),
    ],
)
def test_schedulers(make):
    original = Model()
    model, optimizer = twins(original)
    for each, stepper in ((original, optimizer), (model, fused_optimizer(model))):
        train(each, [stepper, make(stepper)], range(6))
    assert_same_weights(model, original)


@pytest.mark.parametrize("dtype", [None, "float16", "bfloat16"])
@pytest.mark.parametrize("kind", [SGD, Adagrad, RowwiseAdagrad, Adam])
def test_resuming_gives_the_bits_of_never_stopping(kind, dtype):
    def start(seed):
        torch.manual_seed(seed)
        model = convert(Model(), dtype=dtype, optimizer=kind(0.1 + seed, seed=seed))
        fused = fused_optimizer(model)
        dense = torch.optim.Adam(model.head.parameters())
        return model, fused, dense, lr_scheduler.ExponentialLR(fused, 0.9)

    model, *steppers = start(0)
    train(model, steppers, range(3))
    saved = through_a_file([part.state_dict() for part in (model, *steppers)])
    train(model, steppers, range(3, 6))
    resumed = start(1)
    for part, state in zip(resumed, saved, strict=True):
        part.load_state_dict(state)
    train(resumed[0], resumed[1:], range(3, 6))
    assert_same_bits(resumed[0].state_dict(), model.state_dict())
    assert model.bag.optimizer.step == 6


def test_the_optimizers_state_dict_alone_restores_the_state():
    model, other = (convert(Model(dtype=torch.bfloat16), optimizer=Adam(0.1)) for _ in range(2))
    optimizer = fused_optimizer(model)
    train(model, [optimizer], range(2))
    fused_optimizer(other).load_state_dict(through_a_file(optimizer.state_dict()))
    assert_same_bits(other.word.optimizer.state_dict(), model.word.optimizer.state_dict())
    assert model.word.optimizer.v_0.any()


def test_a_model_and_its_optimizer_are_copied_together():
    model = convert(Model(), optimizer=SGD(0.1))
    other, optimizer = copy.deepcopy((model, fused_optimizer(model)))
    for group in optimizer.param_groups:
        group["lr"] = torch.tensor(0.0)
    train(other, [optimizer], [0])
    assert_same_weights(other, model)
    assert model.bag.optimizer.param_groups[0]["lr"] == 0.1


def test_misuse_is_refused_and_changes_nothing():
    with pytest.raises(ValueError, match="no fused optimizer"):
        fused_optimizer(convert(Model()))
    model = convert(Model(), optimizer=Adagrad(0.1))
    optimizer, before = fused_optimizer(model), copy.deepcopy(model.state_dict())
    with pytest.raises(TypeError, match="only its tables"):
        optimizer.add_param_group({"params": model.head.parameters()})
    with pytest.raises(ValueError, match="saved state of table 0"):
        optimizer.load_state_dict(fused_optimizer(convert(Model(), optimizer=Adam(1))).state_dict())
    assert optimizer.param_groups[0]["lr"] == 0.1
    optimizer.param_groups[0]["lr"] = -1
    with pytest.raises(ValueError, match="lr must be finite and not negative"):
        train(model, [optimizer], [0])
    optimizer.param_groups[0]["lr"] = 0.1
    model.word.optimizer.h_0 = model.word.optimizer.h_0.half()
    with pytest.raises(ValueError, match="must be contiguous float32"):
        optimizer.step()
    assert_close(model.state_dict(), before, rtol=0, atol=0, check_dtype=False)


def test_only_a_step_moves_a_table_and_the_first_optimizer_takes_it():
    model = convert(Model(), optimizer=SGD(0.1))
    expected, before = restore(copy.deepcopy(model)), model.bag.weight.clone()
    everything = torch.optim.SGD(model.parameters(), 5)  # Its settings are not the rule's.
    loss_of(model(*batch())).backward()
    assert_same_bits(model.bag.weight, before)
    for optimizer in (everything, fused_optimizer(model)):
        optimizer.step()
        assert model.bag.optimizer.step == 1 and model.bag.weight.grad is None
    train(expected, [torch.optim.SGD(expected.parameters(), 0.1)], [0])
    assert_close(model.bag.weight, expected.bag.weight)


def test_in_a_dense_gradient_it_steps_the_rows_that_are_not_all_zero():
    module = convert(nn.Embedding(ROWS, DIM), optimizer=Adam(0.1, weight_decay=0.5))
    before = module.weight.clone()
    (module.weight[:2, 0].sum() + module(torch.tensor([5])).sum()).backward()
    fused_optimizer(module).step()
    assert (module.weight != before).any(1).nonzero().flatten().tolist() == [0, 1, 5]


def backward_alone(model, passes, *optimizers):
    for _ in range(passes):
        model(*batch()).sum().backward()
        for optimizer in optimizers:
            optimizer.step()


@pytest.mark.parametrize("is_compiled", [False, True])
@pytest.mark.parametrize("has_handle", [False, True])
def test_a_loop_that_relies_on_backward_alone_is_told_the_upgrade_step(has_handle, is_compiled):
    model = copy.deepcopy(convert(Model(), optimizer=SGD(0.1)))
    others = [torch.optim.SGD(model.head.parameters())] if has_handle else []
    if has_handle:
        fused_optimizer(model)
    if is_compiled:
        model.compile(backend="aot_eager", fullgraph=True)
    backward_alone(model, 1, *others)
    with pytest.raises(RuntimeError, match=r"call `fused.step\(\)` after"):
        backward_alone(model, 1, *others)
    fused_optimizer(model).zero_grad()
    backward_alone(model, 3, *others)


def test_gradients_accumulate_up_to_a_limit(monkeypatch):
    monkeypatch.setattr("dispatch.torch.watches.MOST_PASSES", 20)
    model = convert(Model(), optimizer=SGD(0.1))
    fused = fused_optimizer(model)
    backward_alone(model, 20)
    fused.step()
    backward_alone(model, 20)
    with pytest.raises(RuntimeError, match="20 gradients and no step"):
        backward_alone(model, 1)


def test_a_loop_that_clears_its_gradients_and_never_steps_is_warned():
    model = convert(Model(), optimizer=SGD(0.1))
    with pytest.warns(UserWarning, match="cleared, but never taken"):
        train(model, [torch.optim.SGD(model.head.parameters())], range(11))


def test_reentrant_checkpoints_are_one_pass():
    module, one = (
        convert(nn.Embedding(ROWS, DIM), optimizer=SGD(1)),
        torch.ones(1, requires_grad=True),
    )
    ids, before = torch.tensor([3]), module.weight.clone()
    parts = [checkpoint(lambda x: x * module(ids), one, use_reentrant=True) for _ in range(2)]
    sum(parts, module(ids)).sum().backward()
    torch.optim.SGD(module.parameters()).step()
    assert_close(module.weight[3], before[3] - 3)
    assert_close(one.grad[0], 2 * before[3].sum())


def test_threads_lose_no_count():
    module = convert(nn.EmbeddingBag(ROWS, DIM), optimizer=Adagrad(0.1))
    fused, turn = fused_optimizer(module), threading.Lock()
    fused.zero_grad()

    def work(inputs):
        for _ in range(30):
            loss = module(*inputs).sum()
            with turn:  # As in PyTorch, the threads share one `.grad`.
                loss.backward()
                fused.step()

    threads = [threading.Thread(target=work, args=[bags(seed)]) for seed in range(3)]
    for action in (threading.Thread.start, threading.Thread.join):
        list(map(action, threads))
    assert module.optimizer.step == 90


def test_a_table_that_was_frozen_at_convert_trains_once_it_is_not():
    model = convert(Model().requires_grad_(False), optimizer=Adagrad(0.1))
    fused, before = fused_optimizer(model), model.word.weight.clone()
    train(model.requires_grad_(), [fused], [0])
    assert model.word.optimizer.step == 1 and not torch.equal(model.word.weight, before)


def test_a_fused_optimizer_outlives_a_new_dtype_but_not_a_new_rule():
    model = convert(Model(), optimizer=Adagrad(0.1))
    fused = fused_optimizer(model)
    train(convert(model, dtype="bfloat16"), [fused], [0])
    assert model.word.optimizer.step == 1
    with pytest.raises(RuntimeError, match="converted again"):
        train(convert(model, optimizer=SGD(1)), [fused], [0])


def test_load_hooks_run():
    fused, seen = fused_optimizer(convert(nn.Embedding(ROWS, DIM), optimizer=SGD(1))), []
    fused.register_load_state_dict_pre_hook(lambda _, state: state["param_groups"][0].update(lr=3))
    fused.register_load_state_dict_post_hook(lambda each: seen.append(each.param_groups[0]["lr"]))
    fused.load_state_dict(fused.state_dict())
    assert seen == [3]


@pytest.mark.filterwarnings("ignore::UserWarning:torch")
@pytest.mark.parametrize("dtype", [None, "bfloat16"])
def test_a_distributed_checkpoint_with_a_frozen_table_resumes(tmp_path, dtype):
    from torch.distributed import checkpoint as files
    from torch.distributed.checkpoint.state_dict import get_state_dict, set_state_dict

    def start():
        model = convert(Model(), dtype=dtype, optimizer=Adam(0.1))
        model.bag.requires_grad_(False)
        return model, fused_optimizer(model)

    (model, fused), resumed = start(), start()
    train(model, [fused], range(2))
    files.save(dict(enumerate(get_state_dict(model, fused))), checkpoint_id=tmp_path, no_dist=True)
    states = dict(enumerate(get_state_dict(*resumed)))
    files.load(states, checkpoint_id=tmp_path, no_dist=True)
    set_state_dict(*resumed, model_state_dict=states[0], optim_state_dict=states[1])
    for each, optimizer in ((model, fused), resumed):
        train(each, [optimizer], [2])
    assert_same_bits(resumed[0].state_dict(), model.state_dict())


def test_a_copy_of_tied_modules_is_watched_too():
    model = Model()
    model.word.weight = model.bag.weight
    model = copy.deepcopy(convert(model, optimizer=SGD(1)))
    model.compile(backend="eager")
    with pytest.raises(RuntimeError, match="no step has taken"):
        backward_alone(model, 2)


def test_a_watched_table_goes_to_another_process_without_a_warning():
    module = convert(nn.Embedding(ROWS, DIM), optimizer=SGD(1))
    with warnings.catch_warnings(record=True, action="always") as caught:
        torch.utils.hooks.warn_if_has_hooks(module.weight)  # As `torch.multiprocessing` does.
    assert module.weight._backward_hooks and not caught


def test_ctrl_c_in_backward_or_in_a_step_leaves_all_modules_at_one_step(monkeypatch):
    model = convert(Model(), dtype="bfloat16", optimizer=SGD(0.1))  # Each has a call of its own.
    expected, fused = copy.deepcopy(model), fused_optimizer(model)
    step_tables = fused_steps.step_tables

    def interrupt(*args):
        signal.raise_signal(signal.SIGINT)
        step_tables(*args)

    def fail(weight):
        raise KeyboardInterrupt

    with (
        model.bag.weight.register_post_accumulate_grad_hook(fail),
        pytest.raises(KeyboardInterrupt),
    ):
        train(model, [fused], [0])
    assert_same_bits(model.state_dict(), expected.state_dict())
    fused.zero_grad()
    train(expected, [], [0])
    monkeypatch.setattr(fused_steps, "step_tables", interrupt)
    earlier = signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job has none.
    try:
        with pytest.raises(KeyboardInterrupt):
            train(model, [fused], [0])
    finally:
        signal.signal(signal.SIGINT, earlier)
    assert_same_bits(model.state_dict(), expected.state_dict())
