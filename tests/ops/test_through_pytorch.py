"""A quick look at dispatch.torch on each backend. `make test-torch` has the rest."""

import copy

import pytest

import dispatch
import support


@pytest.fixture
def models():
    support.optional_module("torch").manual_seed(0)
    support.optional_module("dispatch.torch")
    return support.optional_module("support.torch_models")


def test_a_converted_model_gives_the_same_results_and_gradients(models, backend):
    original = models.Model("max")
    models.assert_same_pass(
        dispatch.torch.convert(copy.deepcopy(original)), original, *models.batch()
    )


def test_a_fused_step_follows_the_gradient(models, backend):
    original = models.Model("mean")
    model = dispatch.torch.convert(copy.deepcopy(original), optimizer=dispatch.optim.SGD(0.5))
    for each in (model, original):
        models.loss_of(each(*models.batch())).backward()
    dispatch.torch.fused_optimizer(model).step()
    for table in (original.bag.weight, original.word.weight):
        table.data -= 0.5 * table.grad
    models.assert_same_weights(model, original)
