"""PyTorch's tensors, streams, graphs and exchange table, acted out on the CUDA stand-in."""

import contextlib
import ctypes
import itertools
import types
from ctypes import CFUNCTYPE, POINTER, c_int, c_int32, c_int64, c_uint8, c_uint32, c_void_p
from typing import NamedTuple

import numpy as np

DEFAULT_STREAM = 1
CAPSULE_NAME = b"dlpack_exchange_api"
stream_handles = itertools.count(0x1000)

STRIDED = object()


class View(ctypes.Structure):
    _fields_ = (
        ("data", c_void_p),
        *((name, c_int32) for name in ("device_type", "device_id", "ndim")),
        *(("code", c_uint8), ("bits", c_uint8), ("lanes", ctypes.c_uint16)),
        *(("shape", POINTER(c_int64)), ("strides", POINTER(c_int64)), ("byte_offset", c_int64)),
    )


Viewer = CFUNCTYPE(c_int, ctypes.py_object, POINTER(View))
StreamGetter = CFUNCTYPE(c_int, c_int32, c_int32, POINTER(c_void_p))


class Exchange(ctypes.Structure):
    _fields_ = (
        *(("major", c_uint32), ("minor", c_uint32), ("unused", c_void_p * 4)),
        *(("view", Viewer), ("current_stream", StreamGetter)),
    )


class Counts(NamedTuple):
    waits: int = 0
    device_waits: int = 0
    allocations: int = 0


class Tensor:
    torch = None
    __torch_dispatch__ = None
    is_cpu = is_nested = False
    layout = STRIDED

    def __init__(self, shape, dtype):
        self.shape, self.dtype, self.negated, self.version = tuple(shape), np.dtype(dtype), False, 0
        like = np.empty(self.shape, self.dtype)
        self.strides = [stride // like.itemsize for stride in like.strides]
        self.address, self.gpu = self.torch.call("allocate", like.nbytes + 1), 0
        self.itemsize, self.storage = (
            like.itemsize,
            types.SimpleNamespace(nbytes=lambda: like.nbytes),
        )

    def write(self, values):
        """Queued on the current stream, like all else."""
        values = np.array(values, self.dtype).reshape(self.shape)
        self.torch.sources.append(values)
        self.torch.call(
            "upload_on", self.torch.stream, self.address, values.ctypes.data, values.nbytes
        )
        return self

    def tolist(self):
        values = np.empty(self.shape, self.dtype)
        self.torch.call(
            "download_on", self.torch.stream, values.ctypes.data, self.address, values.nbytes
        )
        self.torch.call("wait_for", self.torch.stream)
        return values.tolist()

    def new_empty(self, shape, dtype):
        return self.torch.Tensor(shape, dtype)

    def resolve_neg(self):
        return self.torch.tensor(-np.array(self.tolist(), self.dtype)) if self.negated else self

    def is_neg(self):
        return self.negated

    def is_conj(self):
        return False

    def data_ptr(self):
        return self.address

    def untyped_storage(self):
        return self.storage

    def storage_offset(self):
        return 0

    def numel(self):
        return int(np.prod(self.shape))

    def stride(self):
        return tuple(self.strides)

    def detach(self):
        return self

    resolve_conj = detach

    def __dlpack_device__(self):
        return 2, self.gpu

    def __dlpack__(self, **options):
        raise AssertionError("a tensor was read the slow way")


class Torch(types.ModuleType):
    """It goes in `sys.modules`. Each one has streams of its own."""

    strided = STRIDED

    def __init__(self, library):
        super().__init__("torch")
        self.runtime, self.stream, self.sources = ctypes.CDLL(library.__file__), DEFAULT_STREAM, []
        self.exchange = Exchange(
            1, 3, view=Viewer(self._view), current_stream=StreamGetter(self._stream)
        )
        new_capsule = ctypes.PYFUNCTYPE(ctypes.py_object, c_void_p, ctypes.c_char_p, c_void_p)
        capsule = new_capsule(("PyCapsule_New", ctypes.pythonapi))(
            ctypes.addressof(self.exchange), CAPSULE_NAME, None
        )
        self.Tensor = type(
            "Tensor", (Tensor,), {"torch": self, "__dlpack_c_exchange_api__": capsule}
        )
        self.autograd = self.graph = self
        self.Parameter = type("Parameter", (self.Tensor,), {})
        for name in ("float32", "float16", "int32", "int64", "uint8"):
            setattr(self, name, np.dtype(name))

    def _view(self, tensor, view):
        self.extents = [(c_int64 * len(tensor.shape))(*x) for x in (tensor.shape, tensor.strides)]
        kind = "iuf".index(tensor.dtype.kind), 8 * tensor.dtype.itemsize
        view[0] = View(tensor.address, 2, tensor.gpu, len(tensor.shape), *kind, 1, *self.extents)
        return 0

    def _stream(self, device_type, device_id, stream):
        stream[0] = 0 if self.stream == DEFAULT_STREAM else self.stream
        return 0

    def call(self, name, *numbers):
        function = getattr(self.runtime, name)
        function.restype = ctypes.c_long
        return function(*map(c_void_p, numbers))

    def tensor(self, values, dtype=None):
        values = np.asarray(values, dtype)
        return self.Tensor(values.shape, values.dtype).write(values)

    def increment_version(self, tensors):
        for tensor in tensors:
            tensor.version += 1

    def new_stream(self):
        return next(stream_handles)

    @contextlib.contextmanager
    def on(self, stream):
        earlier, self.stream = self.stream, stream
        try:
            yield stream
        finally:
            self.stream = earlier

    def finish(self):
        """Run the current stream's work, and tell how much there was."""
        return sum(iter(lambda: self.call("run_next", self.stream), 0))

    @contextlib.contextmanager
    def capture(self):
        """Gives an object whose `handle` is the graph afterwards, or 0 if it was spoiled."""
        self.finish()
        graph = types.SimpleNamespace()
        with self.on(self.new_stream()) as stream:
            self.call("begin_capture", stream)
            try:
                yield graph
            finally:
                graph.handle = self.call("end_capture", stream)

    def replay(self, graph):
        assert graph.handle, "the capture was spoiled"
        self.call("launch_graph", graph.handle, self.stream)

    def counted(self, action):
        """What the plugin waits for and allocates in an action."""
        before = [self.call("count", which) for which in range(3)]
        action()
        return Counts(*(self.call("count", which) - had for which, had in enumerate(before)))
