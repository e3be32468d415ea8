"""Memory stays flat over many calls, and a result that cannot be allocated harms nothing."""

import sys

import numpy as np
import pytest

import dispatch
import support
from dispatch.runtime import registry
from dispatch.testing.compare import compare_bits

# Each result is past the address space, so no overcommit policy can grant it.
VAST = 2**54


def repeated(row, count):
    return np.broadcast_to(row, (count, *np.shape(row)))


def zeros(*shape, dtype=np.float32):
    """Its pages take no memory until they are written."""
    return np.zeros(shape, dtype)


# Each op's arguments, for a size: the first of the pair is modest, the second too large.
CALLS = {
    "embedding_bag": (lambda n: (zeros(0, n), [], [0, 0]), VAST),
    "table_batched_embedding_bag": (lambda n: (zeros(0, n), [], [0, 0]), VAST),
    "embedding_bag_backward": (
        lambda n: (repeated(zeros(n << 10), n), np.arange(n), [0], zeros(1, n << 10)),
        2**18,
    ),
    "per_sample_weights_backward": (lambda n: (support.W, repeated(1, n), [0], zeros(1, 2)), VAST),
    "quantize_rowwise": (lambda n: (repeated(support.W[1], n),), VAST),
    "dequantize_rowwise": (lambda n: (repeated(np.arange(12, dtype=np.uint8), n),), VAST),
    "quantize_per_tensor": (lambda n: (repeated(support.W[1], n), 1, 0), VAST),
    "dequantize_per_tensor": (lambda n: (repeated(np.int8(3), n), 1, 0), VAST),
    "quantize_per_channel": (lambda n: (repeated(support.W[1], n), [1, 2], 0, 1), VAST),
    "dequantize_per_channel": (lambda n: (repeated(np.int8([3, 4]), n), [1, 2], 0, 1), VAST),
    "choose_qparams": (lambda n: (zeros(0, n),), VAST),
    "gemm": (lambda n: (zeros(n, 1), zeros(1, n)), 2**25),
    "gemm_int8": (lambda n: (zeros(n, 1, dtype=np.uint8), zeros(1, n, dtype=np.int8)), 2**25),
    "linear": (lambda n: (zeros(n, 1), zeros(n, 1)), 2**25),
    "top_k": (lambda n: (support.W, support.W, n), VAST),
    "find_ids": (lambda n: (zeros(1, 2, dtype=np.int64), repeated(1, n)), VAST),
    "lengths_to_offsets": (lambda n: (repeated(1, n),), VAST),
    "jagged_to_padded_dense": (lambda n: (support.W, [0, 1, 4], n), VAST),
    "dense_to_jagged": (lambda n: (support.W[:1], [0, n]), VAST),
    "permute_pooled_embeddings": (lambda n: (repeated(support.W[1], n), [1, 1], [1, 0]), VAST),
    "permute_sparse_features": (lambda n: (zeros(n, dtype=int), [[1]], zeros(1, n << 10)), 2**18),
    "block_bucketize": (lambda n: (zeros(1, n, dtype=int), [], [1], n << 11), 2**19),
}


def test_every_op_with_a_result_is_listed():
    specs = registry.core_ops
    assert set(CALLS) == {name for name, spec in specs.items() if not spec.writes}


@pytest.mark.parametrize("op", CALLS)
def test_a_result_too_large_to_allocate(backend, op):
    arguments, too_large = CALLS[op]
    options = {"axis": 1} if op == "choose_qparams" else {}
    before = dispatch.call(op, *arguments(3), **options)
    vast = arguments(too_large)
    with pytest.raises(MemoryError):
        dispatch.call(op, *vast, **options)
    compare_bits(dispatch.call(op, *arguments(3), **options), before)


@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
def test_an_update_without_memory_for_its_state_changes_nothing(backend):
    script = f"""
        import resource, numpy as np, dispatch
        table, adam = np.zeros((2**22, 16), np.float32), dispatch.optim.Adam(1)
        def update(table, optimizer):
            arguments = table, [0], [0, 1], np.ones((1, 16)), optimizer
            dispatch.call("table_batched_update", *arguments, backend={backend!r})
        update(table[1:2], dispatch.optim.SGD(1))
        limits = resource.getrlimit(resource.RLIMIT_AS)
        used = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
        resource.setrlimit(resource.RLIMIT_AS, (used + table.nbytes * 3 // 2, limits[1]))
        try:
            update(table, adam)
        except MemoryError:
            print(table[0, 0], adam.step, len(adam.state))
        resource.setrlimit(resource.RLIMIT_AS, limits)
        update(table, adam)
        print(round(table[0, 0]), adam.step)
    """
    assert support.run_script(script).stdout.splitlines() == ["0.0 0 0", "-1 1"]


@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
def test_a_million_calls_of_changing_shapes_keep_memory_flat(cpu_backend):
    # Every call has another shape. The first half has enough widths to fill each bounded cache.
    script = """
        import resource, sys, numpy as np, dispatch
        values = np.ones((2, 10_001), np.float32)
        indices, offsets = np.zeros(200, np.int64), np.zeros(1, np.int64)
        for width in range(1, 10_001):
            table = dispatch.Table.from_array(values[:, :width])
            for step in range(33):
                size = (width + step) % 61
                dispatch.call("embedding_bag", table, indices[: 2 + step % 2], offsets)
                dispatch.call("lengths_to_offsets", indices[: size + step])
                dispatch.call("quantize_per_tensor", values[0, :size], 1 + width / 7, step % 2)
            try:
                dispatch.call("lengths_to_offsets", [width, -1])
            except ValueError:
                pass
            if width in (5_000, 10_000):
                pages = int(open("/proc/self/statm").read().split()[1])
                print(pages * resource.getpagesize(), sys.getallocatedblocks())
    """
    output = support.run_script(script, env={"DISPATCH_BACKEND": cpu_backend}).stdout
    (early_bytes, early_objects), (late_bytes, late_objects) = (
        map(int, line.split()) for line in output.splitlines()
    )
    # A leak of the smallest allocation in one of the three ops would be 2.6 MB.
    assert late_bytes - early_bytes < 2 << 20
    assert late_objects - early_objects < 4_000
