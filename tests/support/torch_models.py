"""Small models and batches for the tests of dispatch.torch."""

import io

import torch
from torch import nn
from torch.testing import assert_close

from dispatch.torch import fused_optimizer

ROWS, DIM = 30, 8


class Model(nn.Module):
    def __init__(self, mode="sum", **options):
        super().__init__()
        self.bag = nn.EmbeddingBag(ROWS, DIM, mode=mode, **options)
        self.word = nn.Embedding(ROWS, DIM, **options)
        self.head = nn.Linear(DIM, 1, dtype=options.get("dtype"))

    def forward(self, ids, offsets, words):
        return self.head((self.bag(ids, offsets) * self.word(words).sum(1)).tanh())


def random_ids(seed, *shape, below=ROWS):
    generator = torch.Generator().manual_seed(seed)
    ids = torch.randint(below, shape, generator=generator, device="cpu")
    return ids.to(torch.get_default_device())


def bags(seed=0, count=4):
    """Flat ids, and the starts of bags of which the first is empty."""
    return random_ids(seed, 3 * count), (torch.arange(count) * 3 - 3).clamp(min=0)


def batch(seed=0, count=4):
    return *bags(seed, count), random_ids(seed + 1000, count, 2)


def loss_of(result):
    """Its gradient differs from place to place."""
    factors = torch.arange(result.numel(), device=result.device).sin().view(result.shape)
    return (result.float() * factors).sum()


def train(model, optimizers, seeds, make_batch=batch):
    """With no `optimizers`, it steps the model's rules, if it has any."""
    has_rules = any(name.endswith("optimizer") for name, _ in model.named_modules())
    optimizers = optimizers or ([fused_optimizer(model)] if has_rules else [])
    for seed in seeds:
        loss_of(model(*make_batch(seed))).backward()
        for optimizer in optimizers:
            optimizer.step()
        model.zero_grad()


def gradients(model):
    return {
        name: p.grad if p.grad is None else p.grad.to_dense()
        for name, p in model.named_parameters()
    }


def assert_same_pass(ours, theirs, *inputs, **tolerance):
    """The same results and the same gradients."""
    results = [model(*inputs) for model in (ours, theirs)]
    assert_close(*results, **tolerance)
    for result in results:
        loss_of(result).backward()
    assert_close(gradients(ours), gradients(theirs), **tolerance)


def assert_same_weights(ours, theirs):
    assert_close(dict(ours.named_parameters()), dict(theirs.named_parameters()))


def assert_same_bits(ours, theirs):
    assert_close(ours, theirs, rtol=0, atol=0)


def through_a_file(value, **options):
    file = io.BytesIO()
    torch.save(value, file)
    file.seek(0)
    return torch.load(file, **{"weights_only": True, **options})
