"""Any step on any arguments that its pattern allows, as a forged file could ask for."""

import random
import re

import numpy as np

import dispatch
from dispatch.arrays.jagged import Jagged
from dispatch.program.files import DAMAGE
from dispatch.program.inputs import NamedBags
from dispatch.program.routine import Routine
from dispatch.program.steps import KINDS, Step, Value
from support.examples import EFFORT

TYPES = ("float32", "float32", "int64", "int64", "bool", "float64", "float16", "uint8")
TABLE = dispatch.Table.from_array(np.ones((7, 7)))


def array(rng):
    shape = rng.choices([0, 1, 1, 2, 7, 7, 7, 30], k=rng.choice([0, 1, 1, 2, 2, 3]))
    return np.full(shape, rng.choice([0, 0, 1, 2]), rng.choice(TYPES))


MAKERS = {
    "a": array,
    "b": lambda rng: NamedBags(("sum", "max"), Jagged(np.zeros(4, int), np.arange(5))),
    "d": lambda rng: np.dtype(rng.choice(TYPES)),
    "f": lambda rng: rng.choice([0.5, -1.0, 1e300, np.nan]),
    "g": lambda rng: dispatch.TableGroup([TABLE], [0] * rng.choice([1, 7])),
    "i": lambda rng: rng.choice([-2, -1, 0, 0, 0, 1, 1, 2, 7, 50]),
    "l": lambda rng: tuple(map(MAKERS[rng.choice("iiis")], [rng] * rng.choice([0, 1, 1, 2]))),
    "n": lambda rng: None,
    "p": lambda rng: dispatch.pack(np.ones((7, 30), np.float32)),
    "s": lambda rng: rng.choice(["sum", "sum", "max", "none", "relu", "left"]),
    "t": lambda rng: TABLE,
}


def letters(rng, pattern):
    """A text that a kind's pattern matches."""
    repeats = {"": 1, "{3}": 3, "+": rng.choice([1, 1, 2, 3]), "*": rng.choice([0, 0, 1, 2])}
    for part, repeat in re.findall(r"(\(.*\)|\[\w+\]|[\w.])([*+]|\{3\}|)", pattern):
        for _ in range(repeats[repeat]):
            if part[0] == "(":
                yield from letters(rng, rng.choice(part[1:-1].split("|")))
            else:
                yield rng.choice(part.strip("[]").replace(".", "ails"))


def sizes_made(result, given):
    """Of its arrays that are no views of an argument."""
    if isinstance(result, tuple | list):
        return [size for item in result for size in sizes_made(item, given)]
    arrays = (each for each in given if isinstance(each, np.ndarray))
    if not isinstance(result, np.ndarray) or any(np.may_share_memory(result, x) for x in arrays):
        return []
    return [result.size] if result.size else []


def test_each_is_refused_or_makes_no_more_than_its_bound():
    rng = random.Random(0)
    for name, kind in KINDS.items():
        valid = 0
        for _ in range(3000 * EFFORT):
            args = [MAKERS[letter](rng) for letter in letters(rng, kind.takes)]
            routine = Routine([Step(name, tuple(map(Value, range(len(args)))))], len(args), {}, {})
            try:
                result = routine.run(list(args), [])
            except DAMAGE:
                continue
            assert all(size <= kind.count(*args) for size in sizes_made(result, args)), (name, args)
            if (valid := valid + 1) == 5 * EFFORT:
                break
        assert valid, name
