"""What each release wrote opens, gives the results that it gave then, and trains on alike."""

import pytest
import torch
from torch.testing import assert_close

import support
from dispatch.torch import fused_optimizer
from support.stored_models import SERVED, TRAINED, exported_inputs, train

pytestmark = pytest.mark.host

STORED = support.ROOT / "tests/stored"


@pytest.fixture(params=["v1", "v2"])
def version(request):
    return request.param


@pytest.fixture
def stored(version):
    types = support.optional_module("torchrec.tensor_types")

    def load(kind):
        with torch.serialization.safe_globals([types.UInt4Tensor]):
            return torch.load(STORED / f"torch-{kind}-{version}.pt", weights_only=kind == "states")

    return load


@pytest.mark.parametrize("name", SERVED)
def test_a_checkpoint_and_a_pickle_give_their_results(name, stored):
    (make, run), saved, pickled = SERVED[name], stored("states")[name], stored("modules")[name]
    model = make(1)
    model.load_state_dict(saved["state"])
    assert_close(run(model), saved["result"])
    assert_close(run(pickled["model"]), saved["result"])


@pytest.mark.parametrize("name", TRAINED)
def test_training_resumes_from_a_checkpoint_and_from_a_pickle(name, stored):
    (make, run), saved, pickled = TRAINED[name], stored("states")[name], stored("modules")[name]
    model = make(1)
    model.load_state_dict(saved["state"])
    fused = fused_optimizer(model)
    fused.load_state_dict(saved["fused"])
    for each in ((model, fused), (pickled["model"], pickled["fused"])):
        train(*each, run, 2)
        assert_close(run(each[0]), saved["result"])


def test_an_exported_program_serves_another_batch(version, stored):
    program = torch.export.load(STORED / f"torch-program-{version}.pt2").module()
    assert_close(program(*exported_inputs(5)), stored("states")["program"]["result"])
