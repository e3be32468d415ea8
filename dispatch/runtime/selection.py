"""Choosing a kernel. `call` and `explain` both use `resolve`."""

from __future__ import annotations

import functools
import inspect
import math
import warnings
from collections.abc import Iterator
from typing import NamedTuple

from ..arrays.holders import HOST
from ..arrays.imported import if_imported
from . import measured, registry
from .backends import Backend
from .errors import BackendError, PluginWarning, cause_of
from .kernel import Config, Kernel, Launch
from .options import undeclared
from .registry import REFERENCE
from .settings import Settings
from .signature import Signature
from .spec import OpSpec
from .store import Entry

TURNED_OFF = "turned off by the `disable` setting"


class Candidate(NamedTuple):
    """A kernel that was considered, or a backend that had none to offer."""

    backend: str
    kernel: str
    reason: str
    usable: bool = False
    cost_us: float | None = None


class Choice(NamedTuple):
    """Which kernel a call gets and why. `candidates` say why each of the others lost."""

    backend: str
    kernel: str
    reason: str
    config: Config
    threads: int
    signature: Signature
    candidates: tuple[Candidate, ...]
    tuned: bool = False

    def __str__(self) -> str:
        kernel = configured(self.kernel, self.config)
        lines = [str(self.signature), f"-> {self.backend}: {kernel} ({self.reason})"]
        lines += [f"   {c.backend}: {c.kernel or '-'}: {c.reason}" for c in self.candidates]
        return "\n".join(lines)


class Offer(NamedTuple):
    """A kernel that can run a call. `configs` start with its default."""

    backend: str
    kernel: Kernel
    cost_us: float
    configs: tuple[Config, ...]

    def name(self, signature: Signature, config: Config) -> str:
        variant = self.kernel.variant
        return variant(signature, config) if variant else self.kernel.name


def configured(kernel: str, config: Config) -> str:
    return " ".join([kernel, *(f"{name}={value}" for name, value in config.items())])


def resolve(spec: OpSpec, signature: Signature, settings: Settings) -> tuple[Offer, Launch, Choice]:
    """A named or preferred backend's kernel, else the one measured, or else estimated, fastest."""
    named = settings.named_backend(spec.name)
    offers, refusals = gather(spec, signature, settings)
    if not offers:
        raise BackendError(_nothing_can_run(signature, named, refusals))
    preferred = next((b for b in settings.prefer if any(o.backend == b for o in offers)), None)
    eligible = [offer for offer in offers if preferred in (None, offer.backend)]
    entries = measured.entries_for(signature, settings)
    race = measured.race_among(entries, {offer.backend for offer in eligible})
    if race and not named and not preferred:
        eligible = offers = offers + _faster_accelerator(race, offers, spec, signature, settings)
        refusals = [r for r in refusals if r.kernel or all(r.backend != o.backend for o in offers)]
    by_name = {(offer.backend, offer.kernel.name): offer for offer in eligible}
    ranking = [way for way in race.ranking if way[:2] in by_name] if race else []
    winner = by_name[ranking[0][:2]] if ranking else min(eligible, key=lambda o: o.cost_us)
    launch = Launch(settings.threads, winner.configs[0])
    way = measured.best_way(entries, race, winner.backend, lambda way: way[:2] in by_name)
    if way:
        winner, launch = by_name[way[:2]], Launch(way.threads, way.config)
    if named or preferred:
        reason = "named" if named else "preferred"
    elif ranking:
        reason = "measured fastest"
    else:
        reason = "lowest estimate" if len(offers) > 1 else "the only kernel that can run it"
    reason += ", tuned" if way else ""
    times = {ranked.backend: ranked.us for ranked in ranking}

    def outcome(offer: Offer) -> Candidate:
        if offer is winner:
            verdict = f"chosen: {reason}"
        elif offer not in eligible:
            verdict = f"{preferred} is preferred"
        elif way and offer.backend == way.backend:
            verdict = f"measured no faster than {way.kernel}"
        elif way and offer.backend in times:
            verdict = f"measured at {times[offer.backend]:.3g} us against {way.us:.3g} us"
        elif ranking:
            verdict = "it was wrong, failed or ran out of time when this call was tuned"
        else:
            verdict = f"estimated at {offer.cost_us:.3g} us against {winner.cost_us:.3g} us"
        name = offer.name(signature, launch.config if offer is winner else offer.configs[0])
        return Candidate(offer.backend, name, verdict, True, offer.cost_us)

    choice = Choice(
        backend=winner.backend,
        kernel=winner.name(signature, launch.config),
        reason=reason,
        config=launch.config,
        threads=launch.threads,
        signature=signature,
        candidates=(*map(outcome, offers), *refusals),
        tuned=way is not None,
    )
    # Nobody listens unless logging is imported, and importing it would slow the first call.
    if get_logger := if_imported("logging", "getLogger"):
        get_logger("dispatch").debug("%s", choice)
    return winner, launch, choice


