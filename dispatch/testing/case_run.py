"""One case on one backend: in every arrangement, on several threads and configurations."""

from __future__ import annotations

import functools
import re
import warnings
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from ..arrays.holders import HOST, arrays_in, device_of
from ..arrays.transfers import download
from ..runtime import registry
from ..runtime.calls import call
from ..runtime.devices import to_device
from ..runtime.errors import BackendError, cause_of
from ..runtime.kernel import Config, Kernel, Launch
from ..runtime.policy import current_settings, using
from ..runtime.routes import bind
from ..runtime.selection import Offer, gather, resolve
from ..runtime.spec import Arguments, Case, Expected, OpSpec
from . import arrangements
from .compare import (
    Mismatch,
    compare,
    compare_bits,
    compare_forms,
    compare_with_literal,
    expected_result,
)

CONFIGS_PER_CASE = 3
MAX_SNAPSHOT_BYTES = 1 << 28
THREADS = 3
ARRANGEMENTS = {
    "before a guard page": arrangements.before_a_guard_page,
    "misaligned": arrangements.misaligned,
    "strided": arrangements.strided,
    "scattered": arrangements.scattered,
}


class CaseRun:
    """Run it under a policy that names the backend. `stage` says where an exception came from."""

    def __init__(self, spec: OpSpec, case: Case, backend: str, turn: int) -> None:
        self.stage = "setting up"
        self.declined: list[str] = []
        self.has_run = False
        self._spec, self._case, self._backend, self._turn = spec, case, backend, turn
        plugin = registry.installed().get(backend)
        self._is_accelerator = plugin is not None and plugin.is_accelerator
        self._first: tuple[Kernel, Config, Any] | None = None

    def run(self, brief: bool = False) -> None:
        self._attempt("as given", self._fresh())
        if self._case.as_is or not self.has_run:
            return
        if brief:
            if self._is_valid(self._fresh()):
                self._try_configs(1)
            return
        for name, arrangement in ARRANGEMENTS.items():
            arguments = self._placed(arrangements.arranged(self._case.arguments, arrangement))
            self._attempt(name, arguments, may_decline=arrangement is arrangements.scattered)
        if not self._is_valid(self._fresh()):
            return
        with using(threads=THREADS):
            self._attempt(f"on {THREADS} threads", self._fresh())
        if self._is_accelerator:
            self._try_on_device()
        self._try_configs(CONFIGS_PER_CASE)
        if self._spec.result and self._case.raises is None:
            self._try_outputs()

    def _try_on_device(self) -> None:
        self._attempt("first array on the device", self._first_on_device(self._copy()))
        moved = arrangements.arranged(self._case.arguments, lambda a: to_device(a, self._backend))
        # Conversions that the host does for free are refused on a device.
        if self._is_valid(moved):
            self._attempt("all on the device", moved)
            if self._spec.result and self._case.raises is None:
                signature, operands = self._spec.examine(moved)
                out = arrangements.poisoned(*self._spec.result(signature, *operands))
                self._attempt("out on the device", moved, out=to_device(out, signature.device))

    def _try_configs(self, count: int) -> None:
        """Each case takes the next few, so that together the cases cover them all."""
        offers, _ = gather(self._spec, self._spec.examine(self._fresh())[0], current_settings())
        choices = [(offer, config) for offer in offers for config in offer.configs]
        for step in range(min(count, len(choices)) if len(choices) > 1 else 0):
            offer, config = choices[(self._turn * count + step) % len(choices)]
            self._attempt(
                f"{offer.kernel.name} {dict(config)}", self._fresh(), forced=(offer, config)
            )

    def _try_outputs(self) -> None:
        assert self._spec.result is not None
        signature, operands = self._spec.examine(self._case.arguments)
        blank = arrangements.poisoned(*self._spec.result(signature, *operands))
        for name in ("before a guard page", "strided"):
            out = ARRANGEMENTS[name](blank)
            self._attempt(f"out {name}", self._case.arguments, out=out)
            if blank.ndim and not arrangements.is_poison_outside(out):
                raise Mismatch("the kernel wrote outside `out`")

    def _attempt(
        self,
        stage: str,
        arguments: Arguments,
        *,
        out: Any = None,
        forced: tuple[Offer, Config] | None = None,
        may_decline: bool = False,
    ) -> None:
        self.stage = stage
        offer, config = forced or (None, {})
        refusal = ""
        if forced is None and self._is_valid(arguments):
            try:
                offer, (_, config), _ = resolve(
                    self._spec, self._spec.examine(arguments)[0], current_settings()
                )
            except BackendError as error:
                refusal = f"{stage}: {error}"
        if refusal:
            self.declined += [] if may_decline else [refusal]
            return
        self.has_run = True
        run = functools.partial(self._run, arguments, out, forced)
        spared = () if self._case.raises else self._spec.writes
        before = list(self._snapshot(arguments, spared))
        if self._case.raises:
            self._expect_error(run)
        else:
            result = self._observe(self._expect_warning(run), arguments, out)
        for (name, earlier), (_, now) in zip(
            before, self._snapshot(arguments, spared), strict=True
        ):
            if now != earlier:
                raise Mismatch(f"the call changed its input `{name}`")
        if not self._case.raises:
            assert offer is not None
            self._judge(result, offer.kernel, config)

    def _run(self, arguments: Arguments, out: Any, forced: tuple[Offer, Config] | None) -> Any:
        if forced is None:
            return call(self._spec.name, *arguments.args, out=out, **arguments.kwargs)
        signature, operands = self._spec.examine(arguments)
        return bind(self._spec, signature, forced[0], Launch(1, forced[1])).run(operands)

    def _observe(self, result: Any, arguments: Arguments, out: Any) -> Any:
        """What the call made, on the host."""
        if self._spec.writes:
            return self._written(arguments)
        if out is not None and result is not out:
            raise Mismatch("the call did not return `out`")
        signature, operands = self._spec.examine(arguments)
        for array in arrays_in(result):
            if device_of(array) != signature.device:
                raise Mismatch(f"the result is on {device_of(array)}, not on {signature.device}")
        if forms := self._spec.forms(signature, operands):
            compare_forms((result,) if self._spec.result else result, forms)
        return _on_host(result)

    def _judge(self, result: Any, kernel: Kernel, config: Config) -> None:
        if self._case.result is not None:
            compare_with_literal(result, self._case.result)
        compare(result, self._expected)
        if self._first is None:
            self._first = (kernel, config, result)
        first_kernel, first_config, first_result = self._first
        is_same_code = kernel.name == first_kernel.name and (
            kernel.configs_agree or config == first_config
        )
        if kernel.repeatable and is_same_code:
            compare_bits(result, first_result)

    @functools.cached_property
    def _expected(self) -> Expected:
        arguments = self._copy() if self._spec.writes else self._case.arguments
        signature, operands = self._spec.examine(arguments)
        with warnings.catch_warnings(action="ignore"):
            if self._spec.expected or not self._spec.writes:
                return expected_result(self._spec, signature, operands)
            call(self._spec.name, *arguments.args, **arguments.kwargs, backend=registry.REFERENCE)
        return Expected(self._written(arguments))

    def _expect_error(self, run: Callable[[], Any]) -> None:
        assert self._case.raises is not None
        wanted = f"{self._case.raises.__name__} matching {self._case.match!r}"
        try:
            run()
        except Exception as error:
            if type(error) is not self._case.raises or not re.search(self._case.match, str(error)):
                raise Mismatch(f"it raised {cause_of(error)}, not {wanted}") from None
        else:
            raise Mismatch(f"it returned a result and did not raise {wanted}")

    def _expect_warning(self, run: Callable[[], Any]) -> Any:
        with warnings.catch_warnings(record=True, action="always") as caught:
            result = run()
        given = [
            (warning.category, bool(re.search(self._case.match, str(warning.message))))
            for warning in caught or ()
        ]
        if given != ([(self._case.warns, True)] if self._case.warns else []):
            wanted = f"one warning matching {self._case.match!r}" if self._case.warns else "none"
            raise Mismatch(f"it warned {[str(w.message) for w in caught or ()]}; expected {wanted}")
        return result

    def _is_valid(self, arguments: Arguments) -> bool:
        """Whether the arguments pass the op's own checks and so reach a kernel."""
        try:
            self._spec.examine(arguments)
        except (TypeError, ValueError, IndexError):
            return False
        return True

    def _copy(self) -> Arguments:
        return arrangements.arranged(self._case.arguments, np.ndarray.copy)

    def _fresh(self) -> Arguments:
        """The case's arguments, safe to run again."""
        needs_copy = self._spec.writes and not self._case.as_is
        return self._placed(self._copy() if needs_copy else self._case.arguments)

    def _placed(self, arguments: Arguments) -> Arguments:
        """An accelerator cannot update host memory."""
        must_move = self._is_accelerator and self._spec.writes and self._is_valid(arguments)
        return self._first_on_device(arguments) if must_move else arguments

    def _first_on_device(self, arguments: Arguments) -> Arguments:
        first, *rest = arguments.args
        moved = Arguments(to_device(first, self._backend), *rest, **arguments.kwargs)
        return moved if self._is_valid(moved) else arguments

    def _named(self, arguments: Arguments) -> dict[str, Any]:
        return self._spec.by_name(arguments.args, arguments.kwargs)

    def _written(self, arguments: Arguments) -> Any:
        named = self._named(arguments)
        return _on_host(tuple(a for name in self._spec.writes for a in arrays_in(named[name])))

    def _snapshot(
        self, arguments: Arguments, spared: tuple[str, ...]
    ) -> Iterator[tuple[str, list[bytes]]]:
        for name, value in self._named(arguments).items():
            arrays = () if name in spared else arrays_in(value)
            yield name, [download(a).tobytes() for a in arrays if a.nbytes <= MAX_SNAPSHOT_BYTES]


def _on_host(result: Any) -> Any:
    """A copy that later runs cannot change."""
    if isinstance(result, tuple):
        return tuple(map(_on_host, result))
    if not arrays_in(result):
        return result
    return result.copy() if device_of(result) == HOST else download(result)
