"""From what the recorder kept to a report's rows: their words, hashes and notes."""

import functools
import hashlib
import inspect
import time
from collections.abc import Iterator, Mapping
from typing import Any

from ..arrays.holders import HOST
from ..runtime import registry
from ..runtime.fingerprints import plain_text
from ..runtime.routes import Binding, Route
from ..runtime.selection import TURNED_OFF, Candidate, gather, resolve, without_idle_accelerators
from ..runtime.spec import CALL_PARAMETERS, OpSpec
from .forms import A_FLOAT, Form, form_of, in_words, is_data
from .log import MAX_TALLIES, Log, Tally
from .report import Event, Recording, Row

NOTED_SETUP_NANOSECONDS = 5_000_000


def summarise(log: Log) -> Recording:
    log.read_marks()
    total_us = ((log.end or time.perf_counter_ns()) - log.start) / 1000
    events, tallies = log.events.copy(), list(log.tallies.values())
    words = _Words()
    groups: dict[tuple[str, ...], list[Tally]] = {}
    for tally in tallies:
        groups.setdefault(words.identity(tally), []).append(tally)
    ordered = sorted(groups.items(), key=lambda item: -sum(t.nanoseconds for t in item[1]))
    numbers = {tally: number for number, (_, group) in enumerate(ordered) for tally in group}
    names = dict(log.thread_names)
    threads = {thread: number for number, thread in enumerate(names)}
    return Recording(
        total_us,
        tuple(words.row(identity, group) for identity, group in ordered),
        tuple(names.values()),
        tuple(
            Event(numbers[tally], threads[tally.thread], (start - log.start) / 1000, took / 1000)
            for tally, start, took in events
        ),
    )


# Stored profiles hold hashes, so a parameter that an op has gained counts only where it is used.
ADDED_PARAMETERS = ("out_dtype", "layout", "metric", "method", "exclude", "candidates")


class _Words:
    """Describes tallies, and keeps what many of them share."""

    def __init__(self) -> None:
        self._parameters = functools.cache(_parameters)
        self._missed = functools.cache(lambda route, binding: tuple(_missed(route, binding)))

    def identity(self, tally: Tally) -> tuple[str, ...]:
        binding = tally.binding
        backend = binding.offer.backend
        device = HOST if binding.device is None else backend
        if tally.forms is None:
            return _digest([binding.spec.name]), binding.kernel.name, device, backend
        kernel = binding.offer.name(binding.signature, binding.launch.config)
        return self._hash(tally), kernel, device, backend

    def row(self, identity: tuple[str, ...], group: list[Tally]) -> Row:
        digest, kernel, device, backend = identity
        first = group[0]
        data = [in_words(form) for form in self._forms(first).values() if is_data(form)]
        layouts = [layout for _, layout in data]
        work = [(tally.count, tally.work) for tally in group if tally.work]
        notes = dict.fromkeys(note for tally in group for note in self._notes(tally))
        if (setup := sum(t.setup_nanoseconds for t in group)) > NOTED_SETUP_NANOSECONDS:
            notes[f"choosing and setting up the kernel took {setup / 1e6:.0f} ms more"] = None
        return Row(
            name=first.binding.spec.name,
            duration_us=sum(tally.nanoseconds for tally in group) / 1000,
            device=device,
            calls=sum(tally.count for tally in group),
            shapes=", ".join(shape for shape, _ in data),
            hash=digest,
            layout=layouts[0] if len(set(layouts)) == 1 else ", ".join(layouts),
            backend=backend,
            kernel=kernel,
            bytes=sum(count * int(each.bytes) for count, each in work),
            flops=sum(count * int(each.flops) for count, each in work),
            note="; ".join(notes),
            sample=next((tally.sample for tally in group if tally.sample), None),
        )

    def _name(self, tally: Tally, place: int | str) -> str:
        if isinstance(place, str):
            return place
        parameters = self._parameters(tally.route).values()
        names = [p.name for p in parameters if p.kind <= p.POSITIONAL_OR_KEYWORD]
        return str(names[place]) if place < len(names) else f"argument {place + 1}"

    def _forms(self, tally: Tally) -> dict[str, Form]:
        """By name, in the op's order and with its defaults, however the call was spelled."""
        if tally.forms is None:
            return {}
        given = {self._name(tally, place): form for place, form in tally.forms.items()}
        forms = {}
        for name, parameter in self._parameters(tally.route).items():
            if name in given:
                forms[name] = given.pop(name)
            elif parameter.default is not parameter.empty and name not in CALL_PARAMETERS:
                forms[name] = form_of(parameter.default)
        return {**forms, **dict(sorted(given.items()))}

    def _hash(self, tally: Tally) -> str:
        spec, facts = tally.binding.spec, tally.binding.signature.facts
        declared = _declared_parameters(spec.prepare)
        is_core = spec.name in registry.core_ops
        parts: list[Any] = [spec.name]
        for name, form in self._forms(tally).items():
            if is_core and name in ADDED_PARAMETERS and _is_unused(spec, name, form, facts):
                continue
            if is_data(form):
                parts.append((name, *in_words(form)))
            elif name in facts:
                parts.append((name, facts[name]))
            # Floats, and numbers that the op requires (a scale, a zero point), are its data.
            elif form != A_FLOAT and not _is_required(declared.get(name), form):
                parts.append((name, form[0]))
        return _digest(parts)

    def _notes(self, tally: Tally) -> Iterator[str]:
        if tally.forms is None:
            yield f"calls of any shape, past the first {MAX_TALLIES:,} shapes"
            return
        binding, backend = tally.binding, tally.binding.offer.backend
        for place in tally.converted:
            shape, layout = in_words(tally.forms[place])
            if layout == "bags":
                yield f"copied the bags of {self._name(tally, place)} into one array"
                continue
            kind = "a list" if layout == "list" else shape.partition("[")[0]
            how = "" if layout in ("list", "row-major") else f"{layout} "
            yield f"converted {self._name(tally, place)} from {how}{kind}"
        if binding.moves_data:
            yield f"copied the arguments to {backend} and the result back"
        elif tally.uploaded:
            yield f"copied {', '.join(self._name(tally, p) for p in tally.uploaded)} to {backend}"
        if tally.copies_out:
            yield "copied the result into out, which the kernel cannot fill"
        yield from self._missed(tally.route, binding)