def _faster_accelerator(
    race: Entry, offers: list[Offer], spec: OpSpec, signature: Signature, settings: Settings
) -> list[Offer]:
    """The kernels of an accelerator that won on host data. Only that is worth starting a driver."""
    for name, *_ in race.ranking:
        if any(offer.backend == name for offer in offers):
            break
        backend = registry.installed().get(name)
        if backend and backend.is_accelerator:
            answers = _answers(name, spec, signature, settings._replace(prefer=(name,)))
            found = [answer for answer in answers if isinstance(answer, Offer)]
            if found and measured.has_entered(race, name):
                return found
    return []


def without_idle_accelerators(settings: Settings) -> Settings:
    """Settings under which no stored measurement can start a driver."""
    backends = registry.installed().values()
    idle = [b.name for b in backends if b.is_accelerator and b.probe is None]
    return settings._replace(disable=(*settings.disable, *idle))


def gather(
    spec: OpSpec, signature: Signature, settings: Settings
) -> tuple[list[Offer], list[Candidate]]:
    """The kernels that may run a call under these settings, and why the others may not."""
    named = settings.named_backend(spec.name)
    if named not in (None, REFERENCE):
        registry.started(str(named), settings.disable)
    answers: list[Offer | Candidate] = []
    for name in [named] if named else [*registry.installed(), REFERENCE]:
        answers += _answers(name, spec, signature, settings)
    if not named:
        missing = set(settings.prefer) - {REFERENCE, *registry.installed()}
        answers += [Candidate(name, "", "preferred, but not installed") for name in sorted(missing)]
    return (
        [answer for answer in answers if isinstance(answer, Offer)],
        [answer for answer in answers if isinstance(answer, Candidate)],
    )


def _answers(
    name: str, spec: OpSpec, signature: Signature, settings: Settings
) -> Iterator[Offer | Candidate]:
    if signature.device not in (HOST, name):
        yield Candidate(name, "", f"the data is on {signature.device}")
    elif name == REFERENCE:
        yield _ask(name, _reference_kernel(spec), signature, settings.threads)
    elif obstacle := _obstacle(registry.installed()[name], spec, signature, settings):
        yield Candidate(name, "", obstacle)
    else:
        backend = registry.installed()[name]
        for kernel in _kernels(backend, spec):
            if missing := undeclared(spec.options, signature, kernel.options):
                named = (f"{n} ({o.meaning})" if o.meaning else n for n, o in missing.items())
                yield Candidate(name, kernel.name, f"it does not declare {', '.join(named)}")
            else:
                yield _ask(name, kernel, signature, settings.threads)


def _kernels(backend: Backend, spec: OpSpec) -> list[Kernel]:
    return [kernel for kernel in backend.kernels if kernel.op == spec.name]


def _obstacle(backend: Backend, spec: OpSpec, signature: Signature, settings: Settings) -> str:
    if backend.name in settings.disable:
        return TURNED_OFF
    backend.load()
    must_upload = backend.is_accelerator and signature.device == HOST
    if must_upload and backend.name not in (settings.named_backend(spec.name), *settings.prefer):
        return "host data goes to an accelerator only when it is named or preferred"
    if not (probe := backend.start()).available:
        return f"not available: {probe.reason}"
    if not _kernels(backend, spec):
        return f"it has no kernel for {spec.name}"
    if must_upload and spec.writes:
        return f"{spec.name} works in place; move its data with dispatch.to_device first"
    return ""


def _ask(backend: str, kernel: Kernel, signature: Signature, threads: int) -> Offer | Candidate:
    try:
        refusal = kernel.refuse(signature, threads)
        if refusal:
            return Candidate(backend, kernel.name, str(refusal))
        cost = float(kernel.cost(signature, threads))
        configs = tuple(kernel.configs(signature, threads))
        if math.isnan(cost) or not configs:
            raise ValueError("its cost is NaN" if configs else "it lists no configuration")
        offer = Offer(backend, kernel, cost, configs)
        offer.name(signature, configs[0])
    except Exception as error:
        failure = f"it failed to assess the call ({cause_of(error)})"
        message = f"the kernel {kernel.name!r} of {backend!r} is left out: {failure}"
        warnings.warn(message, PluginWarning, stacklevel=2)
        return Candidate(backend, kernel.name, failure)
    return offer


def _reference_kernel(spec: OpSpec) -> Kernel:
    return Kernel(
        op=spec.name,
        name=f"{spec.name}_reference",
        bind=lambda signature, launch: functools.partial(spec.reference, signature),
        cost=spec.reference_cost,
        out="rows" if "out" in inspect.signature(spec.reference).parameters else "never",
        repeatable=spec.reference_repeatable,
    )


def _nothing_can_run(signature: Signature, named: str | None, refusals: list[Candidate]) -> str:
    backend = named or signature.device
    reasons = "; ".join(dict.fromkeys(r.reason for r in refusals if r.backend == backend))
    advice = "" if signature.device == HOST else "; dispatch.to_host copies data back"
    return f"the backend {backend!r} cannot run {signature.op}: {reasons}{advice}"
