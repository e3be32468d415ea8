"""A program in a safetensors file: its constants as tensors, and all else as JSON."""

from __future__ import annotations

import dataclasses
import json
from collections.abc import Sequence
from typing import Any

import numpy as np

from ..arrays.reading import bfloat16
from ..tables.files import described_table, table_entries
from ..tables.group import TableGroup
from ..tables.packed import PackedMatrix, described_packed, packed_entries
from ..tables.saved import Saved
from ..tables.storage import own_copy
from ..tables.table import Table, wrap
from ..tables.tensor_files import Stream, stream_of
from .inputs import (
    ArrayInput,
    BagsInput,
    FixedInput,
    NestedInput,
    UnusedInput,
    data_inputs,
    size_names,
)
from .outline import outline_of
from .routine import Routine
from .steps import Step, Value

TYPES = (
    "bool", "uint8", "int8", "int16", "int32", "int64", "float16", "bfloat16", "float32",
    "float64",
)  # fmt: skip
# JSON has each of these as {name: [its fields]}.
RECORDS: dict[str, Any] = {
    "value": Value,
    "array_input": ArrayInput,
    "bags_input": BagsInput,
    "fixed_input": FixedInput,
    "unused_input": UnusedInput,
    "nested_input": NestedInput,
}
_RECORD_NAMES = {kind: name for name, kind in RECORDS.items()}
# All that running a damaged step or reading a damaged input can raise.
DAMAGE = (ArithmeticError, AttributeError, LookupError, RecursionError, TypeError, ValueError)


def entries(
    inputs: NestedInput, routines: Sequence[Routine], error: float | None
) -> dict[str, Stream | str]:
    writer = _Writer()
    listed = [
        {
            "when": routine.when,
            "sample": routine.sample,
            "steps": writer.encoded(routine.steps),
            "outline": outline_of(routine, inputs),
        }
        for routine in routines
    ]
    described = {"inputs": writer.encoded(inputs), "routines": listed, "quantization_error": error}
    return {"program": json.dumps(described, separators=(",", ":")), **writer.entries}


def program_in(saved: Saved, is_copied: bool) -> tuple[NestedInput, list[Routine], float | None]:
    saved.check_kind("program")
    reader = _Reader(saved, is_copied)
    try:
        match saved.json("program", dict):
            case {"inputs": text, "routines": [*listed], "quantization_error": None | float() as e}:
                if (
                    not isinstance(inputs := reader.decoded(text), NestedInput)
                    or inputs.keys is None
                ):
                    raise ValueError("it lacks its parameters")
                if listed[-1]["when"]:
                    raise ValueError("it lacks steps for the usual sizes")
                return inputs, [_routine(reader, inputs, routine) for routine in listed], e
        raise ValueError("its description lacks a part")
    except DAMAGE as error:
        where = " ".join(getattr(error, "__notes__", ()))
        raise ValueError(f"it is inconsistent{f' {where}' * bool(where)}: {error}") from None


def _routine(reader: _Reader, inputs: NestedInput, described: Any) -> Routine:
    names = size_names(inputs)
    when, sample = described["when"], described["sample"]
    if sorted(sample) != sorted(names) or not when.items() <= sample.items():
        raise ValueError(f"its sizes are {names}, but its sample has {sample!r:.200}")
    steps = [Step(*step) for step in reader.decoded(described["steps"])]
    recorded = [(int(count), str(result)) for count, result in described["outline"]]
    if len(recorded) != len(steps) or any(type(step.module) is not str for step in steps):
        raise ValueError("its steps and their outline do not match")
    routine = Routine(steps, len(data_inputs(inputs)) + len(names), when, sample)
    outline_of(routine, inputs, recorded)
    return routine


class _Writer:
    def __init__(self) -> None:
        self.entries: dict[str, Stream | str] = {}
        self._names: dict[int, str] = {}

    def encoded(self, value: Any) -> Any:
        if type(value) in _RECORD_NAMES:
            fields = (getattr(value, field.name) for field in dataclasses.fields(value))
            return {_RECORD_NAMES[type(value)]: self.encoded(tuple(fields))}
        match value:
            case tuple():
                return [self.encoded(item) for item in value]
            case np.dtype():
                return {"type": [value.name]}
            case TableGroup():
                return {"group": self.encoded((value.tables, value.feature_table_map))}
            case Table():
                name = self._name(value)
                streams = map(stream_of, value.arrays())
                self.entries |= table_entries(value.format.row, value.dim, streams, f"{name}.")
                return {"table": [name]}
            case PackedMatrix():
                self.entries |= packed_entries(value, f"{self._name(value)}.")
                return {"packed": [self._name(value)]}
            case np.ndarray():
                # As bytes, since files have fewer types than programs, and no scalars.
                flat = np.ascontiguousarray(value, value.dtype.newbyteorder("<")).reshape(-1)
                self.entries[self._name(value)] = stream_of(flat.view(np.uint8))
                return {"array": [self._name(value), self.encoded(value.dtype), value.shape]}
        return value

    def _name(self, constant: object) -> str:
        return self._names.setdefault(id(constant), str(len(self._names)))


class _Reader:
    def __init__(self, saved: Saved, is_copied: bool) -> None:
        self._saved, self._is_copied = saved, is_copied
        self._constants: dict[Any, Any] = {}

    def decoded(self, text: Any) -> Any:
        if isinstance(text, list):
            return tuple(map(self.decoded, text))
        if not isinstance(text, dict):
            return text
        ((kind, fields),) = text.items()
        key = (kind, *self.decoded(list(fields)))
        if kind in RECORDS:
            return _checked(RECORDS[kind](*key[1:]))
        if key not in self._constants:
            self._constants[key] = self._constant(key)
        return self._constants[key]

    def _constant(self, key: tuple[Any, ...]) -> Any:
        match key:
            case "type", str(name) if name in TYPES:
                return bfloat16() if name == "bfloat16" else np.dtype(name)
            case "group", tuple(tables), tuple(features) if all(type(t) is Table for t in tables):
                return TableGroup(tables, features)
            case "table", str(name):
                return self._held(wrap(*described_table(self._saved, f"{name}.")))
            case "packed", str(name):
                return self._held(described_packed(self._saved, f"{name}."))
            case "array", str(name), np.dtype() as dtype, tuple(shape):
                array = self._saved.array(name, 1, "U8").view(dtype).reshape(shape)
                return own_copy(array) if self._is_copied else array
        raise ValueError(f"it has the unknown constant {key!r:.80}")

    def _held(self, weights: Any) -> Any:
        return weights.map_arrays(own_copy) if self._is_copied else weights


def _checked(record: Any) -> Any:
    inputs = tuple(kind for kind in RECORDS.values() if kind is not Value)
    match record:
        case Value(int()) | UnusedInput(str()) | FixedInput(str(), None | int() | float() | str()):
            return record
        case ArrayInput(str(), np.dtype(), tuple(shape)) if _are(shape, int, str):
            return record
        case BagsInput(str(), tuple(names), int() | str(), bool()) if names and _are(names, str):
            return record
        case NestedInput(str(), None, tuple(parts)) if _are(parts, *inputs):
            return record
        case NestedInput(str(), tuple(keys), tuple(parts)) if (
            _are(parts, *inputs) and _are(keys, int, str) and len(keys) == len(parts)
        ):
            return record
    raise ValueError(f"{record!r:.200} is malformed")


def _are(values: tuple[Any, ...], *kinds: type) -> bool:
    return all(type(value) in kinds for value in values)