def _parameters(route: Route) -> dict[str, inspect.Parameter]:
    """With a plan's options as their defaults."""
    return dict(inspect.signature(route.prepare, follow_wrapped=False).parameters)


@functools.cache
def _declared_parameters(prepare: Any) -> dict[str, inspect.Parameter]:
    return dict(inspect.signature(prepare).parameters)


def _is_unused(spec: OpSpec, name: str, form: Form, facts: Mapping[str, Any]) -> bool:
    option = spec.options.get(name)
    return bool(facts[name] == option.plain) if option and name in facts else form == (None,)


def _is_required(parameter: inspect.Parameter | None, form: Form) -> bool:
    is_number = hasattr(form[0], "__index__")
    return is_number and parameter is not None and parameter.default is parameter.empty


def _digest(parts: list[Any]) -> str:
    return hashlib.sha256(plain_text(parts).encode()).hexdigest()[:16]


def _missed(route: Route, binding: Binding) -> Iterator[str]:
    """Kernels that would probably be faster, and why each did not run."""
    spec, signature, ran = binding.spec, binding.signature, binding.offer
    settings = route.settings()
    free = settings.updated({"backend": registry.AUTOMATIC, "prefer": ()})
    named = settings.named_backend(spec.name)
    if named or ran.backend in settings.prefer:
        unforced = resolve(spec, signature, without_idle_accelerators(free))[2]
        if unforced.backend != ran.backend:
            yield f"missed {unforced.kernel}: {ran.backend} is {'named' if named else 'preferred'}"
            return
    for refusal in gather(spec, signature, free)[1]:
        if _would_be_faster(refusal, binding):
            yield f"missed {refusal.kernel or refusal.backend}: {refusal.reason}"


def _would_be_faster(refusal: Candidate, binding: Binding) -> bool:
    backend = registry.installed().get(refusal.backend)
    if backend is None:
        return False
    ran_reference = binding.offer.backend == registry.REFERENCE
    kernel = next((k for k in backend.kernels if k.name == refusal.kernel), None)
    if kernel is None:
        is_out = bool(backend.failure) or refusal.reason == TURNED_OFF
        return ran_reference and is_out and not backend.is_accelerator
    try:
        return kernel.cost(binding.signature, binding.launch.threads) < binding.offer.cost_us
    except Exception:  # It need not estimate a call that it refuses.
        return ran_reference
