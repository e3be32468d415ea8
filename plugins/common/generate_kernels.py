"""Turn an ISA's manifest into its bag kernels, and into what C++, CMake and Python read of it."""

import argparse
import itertools
import json
import sys
import tomllib
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple


class Storage(NamedTuple):
    """What a decoder reads. It serves each of the core's row formats that has these fields."""

    element: str
    bits: int
    param_bytes: int = 0
    is_split: bool = False  # Whether the scale and bias lie outside the row.


# The one list: C++ gets its enum from here. Each has a source file, to compile in parallel.
STORAGES = {
    "F32": Storage("float32", 32),
    "F16": Storage("float16", 16),
    "BF16": Storage("bfloat16", 16),
    "U8F32": Storage("uint8", 8, 8),
    "U8F16": Storage("uint8", 8, 4),
    "U8Split": Storage("uint8", 8, 8, is_split=True),
    "U4": Storage("uint4", 4, 4),
    "U2": Storage("uint2", 2, 4),
    "I8": Storage("int8", 8),
}
# Each in the order of its C++ enum.
INDEX_TYPES = ("int32", "int64")
REDUCTIONS = ("sum", "weighted", "max")
CODES = ("converted", "subnormal")
CACHES = ("first", "second")
PRODUCTS = ("gemm", "gemm_int8")
RATES = ("pooled", "streamed", *PRODUCTS)
# A run of the widest decoder, and for subnormals a last vector after it.
NARROW_TILES = {"sum": 4, "weighted": 4, "max": 4, "subnormal": 5}
BANNER = "// Written by generate_kernels.py."

Manifest = dict[str, Any]


class Family(NamedTuple):
    """Kernels that differ only in their width."""

    storage: str
    index_type: str
    reduce: str
    codes: str
    cache: str
    max_vectors: int

    @property
    def name(self) -> str:
        return "_".join(("bag", *self[:-1])).lower()

    def definition(self) -> str:
        return (
            f"extern const TileFamily {self.name} = FamilyOf<Storage::k{self.storage},"
            f" {self.index_type}_t, Reduce::k{self.reduce.title()}, Codes::k{self.codes.title()},"
            f" Cache::k{self.cache.title()}>::up_to<{self.max_vectors}>();"
        )


def family(
    isa: Manifest, storage: str, index_type: str, reduce: str, codes: str, cache: str
) -> Family | None:
    sizes = isa["bags"][storage]
    if codes == "subnormal" and (reduce == "max" or codes not in sizes):
        return None
    # The others are rarer or wait for memory, and take their ids widened.
    if index_type == "int32" and (reduce, cache) != ("sum", "first"):
        return None
    widest = sizes[codes if codes == "subnormal" else reduce]
    if cache == "second":
        if reduce == "max" or "to_l2" not in isa:
            return None
        widest = min(widest, isa["to_l2"])
    return Family(storage, index_type, reduce, codes, cache, widest)


def lookup_table(slots: list[Family | None]) -> Iterator[str]:
    yield from (f"extern const TileFamily {slot.name};" for slot in slots if slot)
    yield "const TileFamily* tile_family(Storage storage, bool wide, Reduce reduce, Codes codes,"
    yield "                              Cache cache) {"
    yield "  static constexpr const TileFamily* kAll[kStorageCount][2][kReduceCount][2][2] = {"
    yield from (f"      {'&' + slot.name if slot else 'nullptr'}," for slot in slots)
    yield "  };"
    yield "  return kAll[int(storage)][wide][int(reduce)][int(codes)][int(cache)];"
    yield "}"


def constants(isa: Manifest) -> Iterator[str]:
    widest = max(size for sizes in isa["bags"].values() for size in sizes.values())
    floats, integers = (isa["products"][op] for op in PRODUCTS)
    yield f"constexpr int kLanes = {isa['lanes']};"
    yield f"constexpr int kMaxTileVectors = {widest};"
    yield f"constexpr bool kPrefetchesToL2 = {json.dumps('to_l2' in isa)};"
    yield f"constexpr long kBlockBytes = {isa['products']['block_bytes']};"
    yield f"constexpr bool kHasSevenBitTiles = {int(bool(isa['products'].get('seven_bits')))};"
    yield f"constexpr int kProductWidths = {max(len(floats), len(integers))};"
    for name, rows in (("kFloatProductRows", floats), ("kInt8ProductRows", integers)):
        yield f"constexpr int {name}[kProductWidths] = {{{', '.join(map(str, rows))}}};"


