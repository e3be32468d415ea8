"""`make gpu-check` runs this in a process of its own, which has not loaded FBGEMM."""

import pytest
import torch
from torch.utils._pytree import tree_map_only

from dispatch.torch.fbgemm import install
from support.fbgemm_calls import CALLS, Draw

FOR_THE_HOST = {"create_zch_buffer", "new_unified_tensor", "zero_collision_hash"}


def test_each_op_gives_what_it_gives_on_the_host(device):
    if device == "cpu":
        pytest.skip("it needs a GPU")
    install()
    for name in sorted(CALLS.keys() - FOR_THE_HOST):
        op = getattr(torch.ops.fbgemm, name)
        for seed in range(5):
            with torch.device("cpu"):
                expected = op(*(args := CALLS[name](Draw(seed))))
            found = op(*tree_map_only(torch.Tensor, lambda x: x.to(device), args))
            note = f"{name}, seed {seed}: {{}}".format
            torch.testing.assert_close(found, expected, check_device=False, msg=note)
