"""The registered ops: opcheck, torch.compile, torch.export and the other tracers."""

import copy
import io

import pytest
import torch
from torch import nn
from torch.fx.experimental.proxy_tensor import make_fx
from torch.testing import assert_close
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.checkpoint import checkpoint

import dispatch
import support
from dispatch.optim import Adagrad
from dispatch.torch import TableBatchedEmbeddingBag, convert, embedding_bag, fused_optimizer
from dispatch.torch.row_gradient import has_rows
from support.torch_models import (
    DIM,
    ROWS,
    Model,
    assert_same_pass,
    bags,
    batch,
    gradients,
    loss_of,
    train,
)


class Batched(nn.Module):
    def __init__(self, dtype="float32", **options):
        super().__init__()
        tables = [
            dispatch.Table.from_array(torch.randn(ROWS, dim, device="cpu"), dtype) for dim in (8, 4)
        ]
        self.tables = TableBatchedEmbeddingBag(tables, **options).to(torch.get_default_device())

    def forward(self, ids, lengths, weights=None):
        return self.tables(ids, lengths=lengths, per_sample_weights=weights).tanh()


def features(seed=0, count=4):
    return bags(seed, 2 * count)[0], torch.full((2, count), 3)


class Recorder(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.calls = []

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        if op.namespace == "dispatch":
            self.calls.append((op, args))
        return op(*args, **kwargs or {})


def test_opcheck():
    weights = torch.randn(24, requires_grad=True)
    with Recorder() as recorder:
        train(convert(Model("max")), [], [0])
        loss_of(
            convert(nn.EmbeddingBag(ROWS, DIM, mode="sum"), dtype="int4")(*bags(0, 8), weights)
        ).backward()
        loss_of(Batched()(*features(), weights)).backward()
    for op, args in recorder.calls:
        if "gradient" in op.name():  # These have no derivative of their own.
            args = torch.utils._pytree.tree_map_only(torch.Tensor, torch.Tensor.detach, args)
        torch.library.opcheck(op, args)
        assert (torch.Tag.cudagraph_unsafe in op.tags) == ("gradient" in op.name())
    assert len({op for op, _ in recorder.calls}) == 5


@pytest.mark.parametrize(
    "options", [{"mode": "max"}, {"mode": "mean", "sparse": True, "padding_idx": 3}], ids=str
)
def test_compiled_results_and_gradients_for_any_batch(options):
    original = Model(**options)
    model = convert(copy.deepcopy(original))
    model.compile(fullgraph=True, backend="aot_eager", dynamic=True)
    assert_same_pass(model, original, *batch(0, 4))
    with torch.compiler.set_stance("fail_on_recompile"):
        assert_same_pass(model, original, *batch(1, 37))


def test_compiled_table_batched_gradients():
    eager = Batched(mode=["mean", "sum"])
    model, weights = copy.deepcopy(eager), torch.randn(24)
    model.compile(fullgraph=True, backend="aot_eager")
    assert_same_pass(model, eager, *features(), weights)


@pytest.mark.filterwarnings("ignore::DeprecationWarning:torch")
@pytest.mark.parametrize(
    ("make", "make_batch", "backend"),
    [
        (lambda: convert(Model(padding_idx=1), optimizer=Adagrad(0.1, 0.1)), batch, "inductor"),
        (lambda: Batched(optimizer=Adagrad(0.1, 0.1)), features, "aot_eager"),
    ],
)
def test_compiled_fused_training_follows_a_scheduler(make, make_batch, backend):
    eager = make()
    model = copy.deepcopy(eager)
    model.compile(fullgraph=True, backend=backend)
    for each in (eager, model):
        optimizer = fused_optimizer(each)
        steppers = optimizer, torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.5)
        train(each, steppers, [0], make_batch)
        with torch.compiler.set_stance("fail_on_recompile"):
            train(each, steppers, [1, 2], make_batch)
    assert_close(model.state_dict(), eager.state_dict())
    assert {state["step"].item() for state in optimizer.state.values()} == {3}


