"""The random shapes, types and arrays that calls are made of."""

import ml_dtypes
import numpy as np
from hypothesis import strategies as st

from dispatch.workloads.samples import STORAGES, random_table

from . import bag_forms

FLOATS = ("float32", "float16", ml_dtypes.bfloat16)
INTEGERS = ("int64", "int32", "uint8", "int16", "uint32", "uint64")
ITEMS = ("float32", "uint8", "float16", "int64", "complex128", "bool", "S3", "datetime64[s]")


class Draws:
    """Hypothesis picks shapes and options, and a generator that it seeds fills the arrays.

    With `one_variant`, what a device compiles into its programs does not vary.
    """

    def __init__(self, draw, one_variant):
        self.draw, self.one_variant = draw, one_variant
        self.rng = np.random.default_rng(draw(st.integers(0, 2**16)))

    def pick(self, *choices):
        return choices[self.size(len(choices) - 1)]

    def variant(self, *choices):
        return choices[0] if self.one_variant else self.pick(*choices)

    def size(self, most, least=0):
        return self.draw(st.integers(least, most))

    def width(self):
        return 19 if self.one_variant else self.size(self.pick(140, 20, 400))

    def shape(self):
        return tuple(self.size(self.pick(5, 40)) for _ in range(self.pick(2, 1, 3, 0)))

    def integers(self, low, high, shape):
        dtype = self.variant(*INTEGERS)
        return self.typed(self.rng.integers(low, high, shape), dtype)

    def typed(self, values, dtype=None):
        values = np.asarray(values, np.int64)
        narrowed = values.astype(dtype or self.variant(*INTEGERS))
        return narrowed if (narrowed == values).all() else values

    def reals(self, shape, dtypes=(*FLOATS, "float64")):
        """Half of them are quarters, which makes ties."""
        values = self.rng.standard_normal(shape) * self.pick(1, 40, 1e-3)
        values = np.where(self.rng.random(shape) < 0.5, values, np.round(4 * values) / 4)
        return values.astype(self.variant(*dtypes))

    def items(self, *shape):
        return self.rng.integers(1, 99, shape).astype(self.variant(*ITEMS))

    def lengths(self, *shape):
        return self.rng.integers(0, self.pick(4, 1, 40), shape)

    def table(self, storages=STORAGES):
        return random_table(self.rng, self.size(30, 1), self.width(), *self.variant(*storages))

    def weights(self, count):
        return self.rng.integers(1, 5, count).astype(self.pick("float32", "float64"))

    def hashed(self, count):
        limits = np.iinfo(self.pick(*INTEGERS))
        return self.rng.integers(limits.min, limits.max, count, limits.dtype, endpoint=True)

    def column(self, values, lengths):
        form = self.pick(*bag_forms.installed(bag_forms.COLUMNS))
        return bag_forms.column(form, values, closed(lengths))

    def frame(self, names, values, lengths):
        """Its columns are shuffled, and `values` has those of all the names in turn."""
        parts = np.split(values, np.cumsum(lengths.sum(axis=1))[:-1])
        features = {
            names[t]: (parts[t], closed(lengths[t])) for t in self.rng.permutation(len(names))
        }
        return bag_forms.frame(self.pick(*bag_forms.installed(bag_forms.FRAMES)), features)


def closed(lengths):
    return np.cumsum(np.r_[0, np.ravel(lengths)])
