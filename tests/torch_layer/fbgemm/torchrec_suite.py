"""The sharding tests in TorchRec's wheel, over gloo. `FBGEMM_SIDE=fbgemm` runs them on FBGEMM.

python -m unittest -v torchrec_suite
"""

import multiprocessing
import os
import sys
import types

import hypothesis
import torch

from support import fbgemm_sides

fbgemm_sides.choose(os.environ.get("FBGEMM_SIDE", "dispatch"))
# Each rank is forked from a process that has made the choice above, and imported TorchRec.
multiprocessing.set_forkserver_preload([__name__])
torch.manual_seed(0)
hypothesis.settings.register_profile("same examples", derandomize=True, database=None)
hypothesis.settings.load_profile("same examples")
# They import this, which the wheel lacks, but do not use it.
sys.modules["torchrec.distributed.tests.test_sequence_model"] = types.SimpleNamespace(
    TestEmbeddingCollectionSharder=None
)

from torchrec.distributed.test_utils import test_model_parallel as ranks  # noqa: E402
from torchrec.distributed.test_utils import test_model_parallel_base as one_rank  # noqa: E402


class TwoRanks(ranks._ModelParallelBase):
    backend = "gloo"


class SparseOnly(one_rank.ModelParallelSparseOnlyBase):
    backend = "gloo"


class StateDicts(one_rank.ModelParallelStateDictBase):
    backend = "gloo"
