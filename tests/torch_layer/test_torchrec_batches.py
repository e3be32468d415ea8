"""A converted collection on the tests' device, against TorchRec's own on the CPU.

TorchRec's kernels for a GPU are another package, and the converted one must need none of them.
"""

import copy

import pytest
import torch
from torch.testing import assert_close

import support
from dispatch.torch import convert
from support.torch_models import ROWS, gradients, loss_of, random_ids

torchrec = support.optional_module("torchrec")


@pytest.mark.parametrize("is_weighted", [False, True])
@pytest.mark.parametrize(
    ("keys", "shared"),
    [("abc", []), ("cab", []), ("axbc", []), ("abc", ["a"])],
    ids=["in order", "another order", "an extra key", "a shared feature"],
)
def test_results_and_gradients(device, keys, shared, is_weighted):
    with torch.device("cpu"):
        configs = [
            torchrec.EmbeddingBagConfig(ROWS, 8, "first", feature_names=["a"]),
            torchrec.EmbeddingBagConfig(ROWS, 16, "second", feature_names=["b", "c", *shared]),
        ]
        original = torchrec.EmbeddingBagCollection(configs, is_weighted)
        on_device = copy.deepcopy(original).to(device)
        lengths = random_ids(0, 5 * len(keys), below=4).int().cpu()
        ids = random_ids(1, int(lengths.sum())).cpu()
        batch = ids, ids.cos() if is_weighted else None, lengths
        theirs = original(torchrec.KeyedJaggedTensor(list(keys), *batch)).values()
        loss_of(theirs).backward()
    moved = (None if tensor is None else tensor.to(device) for tensor in batch)
    module = convert(on_device)
    assert type(module) is not type(original)
    ours = module(torchrec.KeyedJaggedTensor(list(keys), *moved)).values()
    loss_of(ours).backward()
    assert ours.device.type == device
    assert_close((ours, gradients(module)), (theirs, gradients(original)), check_device=False)
