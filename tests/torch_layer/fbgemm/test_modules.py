"""What the three modules do beyond FBGEMM's on a CPU, and what they refuse. No FBGEMM is needed."""

import copy
import gc
import io
import weakref

import pytest
import torch
from torch import nn
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint

from dispatch.torch.fbgemm.enums import BoundsCheckMode as Bounds
from dispatch.torch.fbgemm.enums import ComputeDevice, EmbeddingLocation, PoolingMode
from dispatch.torch.fbgemm.enums import EmbOptimType as Rule
from dispatch.torch.fbgemm.enums import SparseType as Kind
from dispatch.torch.fbgemm.enums import WeightDecayMode as Decay
from dispatch.torch.fbgemm.inference import IntNBitTableBatchedEmbeddingBagsCodegen as IntNBit
from dispatch.torch.fbgemm.split import SplitTableBatchedEmbeddingBagsCodegen as Split
from dispatch.torch.fbgemm.trained import DenseTableBatchedEmbeddingBagsCodegen as Dense

SHAPES, FEATURES = [(5, 4), (3, 8)], [0, 1, 1]


def home():
    if torch.get_default_device().type == "cpu":
        return EmbeddingLocation.HOST, ComputeDevice.CPU
    return EmbeddingLocation.DEVICE, ComputeDevice.CUDA


def split(shapes=SHAPES, features=FEATURES, **options):
    module = Split([(*shape, *home()) for shape in shapes], features, **options)
    module.init_embedding_weights_uniform(-1, 1)
    return module


def dense(**options):
    return Dense(SHAPES, FEATURES, use_cpu=home()[0] is EmbeddingLocation.HOST, **options)


def quantized(**options):
    specs = [("a", 5, 4, Kind.INT8, home()[0]), ("b", 3, 8, Kind.INT4, home()[0])]
    module = IntNBit(specs, FEATURES, **{"output_dtype": Kind.FP32} | options)
    module.fill_random_weights()
    for _, scales, biases in module.split_embedding_weights_with_scale_bias(2):
        scales.fill_(0.25), biases.fill_(-1)
    return module


def bags():
    return torch.tensor([0, 0, 1, 2, 1]), torch.tensor([0, 2, 2, 3, 3, 4, 5])


def state(module):
    return copy.deepcopy(dict(module.state_dict()))


def step(module):
    module(*bags()).float().sin().sum().backward()


def test_adam_steps_the_used_rows_as_adamw_does():
    module = split([(3, 4)], [0], optimizer=Rule.ADAM, weight_decay=0.1, beta1=0.5, eps=0.01)
    weight = nn.Parameter(module.split_embedding_weights()[0].clone())
    optimizer = torch.optim.AdamW([weight], 0.01, (0.5, 0.999), 0.01, 0.1)
    for _ in range(3):
        optimizer.zero_grad()
        weight.sin().sum().backward()
        optimizer.step()
        module(torch.arange(3), torch.arange(4)).sin().sum().backward()
    assert_close(module.split_embedding_weights(), [weight])
    moments = {name: optimizer.state[weight][name] for name in ("exp_avg", "exp_avg_sq")}
    assert_close(module.get_optimizer_state(), [moments])


def test_adam_resumes_only_with_its_step_count():
    first, second, third = (split(optimizer=Rule.ADAM) for _ in range(3))
    step(first), step(first)
    second.load_state_dict(first.state_dict())
    third.load_state_dict(first.state_dict() | {"iter": torch.tensor([0])})
    with pytest.raises(RuntimeError, match="set_optimizer_step"):
        step(third)
    third.set_optimizer_step(2)
    step(first), step(second), step(third)
    assert_close([state(second), state(third)], [state(first)] * 2, atol=0, rtol=0)