def storages() -> Iterator[str]:
    yield f"enum class Storage {{ {', '.join(f'k{name}' for name in STORAGES)} }};"
    yield "struct StorageTraits { const char* element; int bits, param_bytes; bool is_split; };"
    yield "constexpr StorageTraits kStorages[] = {"
    yield from (f"    {{{', '.join(map(json.dumps, traits))}}}," for traits in STORAGES.values())
    yield "};"
    yield f"constexpr int kStorageCount = {len(STORAGES)};"


def cmake_variables(isa: Manifest) -> Iterator[str]:
    build = isa.get("build", {})
    processor = build.get("processor", {})
    variables = {
        "BACKEND": isa["backend"],
        "PROCESSOR": processor.get("name", ""),
        "PROCESSOR_MACRO": processor.get("macro", ""),
        "FLAGS": build.get("flags", []),
    }
    for name, key in (("ELSEWHERE", "elsewhere"), ("FEATURES", "feature_flags")):
        variables[name] = list(build.get(key, {}))
        variables |= {f"{name}_{entry}": value for entry, value in build.get(key, {}).items()}
    for name, value in variables.items():
        yield f"set(ISA_{name} [=[{value if isinstance(value, str) else ';'.join(value)}]=])"


def faults(isa: Manifest) -> Iterator[str]:
    """What is wrong with the manifest. A missing key raises KeyError."""
    if not isa["backend"].isidentifier():
        yield f"backend must be a Python name, not {isa['backend']!r}"
    if isa["lanes"] not in (8, 16):
        yield f"lanes must be 8 or 16, not {isa['lanes']!r}"
    for storage in STORAGES:
        if min(isa["bags"][storage][reduce] for reduce in REDUCTIONS) < 4:
            yield f"bags.{storage} needs tiles of at least 4 vectors"
    if isa.get("to_l2", 4) < 4:
        yield "to_l2 needs tiles of at least 4 vectors"
    for op in PRODUCTS:
        rows = isa["products"][op]
        if len(rows) < 2 or rows != sorted(rows, reverse=True) or rows[-1] < 1:
            yield f"products.{op} needs two or more row counts that do not rise, not {rows}"
    if isa["products"]["block_bytes"] < 1 << 16:
        yield "products.block_bytes must be at least 65536"
    yield from (f"rates.{name} must be above 0" for name in RATES if isa["rates"][name] <= 0)


def read_manifest(path: Path) -> Manifest:
    try:
        isa = tomllib.loads(path.read_text(encoding="utf-8-sig"))
        # Shared code decodes signed bytes, in no more registers than unsigned ones take.
        isa["bags"].setdefault("I8", {name: isa["bags"]["U8F32"][name] for name in REDUCTIONS})
        if found := list(faults(isa)):
            sys.exit(f"{path}: {'; '.join(found)}")
    except KeyError as error:
        sys.exit(f"{path}: the key {error} is missing")
    except (ValueError, TypeError) as error:
        sys.exit(f"{path}: {error}")
    return isa


def write(path: Path, lines: Iterable[str]) -> None:
    text = "\n".join([*lines, ""])
    if not path.exists() or path.read_text() != text:  # An untouched file is not compiled again.
        path.write_text(text)


def write_source(path: Path, directive: str, lines: Iterable[str]) -> None:
    write(path, [BANNER, directive, "namespace dispatch {", *lines, "}"])


def generate(isa: Manifest, output: Path) -> None:
    output.mkdir(parents=True, exist_ok=True)
    decoded = [(s.element, s.param_bytes, s.is_split) for s in STORAGES.values()]
    write(output / "manifest.json", [json.dumps({**isa, "storages": decoded})])
    write(output / "manifest.cmake", cmake_variables(isa))
    write_source(output / "manifest.h", "#pragma once", constants(isa))
    write_source(output / "storages.h", "#pragma once", storages())
    variants = itertools.product(STORAGES, INDEX_TYPES, REDUCTIONS, CODES, CACHES)
    slots = [family(isa, *variant) for variant in variants]
    for storage in STORAGES:
        lines = (slot.definition() for slot in slots if slot and slot.storage == storage)
        write_source(output / f"bag_{storage.lower()}.cpp", '#include "bags/tile_family.h"', lines)
    write_source(output / "bag_families.cpp", '#include "bags/tile.h"', lookup_table(slots))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("manifest", type=Path, help="the ISA's isa.toml")
    parser.add_argument("output", type=Path, help="the folder to write to")
    parser.add_argument("--narrow", action="store_true", help="keep bag tiles to a few vectors")
    given = parser.parse_args()
    isa = read_manifest(given.manifest)
    if given.narrow:
        for sizes in isa["bags"].values():
            sizes.update({name: min(size, NARROW_TILES[name]) for name, size in sizes.items()})
    generate(isa, given.output)


if __name__ == "__main__":
    main()