@pytest.mark.parametrize("strict", [False, True])
@pytest.mark.parametrize("way", [{}, {"dtype": "int4"}, {"optimizer": Adagrad(0.1)}], ids=str)
def test_an_exported_program_is_saved_and_serves_any_batch(way, strict):
    for model, make_batch, shapes in (
        (Model(), batch, [{0: torch.export.Dim.DYNAMIC}] * 3),
        (Batched(), features, [{0: torch.export.Dim.DYNAMIC}, {1: torch.export.Dim.DYNAMIC}]),
    ):
        convert(model, **way)
        program = torch.export.export(model, make_batch(), dynamic_shapes=shapes, strict=strict)
        assert "torch.ops.dispatch." in program.graph_module.code
        torch.export.save(program, file := io.BytesIO())
        file.seek(0)
        assert_close(torch.export.load(file).module()(*make_batch(1, 9)), model(*make_batch(1, 9)))


@pytest.mark.filterwarnings("ignore::DeprecationWarning:torch", "ignore::torch.jit.TracerWarning")
def test_no_tracer_takes_a_result_for_a_constant():
    table = torch.randn(ROWS, DIM)

    def pooled(ids, offsets):
        return embedding_bag(ids, table, offsets)

    for traced in (make_fx(pooled)(*bags()), torch.jit.trace(pooled, bags())):
        assert_close(traced(*bags(1)), pooled(*bags(1)))


def test_shapes_need_no_memory():
    model = convert(Model(), dtype="int8").half().to("meta")
    result = model.bag(*(tensor.to("meta") for tensor in bags()))
    assert (result.shape, result.dtype, result.is_meta) == ((4, DIM), torch.float16, True)


class Tied(nn.Module):
    """Reads its tables' weights, as language models do."""

    def __init__(self):
        super().__init__()
        self.words, self.places = nn.Embedding(ROWS, DIM), nn.Embedding(ROWS, DIM)
        self.head = nn.Linear(DIM, ROWS)
        self.head.weight = self.words.weight

    def forward(self, ids):
        hidden = self.words(ids) + self.places.weight[: ids.shape[1]] + self.places.weight[ids]
        return self.head(hidden.to(self.words.weight.dtype)) + hidden @ self.words.weight.T


@pytest.mark.filterwarnings("ignore::DeprecationWarning:torch")
@pytest.mark.parametrize(("dtype", "backend"), [("int8", "inductor"), ("bfloat16", "aot_eager")])
def test_code_that_reads_a_stored_weight_compiles_and_exports(dtype, backend):
    eager, ids = convert(Tied(), dtype=dtype), batch()[2]
    model = copy.deepcopy(eager)
    compiled = torch.compile(model, fullgraph=True, backend=backend)
    for result in (results := [compiled(ids), eager(ids)]):
        loss_of(result).backward()
    assert_close(*results)
    assert_close(gradients(model), gradients(eager))
    shapes = [{0: torch.export.Dim.DYNAMIC}]
    program = torch.export.export(eager, (ids,), dynamic_shapes=shapes)
    assert_close(program.module()(ids[:3]), results[1][:3])


def to_onnx(model, inputs):
    runtime = support.optional_module("onnxruntime")
    torch.onnx.export(model, inputs, file := io.BytesIO(), dynamo=False)
    session = runtime.InferenceSession(file.getvalue())
    names = [each.name for each in session.get_inputs()]

    def run(*given):
        arrays = dict(zip(names, (tensor.numpy() for tensor in given), strict=True))
        return torch.from_numpy(session.run(None, arrays)[0])

    return run


def saved(module):
    torch.jit.save(module, file := io.BytesIO())
    return torch.jit.load(io.BytesIO(file.getvalue()))


OTHER_TRACERS = {
    "script": lambda model, _: saved(torch.jit.script(model)),
    "trace": lambda model, inputs: saved(torch.jit.trace(model, inputs)),
    "fx": lambda model, _: torch.fx.symbolic_trace(model),
    "onnx": to_onnx,
}


@pytest.mark.host
@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", OTHER_TRACERS)
@pytest.mark.parametrize("way", [{}, {"dtype": "int8"}, {"optimizer": Adagrad(0.1)}], ids=str)
def test_other_tracers_work_or_say_to_restore(way, name):
    with torch.device("cpu"):
        model, trace = convert(Model(), **way), OTHER_TRACERS[name]
        expected = model(*batch(1))
        if ("dtype" in way and name != "fx") or ("optimizer" in way and name == "script"):
            with pytest.raises(RuntimeError, match="dispatch.torch.restore"):
                trace(model, batch())
            dispatch.torch.restore(model)
        assert_close(trace(model, batch())(*batch(1)), expected)


class Scaled(nn.Embedding):
    def forward(self, ids):
        return 2 * nn.functional.embedding(ids, self.weight)


