"""Write the tile kernels of `embedding_bag` and their look-up table, for one ISA.

CMake runs it as `generate_kernels.py TILES OUTPUT`. TILES is the ISA's `tiles.toml`, which says
how many accumulators each storage and reduction can keep in registers.
"""

import itertools
import sys
import tomllib
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

# Each in the order of its C++ enum. One file is written per storage, to compile in parallel.
BITS = {"F32": 32, "F16": 16, "BF16": 16, "U8F32": 8, "U8F16": 8, "U8Split": 8, "U4": 4, "U2": 2}
STORAGES = tuple(BITS)
INDEX_TYPES = ("int32", "int64")
REDUCTIONS = ("sum", "weighted", "max")
VECTORS_PER_LINE = {"F32": 2, "F16": 4, "BF16": 4}
BANNER = "// Written by generate_kernels.py."


class Family(NamedTuple):
    """The kernels of one storage, index type and reduction, at every width."""

    storage: str
    index_type: str
    reduce: str
    max_vectors: int
    run: int

    @property
    def name(self) -> str:
        return f"bag_{self.storage.lower()}_{self.index_type}_{self.reduce}"

    def kernel(self, vectors: int, edge: str) -> str:
        # Where an edge has nothing to gain, the next more general one stands in for it.
        if edge == "Line" and vectors % VECTORS_PER_LINE.get(self.storage, vectors + 1):
            edge = "Whole"
        if edge == "Whole" and (self.run == 1 or vectors % self.run):
            edge = "Overlap"
        return (
            f"pool_tile<Storage::k{self.storage}, {self.index_type}_t,"
            f" Reduce::k{self.reduce.title()}, {vectors}, Edge::k{edge}>"
        )

    def definition(self) -> Iterator[str]:
        yield f"static_assert(simd::Decoder<Storage::k{self.storage}>::kRun == {self.run});"
        yield f"extern const TileFamily {self.name} = {{"
        yield f"    {self.max_vectors}, {{"
        for size in (1, 2, 4, 8, 16):
            fits = BITS[self.storage] // 8 <= size < BITS[self.storage]
            yield f"     {self.kernel(size, 'Short') if fits else 'nullptr'},"
        yield "    },"
        for edge in ("Line", "Whole", "Overlap"):
            yield "    {nullptr,"
            yield from (f"     {self.kernel(n, edge)}," for n in range(1, self.max_vectors + 1))
            yield "    },"
        yield "};"


def families(tiles: dict[str, dict[str, int]]) -> list[Family]:
    return [
        Family(storage, index, reduce, tiles[storage][reduce], tiles[storage]["run"])
        for storage, index, reduce in itertools.product(STORAGES, INDEX_TYPES, REDUCTIONS)
    ]


def lookup_table(everything: list[Family]) -> Iterator[str]:
    yield from (f"extern const TileFamily {family.name};" for family in everything)
    yield "const TileFamily& tile_family(Storage storage, bool wide_indices, Reduce reduce) {"
    yield "  static constexpr const TileFamily* kFamilies[kStorageCount * 2 * kReduceCount] = {"
    yield from (f"      &{family.name}," for family in everything)
    yield "  };"
    yield "  return *kFamilies[(int(storage) * 2 + wide_indices) * kReduceCount + int(reduce)];"
    yield "}"


def write_source(path: Path, header: str, lines: Iterator[str]) -> None:
    text = "\n".join([BANNER, f'#include "{header}"', "namespace dispatch {", *lines, "}", ""])
    if not path.exists() or path.read_text() != text:  # An untouched file is not compiled again.
        path.write_text(text)


def main(tiles_path: Path, output: Path) -> None:
    everything = families(tomllib.loads(tiles_path.read_text()))
    output.mkdir(parents=True, exist_ok=True)
    for storage in STORAGES:
        lines = (line for f in everything if f.storage == storage for line in f.definition())
        write_source(output / f"bag_{storage.lower()}.cpp", "bags/tile_kernel.h", lines)
    write_source(output / "bag_families.cpp", "bags/tile.h", lookup_table(everything))


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
