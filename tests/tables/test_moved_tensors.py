"""What keeps a view of a tensor gives the right result or an error once the tensor has moved."""

import pickle

import numpy as np
import pytest

import support
from dispatch import Table, TableGroup, ops, optim
from support import W

IDS, OFFSETS = np.array([3]), np.array([0, 1])
MOVES = {
    "share_memory": lambda tensor: tensor.share_memory_(),
    "set_": lambda tensor: tensor.set_(tensor.clone()),
    "data": lambda tensor: setattr(tensor, "data", tensor.clone()),
    "resize_": lambda tensor: tensor.resize_(1),
}
CODES, SCALE_BIAS = W.astype(np.uint8), np.float32([[1, 0]] * 4)
VIEWS = {
    "group": (W, lambda tensor: TableGroup([W, tensor], [1])),
    "remapping": (np.arange(4), lambda tensor: TableGroup([W], None, [tensor])),
    "packed": (np.hstack([CODES, SCALE_BIAS.view(np.uint8)]), lambda t: Table.from_packed(t, 8)),
    "codes": (CODES, lambda tensor: Table.from_codes(tensor, SCALE_BIAS)),
    "scale_bias": (SCALE_BIAS, lambda tensor: Table.from_codes(CODES, tensor)),
    "in a group": (CODES, lambda tensor: TableGroup([Table.from_codes(tensor, SCALE_BIAS)])),
    "a slice": (W, lambda tensor: TableGroup([tensor]).map_arrays(lambda data: data[:4])),
}


@pytest.fixture(scope="module")
def torch():
    return support.optional_module("torch")


def look_up(value):
    if isinstance(value, Table):
        return ops.embedding_bag(value, IDS, OFFSETS, include_last_offset=True).tolist()
    return ops.table_batched_embedding_bag(value, IDS, OFFSETS).tolist()


@pytest.mark.parametrize("move", MOVES)
@pytest.mark.parametrize("view", VIEWS)
def test_a_view_of_a_moved_tensor_is_an_error(torch, backend, tmp_path, view, move):
    values, make = VIEWS[view]
    tensor = torch.tensor(values)
    value = make(tensor)
    copies = value.map_arrays(np.copy), pickle.loads(pickle.dumps(value))
    for _ in range(3):
        assert look_up(value) == [[8, 80]]
    MOVES[move](tensor)
    for use in (look_up, pickle.dumps, lambda value: value.save(tmp_path / "saved")):
        with pytest.raises(ValueError, match="has moved.*make the Table"):
            use(value)
    assert [look_up(copy) for copy in copies] == [[[8, 80]]] * 2


def test_an_update_of_a_moved_parameter_is_an_error(torch, backend):
    model = torch.nn.Embedding(4, 2)
    group = TableGroup([model.weight])
    model.share_memory()
    with pytest.raises(ValueError, match=r"tables\[0\] has moved"):
        ops.table_batched_update(group, IDS, OFFSETS, W[:1], optim.SGD(1))


@pytest.mark.parametrize("viewed", [lambda w: w, lambda w: w.detach().numpy()])
def test_autograd_sees_set_rows(torch, viewed):
    weight = torch.nn.Parameter(torch.tensor(W))
    loss = (weight * weight).sum()
    TableGroup([viewed(weight)]).tables[0].set_rows([0], [[5, 6]])
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


def test_optimizer_state_follows_its_tensor(torch, backend):
    weights, squares, adagrad = W.copy(), torch.zeros(4, 2), optim.Adagrad(1)
    adagrad.state = [[squares]]
    for move in ("share_memory", "set_", "data"):
        ops.table_batched_update(weights, IDS, OFFSETS, [[1, 2]], adagrad)
        MOVES[move](squares)
    assert squares[3].tolist() == pickle.loads(pickle.dumps(adagrad)).state[0][0][3].tolist()
    assert squares[3].tolist() == [3, 12]