@pytest.mark.host
@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", ["script", "trace", "onnx"])
def test_a_stored_weight_in_anothers_module_says_to_restore(name):
    with torch.device("cpu"):
        model, ids = convert(nn.Sequential(Scaled(ROWS, DIM)), dtype="int8"), batch()[2]
        with pytest.raises(RuntimeError, match="dispatch.torch.restore"):
            OTHER_TRACERS[name](model, (ids,))
        assert_close(OTHER_TRACERS[name](dispatch.torch.restore(model), (ids,))(ids), model(ids))


DENSE = ("head", "sliced")  # Those whose gradients are not rows.


class Reused(nn.Module):
    """Tables looked up once, for maxima, thrice, in a checkpoint too, and beside a slice."""

    def __init__(self):
        super().__init__()
        self.once = nn.EmbeddingBag(ROWS, DIM, mode="mean", padding_idx=1)
        self.maxima = nn.EmbeddingBag(ROWS, DIM, mode="max")
        self.thrice, self.saved, self.sliced = (nn.Embedding(ROWS, DIM) for _ in range(3))

    def forward(self, ids, offsets, words):
        again = checkpoint(self.saved, ids, use_reentrant=False)
        rows = [self.thrice(ids // step) for step in (1, 2, 4)] + [self.saved(ids // 2), again]
        beside = self.sliced(ids), self.sliced.weight[:2], self.sliced(ids // 2)
        return torch.cat([self.once(ids, offsets), self.maxima(ids, offsets), *rows, *beside])


@pytest.mark.host
@pytest.mark.filterwarnings("ignore::DeprecationWarning:torch")
@pytest.mark.parametrize(
    ("make", "make_batch", "backend"),
    [
        (lambda rule: convert(Reused(), optimizer=rule), batch, "inductor"),
        (lambda rule: convert(Model(), dtype="bfloat16", optimizer=rule), batch, "aot_eager"),
        (lambda rule: Batched(optimizer=rule, mode=["max", "sum"]), features, "aot_eager"),
    ],
)
def test_a_compiled_rule_holds_a_large_tables_gradient_as_rows(
    make, make_batch, backend, monkeypatch
):
    monkeypatch.setattr("dispatch.torch.modules.MOST_COMPILED_DENSELY", 0)
    with torch.device("cpu"):
        eager = make(Adagrad(0.1, 0.1))
        model = copy.deepcopy(eager)
        model.compile(fullgraph=True, backend=backend)
        for each in (eager, model):
            fused = fused_optimizer(each)
            for step in range(2):
                for seed in (step, step + 2):
                    loss_of(each(*make_batch(seed))).backward()
                nn.utils.clip_grad_norm_(each.parameters(), 1)
                tables = (p for n, p in each.named_parameters() if not n.startswith(DENSE))
                assert all(has_rows(table.grad) for table in tables)
                fused.step()
    assert_close(model.state_dict(), eager.state_dict())


@pytest.mark.host
@pytest.mark.filterwarnings("ignore::DeprecationWarning:torch")
@pytest.mark.parametrize(("dtype", "backend"), [(None, "inductor"), ("bfloat16", "aot_eager")])
def test_a_compiled_table_that_is_used_twice_keeps_its_sparse_gradient(dtype, backend):
    def twice(module, ids):
        return module(ids), module(ids // 3)

    with torch.device("cpu"):
        eager = convert(nn.Embedding(ROWS, DIM, sparse=True, padding_idx=2), dtype=dtype)
        module, compiled = copy.deepcopy(eager), torch.compile(twice, backend=backend, dynamic=True)
        for count, used in ((5, 2), (9, 1)):
            for each, look_up in ((eager, twice), (module, compiled)):
                sum(map(loss_of, look_up(each, torch.arange(count))[:used])).backward()
            assert module.weight.grad.is_sparse
            assert_close(module.weight.grad.to_dense(), eager.weight.grad.to_dense())


def test_a_compiled_table_may_be_written_between_its_sparse_uses():
    def twice(weight, ids):
        table = weight.clone()
        first = dispatch.torch.embedding(ids, table, sparse=True)
        return first + dispatch.torch.embedding(ids // 2, table.mul_(3), sparse=True)

    weight, ids = torch.randn(ROWS, DIM, requires_grad=True), torch.arange(5)
    look_ups = twice, torch.compile(twice, backend="aot_eager", fullgraph=True)
    assert_close(
        *(torch.autograd.grad(f(weight, ids).sum(), weight)[0].to_dense() for f in look_ups)
    )
