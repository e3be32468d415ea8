"""The core's side of deferred checks, on a pretend accelerator."""

import numpy as np
import pytest

import dispatch
from dispatch import ops, to_device, to_host
from dispatch.plugin import Fault
from dispatch.runtime import faults
from support import run_script

PLUGIN = """
import numpy as np
from dispatch.plugin import *

DEVICE_KIND = "accelerator"
queued, met = [], []

class Array(DeviceArray):
    device = __name__[7:]
    def __init__(self, values):
        self.values, self.shape, self.dtype = values, values.shape, values.dtype
    def to_host(self):
        Lazy().synchronize()
        return self.values.copy()
    reshape = overlaps = None

class Lazy(Device):
    def upload(self, array):
        return Array(array.copy())
    def synchronize(self):
        met[:] = (met + queued)[:1]
        queued.clear()
    def take_fault(self):
        return met.pop() if met else None

def later(lengths):
    for at in np.flatnonzero(lengths.values < 0)[:1]:
        queued.append(Fault("lengths_to_offsets", "length", at, lengths.values[at]))
    return Array(np.cumsum(np.r_[0, lengths.values]))

def now(lengths):
    if (lengths.values < 0).any():
        raise InvalidInput
    return later(lengths)

@hookimpl
def dispatch_device():
    return Lazy()

@hookimpl
def dispatch_kernels():
    return [Kernel(
        op="lengths_to_offsets", name="sums", cost=lambda *_: 1, bind=lambda *_: now,
        bind_deferred=(lambda *_: later) if Array.device == "lazy" else None,
    )]
"""
BAD = np.array([1, -2])
AT_ONCE, LATER = "^lengths has -2", "^in an earlier call of lengths_to_offsets, lengths has -2 at"


@pytest.fixture(autouse=True)
def plugins(add_plugin):
    add_plugin("lazy", PLUGIN)
    add_plugin("eager", PLUGIN)


@pytest.mark.parametrize("wait", [lambda result: dispatch.synchronize(), to_host])
def test_waiting_raises_a_deferred_fault_once(wait):
    with dispatch.using(checks="deferred"):
        result = ops.lengths_to_offsets(to_device(BAD, "lazy"))
    with pytest.raises(ValueError, match=LATER):
        wait(result)
    wait(result)


@pytest.mark.parametrize(
    ("checks", "backend", "is_resident"),
    [
        (None, "lazy", True),
        ("immediate", "lazy", True),
        ("deferred", "lazy", False),
        ("deferred", "eager", True),
        ("deferred", "numpy", False),
    ],
)
def test_any_other_call_raises_at_once(checks, backend, is_resident):
    lengths = to_device(BAD, backend) if is_resident else BAD
    with dispatch.using(checks=checks), pytest.raises(ValueError, match=AT_ONCE):
        ops.lengths_to_offsets(lengths, backend=backend)


def test_a_plan_keeps_its_checks():
    lengths = to_device(BAD, "lazy")
    with dispatch.using(checks="deferred"):
        planned = dispatch.plan("lengths_to_offsets", lengths)
    result = planned(lengths)
    with pytest.raises(ValueError, match=LATER):
        to_host(result)


def test_the_setting_comes_from_the_environment_or_the_file_and_is_checked(tmp_path):
    script = "import dispatch.plugin as p; print(p.current_settings().checks)"
    (path := tmp_path / "dispatch.toml").write_text('checks = "deferred"')
    assert run_script(script, env={"DISPATCH_CONFIG": path}).stdout == "deferred\n"
    both = {"DISPATCH_CONFIG": path, "DISPATCH_CHECKS": "Immediate"}
    assert run_script(script, env=both).stdout == "immediate\n"
    wanted = "checks must be 'immediate' or 'deferred', not 'later'"
    with pytest.raises(ValueError, match=wanted), dispatch.using(checks="later"):
        pass


@pytest.mark.parametrize("kind", faults._ERRORS)
def test_every_kind_of_fault_names_its_op_and_position(kind):
    message = str(faults.error_for(Fault("some_op", kind, 1234, 5, 6)))
    assert "of some_op" in message and " 1234" in message
