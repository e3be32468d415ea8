"""A signal during an update waits for the whole step."""

import signal

import numpy as np
import pytest

import dispatch
from dispatch.optim import Step


def leave(number, frame):
    raise SystemExit


@pytest.mark.parametrize(
    ("number", "handler", "error"),
    [
        (signal.SIGINT, signal.default_int_handler, KeyboardInterrupt),
        (signal.SIGTERM, leave, SystemExit),
    ],
)
def test_the_step_is_recorded_and_then_the_handler_runs(
    backend, monkeypatch, request, number, handler, error
):
    earlier = signal.signal(number, handler)
    request.addfinalizer(lambda: signal.signal(number, earlier))
    commit = Step.commit

    def commit_after_a_signal(step):
        signal.raise_signal(number)  # The rows are written by now.
        commit(step)

    monkeypatch.setattr(Step, "commit", commit_after_a_signal)
    table, optimizer = np.ones((2, 2), np.float32), dispatch.optim.Adam(0.5)
    with pytest.raises(error):
        dispatch.ops.table_batched_update([table], [1], [0, 1], [[2, -2]], optimizer)
    np.testing.assert_allclose(table, [[1, 1], [0.5, 1.5]], rtol=1e-5)
    np.testing.assert_allclose(optimizer.state[0][0], [[0, 0], [0.2, -0.2]], rtol=1e-5)
    assert optimizer.step == 1 and signal.getsignal(number) is handler
