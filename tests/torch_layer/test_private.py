"""Each of PyTorch's private names that we use still does what we use it for."""

import contextvars
import re
import weakref
from pathlib import Path

import pytest
import torch
from torch import nn
from torch.autograd import forward_ad
from torch.utils._python_dispatch import TorchDispatchMode

from dispatch.torch import private
from dispatch.torch.private import aten

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")


def test_no_other_module_imports_or_reaches_for_one():
    pattern = re.compile(r"\b(torch|aten|Tensor|F|nn)(\.\w+)*\._[a-zA-Z]|from torch.* import _")
    files = [path for path in Path(private.__file__).parent.glob("*.py") if path.stem != "private"]
    lines = [(path.name, line) for path in files for line in path.read_text().splitlines()]
    assert len(files) > 20 and [each for each in lines if pattern.search(each[1])] == []


def during_backward(function):
    leaf, found = torch.ones((), requires_grad=True), []
    leaf.register_hook(lambda grad: found.append(function()))
    leaf.backward()
    return found[0]


def test_tracers_and_transforms_are_noticed():
    checks = private.is_jit_tracing, private.is_in_functorch, private.is_in_forward_mode
    seen = []

    def note(x):
        seen.append([bool(check()) for check in (*checks, private.active_modes)])
        return x + 1

    class Mode(TorchDispatchMode):
        def __torch_dispatch__(self, op, types, args=(), kwargs=None):
            return op(*args, **kwargs or {})

    x = torch.ones(1)
    torch.jit.trace(note, x, check_trace=False), torch.vmap(note)(x)
    with forward_ad.dual_level():
        note(x)
    with Mode():
        note(x)
    assert seen == torch.eye(4).bool().tolist()
    with torch._subclasses.FakeTensorMode():
        assert type(torch.ones(1)) in private.TRACERS_TENSORS


def test_a_backward_pass_has_a_number_a_context_and_a_lifetime():
    assert private.backward_pass() == -1
    assert 0 <= during_backward(private.backward_pass) < during_backward(private.backward_pass)
    (variable := contextvars.ContextVar("variable")).set(5)
    context = during_backward(private.backward_context)
    assert (context is None and torch.__version__ < "2.13") or context[variable] == 5

    def keep():
        private.after_backward((kept := nn.Module()).eval)
        reference = weakref.ref(kept)
        del kept
        return reference, reference() is not None

    reference, was_alive = during_backward(keep)
    assert was_alive and reference() is None


def test_quick_apply():
    class Doubled(torch.autograd.Function):
        forward = backward = staticmethod(lambda ctx, x: 2 * x)

    x = torch.ones((), requires_grad=True)
    assert torch.autograd.grad(private.quick_apply(Doubled)(x), x) == (2,)


def test_forms_and_memory():
    x = torch.arange(6.0)
    has_form = private.form_check([x])
    assert has_form(x + 1) and not (has_form(x[1:]) or has_form(x.int()))
    assert x.new_empty(0).set_(private.storage_at(x.data_ptr(), x.device, 8)).tolist() == [0, 1]
    rows = torch.sparse_coo_tensor([[2]], x[None], (3, 6))
    assert private.sparse_ids(rows).tolist() == [[2]] and private.sparse_values(rows).sum() == 15
    private.add_to_each([x], 1)
    assert x[0] == 1


def test_a_parameter_becomes_another_and_keeps_its_hooks():
    parameter, seen = nn.Parameter(torch.ones(2)), []
    parameter.register_hook(seen.append), parameter.register_post_accumulate_grad_hook(seen.append)
    identity, view = private.identity_of(parameter), parameter[:1]
    private.become(parameter, torch.zeros(3, requires_grad=True))
    parameter.sum().backward()
    assert type(parameter) is nn.Parameter and len(parameter) == 3 and view == 1
    assert len(seen) == 2 and private.identity_of(parameter) != identity


def test_schemas():
    x, y = torch.ones(1), torch.ones(1)
    assert list(map(id, private.written_arguments(aten.add.out, (x, x), {"out": y}))) == [id(y)]
    assert private.argument_names(aten.add.Tensor) == ["self", "other", "alpha"]
    assert private.is_mutable(private.UNSCALE) and not private.is_mutable(private.COPY_TO)


@pytest.mark.filterwarnings("ignore:`torch.jit", "ignore:`TorchScript")
def test_optimizers_and_scalers(device):
    from torch.distributed.optim import _apply_optimizer_in_backward

    parameter, order = nn.Parameter(torch.ones(1)), []
    optimizer, scaler = torch.optim.SGD([parameter]), torch.amp.GradScaler(device)
    optimizer.register_step_post_hook(lambda *_: order.append("theirs"))
    private.run_first(optimizer, optimizer.register_step_post_hook(lambda *_: order.append("ours")))
    (
        optimizer.register_load_state_dict_pre_hook(min),
        optimizer.register_load_state_dict_post_hook(max),
    )
    assert private.load_hooks(optimizer) == ([min], [max])
    scaler.scale(parameter).backward()
    first = private.scalers_round(scaler)
    scaler.step(optimizer)
    assert order == ["ours", "theirs"] and private.scalers_round(scaler) is first
    scaler.update()
    assert private.scalers_round(scaler) is not first and not private.steps_in_backward(parameter)
    _apply_optimizer_in_backward(torch.optim.SGD, [parameter], {})
    assert private.steps_in_backward(parameter)


def test_a_quantizers_types_are_found():
    class Asked(nn.Module):
        def __setattr__(self, name, value):
            seen.extend(private.quantizers_types())

    seen, quantization = [], torch.ao.quantization
    quantization.propagate_qconfig_(Asked(), {nn.Linear: quantization.default_qconfig})
    assert seen == [nn.Linear]


def test_an_assertion_takes_a_tensor_and_a_message():
    private.assert_later(torch.tensor(True, device="cpu"), "unused")
    with pytest.raises(RuntimeError, match="the cause"):
        private.assert_later(torch.tensor(False, device="cpu"), "the cause")
