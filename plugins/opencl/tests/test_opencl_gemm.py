"""GEMM's configurations. Oclgrind runs this file too."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import dispatch
from dispatch.plugin import Launch
from dispatch.runtime import registry

LENGTHS = (2, 3, 4, 8, 16)
pytestmark = pytest.mark.usefixtures("device")


def bound(op, config, *args):
    (kernel,) = (kernel for kernel in registry.installed()["opencl"].kernels if kernel.op == op)
    return kernel.bind(dispatch.explain(op, *args).signature, Launch(1, config))


def integers(rng, shape, dtype=np.float32):
    """Their products sum exactly."""
    return rng.integers(-9, 9, shape).astype(dtype)


def varied_configs(count):
    """Any 24 in a row hold every m0, n0 and k0 of each strategy, and every set of flags."""
    for turn in range(count):
        step = turn // 3
        config = {"m0": 1 + (turn * 5 + 2) % 8, "n0": LENGTHS[(turn + 1) % 5]}
        config["k0"] = LENGTHS[(2 * turn + turn // 15) % 5]
        if turn % 3 < 2:
            config |= {
                "h0": 3 - step % 3,
                "interleave_rhs": ~step & 1,
                "transpose_rhs": step >> 1 & 1,
            }
        if turn % 3 == 0:
            config |= {"v0": 2 + step % 2, "interleave_lhs": step >> 2 & 1}
        yield {"strategy": ("reshaped", "reshaped_only_rhs", "native")[turn % 3], **config}


def test_configurations_beyond_the_tuned_ones(rng, device):
    is_quick_to_build = "Oclgrind" in device.name
    for turn, config in enumerate(varied_configs(24 if is_quick_to_build else 3)):
        op, dtype, rest = (
            ("gemm", np.float32, [None]) if turn % 4 < 3 else ("gemm_int8", np.int8, [0, 0])
        )
        a, b = integers(rng, (2, 11, 35), dtype), integers(rng, (2, 35, 37), dtype)
        for right, plain in ((b, b), (dispatch.pack(b[0]), b[0])):
            operands = dispatch.to_device((a, right), "opencl")
            result = bound(op, config, *operands)(*operands, *rest)
            assert_array_equal(result.to_host(), a.astype(int) @ plain, err_msg=str(config))


@pytest.mark.parametrize(
    ("interleave", "transpose", "order"),
    [(0, 0, "Nkhjn"), (1, 0, "Nkjhn"), (0, 1, "Nkhnj"), (1, 1, "Nknhj")],
)
def test_the_parameters_lay_the_right_side_out(rng, interleave, transpose, order):
    b = np.arange(8 * 12, dtype=np.float32).reshape(8, 12)
    a, packed = dispatch.to_device((integers(rng, (2, 8)), dispatch.pack(b)), "opencl")
    config = {"strategy": "reshaped_only_rhs", "m0": 2, "n0": 2, "k0": 4, "h0": 3}
    config |= {"interleave_rhs": interleave, "transpose_rhs": transpose}
    assert_array_equal(bound("gemm", config, a, packed)(a, packed, None).to_host(), a.to_host() @ b)
    (blocks,) = packed.data.memory.derived.values()
    assert_array_equal(
        blocks.to_host()[0], np.einsum(f"kjNhn->{order}", b.reshape(2, 4, 2, 3, 2)).ravel()
    )


def test_only_a_packed_matrix_is_reshaped_once(rng, launches):
    a, b, other = (integers(rng, (20, 20)) for _ in range(3))
    left, right, packed = dispatch.to_device((a, b, dispatch.pack(b)), "opencl")
    for _ in range(2):
        assert_array_equal(dispatch.ops.gemm(left, packed).to_host(), a @ b)
    assert launches == ["reshape_rhs", "gemm", "gemm"]
    dispatch.ops.gemm(left, right)
    dispatch.ops.gemm(left, other, out=right)
    assert_array_equal(dispatch.ops.gemm(left, right).to_host(), a @ (a @ other))


def test_the_defaults_of_a_gpu(rng, device, monkeypatch):
    monkeypatch.setattr(device, "kind", "gpu")
    a, b = integers(rng, (19, 9)), integers(rng, (9, 70))
    operands = dispatch.to_device((a, b), "opencl")
    config = dispatch.explain("gemm", *operands).config
    assert config["interleave_rhs"] and config["h0"] == 16
    for strategy in ("reshaped_only_rhs", "reshaped"):
        result = bound("gemm", {"strategy": strategy}, *operands)(*operands, None)
        assert_array_equal(result.to_host(), a @ b)


@pytest.mark.parametrize(
    ("config", "reason"),
    [
        ({"strategy": "fastest"}, "one of native, reshaped_only_rhs, reshaped, not 'fastest'"),
        ({"m0": 9}, "m0 must be from 1 to 8, not 9"),
        ({"n0": 5}, r"n0 must be one of \(2, 3, 4, 8, 16\), not 5"),
        ({"k0": "4"}, "k0 must be .* not '4'"),
        ({"strategy": "reshaped", "v0": 0}, "v0 must be from 1"),
        ({"strategy": "reshaped", "transpose_rhs": 2}, "transpose_rhs must be one of"),
        ({"strategy": "native", "h0": 2}, "native has no h0; it takes m0, n0, k0"),
        ({"mc": 96}, "has no mc"),
        ({"strategy": "reshaped", "export_to_cl_image_rhs": 1}, "image_rhs is not supported"),
    ],
)
def test_a_configuration_is_refused_with_a_reason(config, reason):
    a = dispatch.to_device(np.ones((3, 3), np.float32), "opencl")
    with pytest.raises(dispatch.BackendError, match=reason):
        bound("gemm", config, a, a)
