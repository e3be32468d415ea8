"""Source for test plugins whose kernels take as long as they are told to."""

import textwrap

OP = """
import time
import numpy as np
from dispatch.plugin import *

def prepare(x, *, power=1):
    x = as_array(x, "x")
    return Signature("double", device_of(x), {"size": x.size}, power=power), (x,)

def reference(signature, x):
    time.sleep(0.004)
    return 2 * x

@hookimpl
def dispatch_ops():
    return [OpSpec(
        name="double", prepare=prepare, reference=reference,
        work=lambda signature, x: Work(2 * x.nbytes, x.size),
        workloads=[
            Workload(f"{n} values", lambda rng, n=n: [Arguments(np.ones(n))]) for n in (4, 64, 1024)
        ],
    )]
"""

_KERNEL = """
import time
import numpy as np
from dispatch.plugin import *

SEEN = []

def bind(signature, launch):
    def run(x):
        SEEN.append((launch.threads, dict(launch.config)))
        time.sleep({seconds})
        return {result}
    return run

@hookimpl
def dispatch_kernels():
    return [Kernel(
        op={op!r}, name="{op}_" + __name__[7:], bind=bind, cost=lambda s, threads: {cost},
        configs=lambda s, threads: {configs},
    )]
"""

_DEVICE = """
DEVICE_KIND = "accelerator"
PROBES = []

class Held(DeviceArray):
    device = __name__[7:]
    def __init__(self, array):
        self.array, self.shape, self.dtype = array, array.shape, array.dtype
    def to_host(self): return self.array.copy()
    def reshape(self, shape): return Held(self.array.reshape(shape))
    def overlaps(self, other): return False

class Memory(Device):
    def upload(self, array):
        time.sleep({upload_seconds})
        return Held(array.copy())
    def synchronize(self): pass
    def mark(self): return len(SEEN)
    def elapsed_us(self, start, end): return 250.0 * (end - start)

@hookimpl
def dispatch_probe():
    import os
    PROBES.append(1)
    return Probe(True, device="a mock", details={{"driver": os.environ.get("MOCK_DRIVER")}})

@hookimpl
def dispatch_device(): return Memory()
"""


def kernel(seconds, cost=1, result="2 * x", configs=({},), op="double"):
    """`seconds` and `result` are expressions, which may read `launch` and `x`."""
    return _KERNEL.format(seconds=seconds, cost=cost, result=result, configs=configs, op=op)


def accelerator(upload_seconds=0):
    """Its timer gives 250 µs for each kernel."""
    device = textwrap.dedent(_DEVICE).format(upload_seconds=upload_seconds)
    return kernel(0, result="Held(2 * x.array)") + device
