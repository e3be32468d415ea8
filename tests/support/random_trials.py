"""Holds a backend to the reference on one random call."""

import re
import traceback
import warnings

import numpy as np
from hypothesis import note

import dispatch
from dispatch.runtime import registry
from dispatch.runtime.spec import Case
from dispatch.testing import arrangements
from dispatch.testing.case_run import ARRANGEMENTS, CaseRun
from support import random_calls
from support.draws import Draws
from support.spoiling import spoiled

# Why a backend may refuse a valid call.
DECLINED = "float64|not contiguous|uneven"


def outcome_on_reference(op, arguments):
    """A case that expects the reference's error or warning, word for word."""
    copy = arrangements.arranged(arguments, np.ndarray.copy)
    try:
        with warnings.catch_warnings(record=True, action="always") as caught:
            dispatch.call(op, *copy.args, backend="numpy", **copy.kwargs)
    except (TypeError, ValueError, IndexError) as error:
        source = traceback.extract_tb(error.__traceback__)[-1]
        assert source.line.startswith("raise") and "numpy" not in source.filename, "not our message"
        # In the other byte order, a message spells float32 as >f4.
        words = re.sub(r"\b(u?int|float)\d+", r"(\g<0>|[<>][uif]\\d)", re.escape(str(error)))
        return Case(op, arguments, raises=type(error), match=f"^{words}$")
    for warning in caught:
        assert str(warning.message).startswith("skipped"), "a warning of NumPy's leaked"
        return Case(op, arguments, warns=RuntimeWarning, match=re.escape(str(warning.message)))
    return Case(op, arguments)


def try_random_call(backend, op, data, is_device=False):
    draws = Draws(data.draw, one_variant=is_device)
    arguments = getattr(random_calls, op)(draws)
    is_spoiled = draws.pick(False, True)
    if is_spoiled:
        arguments = spoiled(draws, arguments)
    note(f"{arguments.args}, {arguments.kwargs}")
    case = outcome_on_reference(op, arguments)
    assert is_spoiled or case.raises is None, case.match
    # The kit gives all arrays one layout. Here each has its own.
    mixed = arrangements.arranged(
        arguments, lambda array: draws.pick(np.copy, *ARRANGEMENTS.values())(array)
    )
    spec = registry.find_op(op, ())
    with dispatch.using(backend=backend, threads=1, tuning="off"):
        whole = CaseRun(spec, case, backend, draws.size(20))
        if not is_device:
            whole.run()
        once = CaseRun(spec, case._replace(arguments=mixed, as_is=True), backend, 0)
        # An update would change the arrays that its expected result comes from.
        if not spec.writes:
            once.run()
    for reason in whole.declined + once.declined:
        assert re.search(DECLINED, reason), reason