@pytest.mark.parametrize("kind", [Kind.FP16, Kind.BF16])
def test_steps_too_small_for_16_bits_add_up(kind):
    module = split([(1, 256)], [0], weights_precision=kind, output_dtype=kind, learning_rate=1e-4)
    (table,) = module.split_embedding_weights()
    table.fill_(1.5)
    for _ in range(200):
        (result := module(torch.tensor([0]), torch.tensor([0, 1]))).sum().backward()
    assert result.dtype is table.dtype is kind.as_dtype()
    assert abs(table.float().mean() - 1.48) < 0.003 and table.float().std() < 0.03


@pytest.mark.host
@pytest.mark.parametrize("make", [split, quantized])
@pytest.mark.parametrize("mode", Bounds)
def test_bounds(make, mode):
    module, (ids, offsets) = make(bounds_check_mode=mode), bags()
    twin, before, bad = copy.deepcopy(module), state(module), torch.tensor([0, 5, -1, 2, 1])
    if mode.name.endswith(("FATAL", "NONE")):
        with pytest.raises(IndexError, match="5"):
            module(bad, offsets)
        assert_close(state(module), before)
        return
    with pytest.warns(match="5") if "WARNING" in mode.name else torch.enable_grad():
        result = module(bad, offsets)
    expected = twin(ids[[0, 3, 4]], torch.tensor([0, 1, 1, 1, 1, 2, 3]))
    assert_close(result, expected)
    if make is split:
        (result.sin() + expected.sin()).sum().backward()
    assert_close(state(module), state(twin))


