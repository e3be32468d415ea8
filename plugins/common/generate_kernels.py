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
CODES = ("converted", "subnormal")
SUBNORMAL_RUN = 4
BANNER = "// Written by generate_kernels.py."

Tiles = dict[str, dict[str, int]]


class Family(NamedTuple):
    """The kernels of one storage, index type, reduction and way to read codes, at every width."""

    storage: str
    index_type: str
    reduce: str
    codes: str
    max_vectors: int
    decoder_run: int

    @property
    def name(self) -> str:
        return f"bag_{self.storage.lower()}_{self.index_type}_{self.reduce}_{self.codes}"

    def kernel(self, size: int, edge: str) -> str:
        # Subnormals gain nothing without a whole run.
        has_run = edge != "Short" and size - (edge == "Overlap") >= SUBNORMAL_RUN
        codes = self.codes if has_run else "converted"
        run = SUBNORMAL_RUN if codes == "subnormal" else self.decoder_run
        # A whole edge is worth its own kernel at the usual widths; elsewhere the other stands in.
        if edge == "Whole" and size % max(run, 2 if self.storage == "F32" else 4):
            edge = "Overlap"
        return (
            f"pool_tile<Storage::k{self.storage}, {self.index_type}_t,"
            f" Reduce::k{self.reduce.title()}, {size}, Edge::k{edge}, Codes::k{codes.title()}>"
        )

    def definition(self) -> Iterator[str]:
        yield f"static_assert(simd::Decoder<Storage::k{self.storage}>::kRun == {self.decoder_run});"
        run = SUBNORMAL_RUN if self.codes == "subnormal" else self.decoder_run
        yield f"extern const TileFamily {self.name} = {{"
        yield f"    {self.max_vectors}, {run}, {{"
        for size in (1, 2, 4, 8, 16):
            fits = BITS[self.storage] // 8 <= size < BITS[self.storage]
            yield f"     {self.kernel(size, 'Short') if fits else 'nullptr'},"
        yield "    },"
        for edge in ("Whole", "Overlap"):
            yield "    {nullptr,"
            yield from (f"     {self.kernel(n, edge)}," for n in range(1, self.max_vectors + 1))
            yield "    },"
        yield "};"


def family(tiles: Tiles, storage: str, index_type: str, reduce: str, codes: str) -> Family | None:
    sizes = tiles[storage]
    if codes == "subnormal" and (reduce == "max" or codes not in sizes):
        return None
    widest = sizes[codes if codes == "subnormal" else reduce]
    return Family(storage, index_type, reduce, codes, widest, sizes["run"])


def lookup_table(slots: list[Family | None]) -> Iterator[str]:
    yield from (f"extern const TileFamily {slot.name};" for slot in slots if slot)
    yield "const TileFamily* tile_family(Storage storage, bool wide, Reduce reduce, Codes codes) {"
    yield "  static constexpr const TileFamily* kFamilies[kStorageCount][2][kReduceCount][2] = {"
    yield from (f"      {'&' + slot.name if slot else 'nullptr'}," for slot in slots)
    yield "  };"
    yield "  return kFamilies[int(storage)][wide][int(reduce)][int(codes)];"
    yield "}"


def write_source(path: Path, header: str, lines: Iterator[str]) -> None:
    text = "\n".join([BANNER, f'#include "{header}"', "namespace dispatch {", *lines, "}", ""])
    if not path.exists() or path.read_text() != text:  # An untouched file is not compiled again.
        path.write_text(text)


def main(tiles_path: Path, output: Path) -> None:
    tiles = tomllib.loads(tiles_path.read_text())
    variants = itertools.product(STORAGES, INDEX_TYPES, REDUCTIONS, CODES)
    slots = [family(tiles, *variant) for variant in variants]
    output.mkdir(parents=True, exist_ok=True)
    for storage in STORAGES:
        lines = (line for f in slots if f and f.storage == storage for line in f.definition())
        write_source(output / f"bag_{storage.lower()}.cpp", "bags/tile_kernel.h", lines)
    write_source(output / "bag_families.cpp", "bags/tile.h", lookup_table(slots))


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