def test_a_backward_that_fails_steps_nothing_and_leaks_nothing():
    first, second = split(), split(optimizer=Rule.EXACT_ADAGRAD)
    before, early, seen = [state(first), state(second)], first(*bags()), []
    late = second(*bags())
    late.register_hook(lambda grad: seen.append(weakref.ref(grad)))
    early.register_hook(lambda grad: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        (early.sin() + late.sin()).sum().backward()
    assert_close([state(first), state(second)], before, atol=0, rtol=0)
    step(first)
    gc.collect()
    assert_close(state(second), before[1], atol=0, rtol=0)
    assert (first.iter.item(), second.iter.item(), seen[0]()) == (1, 0, None)


def test_a_scaled_gradient_never_steps(device):
    module, off = split(), torch.amp.GradScaler(device, enabled=False)
    before, loss = state(module), module(*bags()).sum()
    with pytest.raises(NotImplementedError, match="GradScaler"):
        torch.amp.GradScaler(device).scale(loss).backward()
    assert_close(state(module), before, atol=0, rtol=0)
    off.scale(module(*bags()).sum()).backward()
    assert module.iter == 1


@pytest.mark.parametrize("reentrant", [False, True])
def test_activation_checkpoints_step_once(reentrant):
    module, scale = split(), torch.ones((), requires_grad=True)
    step(twin := copy.deepcopy(module))
    result = checkpoint(lambda scale: module(*bags()) * scale, scale, use_reentrant=reentrant)
    result.sin().sum().backward()
    assert_close(state(module), state(twin))


def test_a_frozen_module_gives_its_weights_a_gradient_and_takes_no_step():
    module, weights = split().requires_grad_(False), torch.ones(5, requires_grad=True)
    before, (first, second) = state(module), module.split_embedding_weights()
    module(*bags(), weights).sum().backward()
    assert_close(weights.grad, torch.cat([first[[0, 0]].sum(1), second[[1, 2, 1]].sum(1)]))
    assert_close(state(module), before, atol=0, rtol=0)


def test_dense_gradients_add_up_and_stay_apart():
    module, stepped = dense(), split(learning_rate=1)
    stepped.init_embedding_weights_uniform(0, 0)
    gradients, sizes = [], [[2, 0], [0, 1], [1, 2]]
    for grad in torch.randn(2, 40):
        result = module(*bags(), batch_size_per_feature_per_rank=sizes)
        gradients += torch.autograd.grad(result, module.weights, grad)
        stepped(*bags(), batch_size_per_feature_per_rank=sizes).backward(-grad)
    expected = torch.cat([table.flatten() for table in stepped.split_embedding_weights()])
    assert_close(sum(gradients), expected)
    gradients.clear()
    step(module)
    once = module.weights.grad.clone()
    step(module), step(module)
    assert_close(module.weights.grad, 3 * once)
    result = module(*bags(), torch.ones(5, requires_grad=True))
    module.init_embedding_weights_uniform(0, 1)
    with pytest.raises(RuntimeError, match="modified by an inplace"):
        result.sum().backward()


def test_state_of_another_type_is_refused_before_a_step():
    with pytest.raises(TypeError, match="state must stay float32"):
        split(optimizer=Rule.EXACT_ADAGRAD).half()(*bags())


def test_a_shard_may_have_no_rows_and_a_batch_no_samples():
    module = split([(0, 4), (2, 4)], [0, 1], optimizer=Rule.EXACT_ROWWISE_ADAGRAD)
    expected = torch.cat([torch.zeros(4), module.split_embedding_weights()[1][1]])[None]
    assert_close(result := module(torch.tensor([1]), torch.tensor([0, 0, 1])), expected)
    empty = module(torch.tensor([], dtype=torch.int64), torch.tensor([0]))
    (result.sum() + empty.sum()).backward()
    assert empty.shape == (0, 8)
    assert [own["sum"].tolist() for own in module.get_optimizer_state()] == [[], [0, 1]]


def test_modules_share_one_vbe_output():
    modules, sizes = [split(), split([(4, 12)], [0])], [[[1, 2], [2, 0], [1, 1]], [[0, 3]]]
    twins, places = copy.deepcopy(modules), [[[0, 4, 20], [28, 36, 36]], [[28], [44]]]
    given = [(torch.arange(n) % 3, torch.arange(n + 1)) for n in (7, 3)]
    out = torch.empty(80)
    for module, own, counts, starts in zip(modules, given, sizes, places, strict=True):
        options = {"vbe_output": out, "vbe_output_offsets": torch.tensor(starts)}
        assert module(*own, batch_size_per_feature_per_rank=counts, **options) is out
    apart = [m(*own, None, None, n) for m, own, n in zip(twins, given, sizes, strict=True)]
    assert_close(out, torch.cat(apart))
    (out.sin() + torch.cat(apart).sin()).sum().backward()
    assert_close([*map(state, modules)], [*map(state, twins)])


@pytest.mark.parametrize(
    ("sizes", "places", "message"),
    [
        ([[2], [2]], None, "each of the 3 features"),
        ([[2], [5], [-1]], None, "a count for each rank"),
        ([[2], [2], [3]], None, "counts 7 bags"),
        ([[2], [2], [2]], [0, 8, 24], r"shape \[1, 3\]"),
        ([[2], [2], [2]], [[0, 4, 24]], "on one another"),
        ([[2], [2], [2]], [[0, 8, 28]], "outside"),
        (None, [[0, 8, 24]], "is for pooled bags with"),
    ],
)
def test_bad_variable_batches(sizes, places, message):
    out = {} if places is None else {"vbe_output": torch.empty(40)}
    out |= {} if places is None else {"vbe_output_offsets": torch.tensor(places)}
    with pytest.raises(ValueError, match=message):
        split()(*bags(), batch_size_per_feature_per_rank=sizes, **out)


def test_evicted_rows_and_their_state_become_zeros():
    step(module := split(optimizer=Rule.EXACT_ROWWISE_ADAGRAD))
    tables, states = copy.deepcopy((module.split_embedding_weights(), module.get_optimizer_state()))
    module.reset_embedding_weight_momentum(*map(torch.tensor, ([0, 2], [0, 1, 2], [1], [1])))
    tables[1][2], states[1]["sum"][2] = 0, 0
    assert_close((module.split_embedding_weights(), module.get_optimizer_state()), (tables, states))


@pytest.mark.parametrize(
    ("make", "options", "name"),
    [
        (split, {"optimizer": Rule.LAMB}, "optimizer=LAMB"),
        (split, {"optimizer": Rule.NONE}, "optimizer=NONE"),
        (split, {"weights_precision": Kind.INT8}, "weights_precision=INT8"),
        (split, {"output_dtype": Kind.INT8}, "output_dtype=INT8"),
        (split, {"weights_precision": Kind.FP16, "stochastic_rounding": False}, "stochastic"),
        (split, {"momentum": 0.9}, "momentum"),
        (split, {"max_norm": 1.0}, "max_norm"),
        (split, {"weight_decay": 0.1}, "weight_decay for SGD"),
        (split, {"optimizer": Rule.EXACT_ROWWISE_ADAGRAD, "weight_decay": 0.1}, "Mode.NONE"),
        (split, {"optimizer": Rule.ADAM, "weight_decay_mode": Decay.COUNTER}, "Mode.COUNTER"),
        (split, {"optimizer_state_dtypes": {"momentum1": Kind.BF16}}, "optimizer_state_dtypes"),
        (split, {"enable_raw_embedding_streaming": True}, "enable_raw_embedding_streaming"),
        (dense, {"use_mtia": True}, "use_mtia"),
        (quantized, {"reverse_qparam": True}, "reverse_qparam"),
        (quantized, {"scale_bias_size_in_bytes": 8}, "scale_bias_size_in_bytes"),
        (Split, {"embedding_specs": [(4, 4, EmbeddingLocation(2), 1)]}, "MANAGED_CACHING"),
        (IntNBit, {"embedding_specs": [("a", 4, 4, Kind.FP8, 3)]}, "SparseType=FP8"),
    ],
)
def test_what_we_lack_is_refused_by_name(make, options, name):
    with pytest.raises(NotImplementedError, match=f"stands in for FBGEMM.*{name}"):
        make(**options)


def test_bad_settings_and_weights_change_nothing():
    module, served = split(), quantized()
    with pytest.raises(ValueError, match="lr must be finite"):
        module.set_learning_rate(float("nan"))
    with pytest.raises(NotImplementedError, match="lower_bound"):
        module.update_hyper_parameters({"lr": 1, "lower_bound": 1})
    with pytest.raises(AttributeError, match="lacks Split.*get_uvm_cache_stats"):
        module.get_uvm_cache_stats()
    with pytest.raises(ValueError, match="of other tables: its D_offsets"):
        module.load_state_dict(split([(3, 8), (5, 4)]).state_dict())
    with pytest.raises(ValueError, match="must name each of the 2 tables"):
        split(features=[0, 2])
    with pytest.raises(ValueError, match="one width"):
        split(pooling_mode=PoolingMode.NONE)
    assert module.get_learning_rate() == 0.01
    before, other = served(*bags()), quantized().split_embedding_weights()
    with pytest.raises(ValueError, match=r"table b takes uint8\[3, 4\] and uint8\[3, 4\], not"):
        served.assign_embedding_weights([other[0], (other[1][0][:1], other[1][1])])
    rows = torch.zeros(1, 8, dtype=torch.uint8)
    with pytest.raises(IndexError, match="table b has 3 rows"):
        served.embedding_inplace_update([0, 1], [[0], [-1]], [rows, rows])
    assert_close(served(*bags()), before, atol=0, rtol=0)


@pytest.mark.parametrize("make", [split, dense, quantized])
def test_compiled_and_exported(make):
    module = make()
    twin, compiled = copy.deepcopy(module), torch.compile(module, backend="aot_eager")
    if make is not quantized:
        step(compiled), step(twin)
        assert_close(state(module), state(twin))
        assert_close(*([p.grad for p in each.parameters()] for each in (module, twin)))
    with torch.no_grad():
        torch.export.save(torch.export.export(module, bags()), file := io.BytesIO())
        assert_close(torch.export.load(file).module()(*bags()), twin(*bags()))
        whole = torch.compile(module, backend="aot_eager", fullgraph=True)
        assert_close(whole(*bags()), twin(*bags()))


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::torch.jit.TracerWarning")
@pytest.mark.parametrize("trace", [torch.export.export, torch.jit.trace])
def test_a_trace_that_would_lose_the_step_is_refused(trace):
    with pytest.raises(NotImplementedError, match="torch.no_grad"):
        trace(split(), bags())
