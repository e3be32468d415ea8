"""Read the machine code of the NEON bag kernels, in place of timings that emulation cannot give.

Usage: hot_loops.py LIBRARY, an unstripped build. It fails if any kernel's loop over rows spills
or handles elements one by one, and prints llvm-mca's cycles per row beside a bound.
"""

import itertools
import math
import re
import runpy
import subprocess
import sys
from collections import deque
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

OBJDUMP, MCA = "llvm-objdump-19", "llvm-mca-19"
ITERATIONS = 300
DIM = 64

GENERATOR = Path(__file__).parents[1] / "common/generate_kernels.py"
# In the order of the C++ enums.
STORAGES = tuple(runpy.run_path(str(GENERATOR))["STORAGES"])
REDUCTIONS = ("sum", "weighted", "max")
EDGES = ("whole", "overlap", "short")

KERNEL = re.compile(r"pool_tile<\S+\)(\d), (\w+), \S+\)(\d), (\d+), \S+\)(\d), \S+\)(\d),")
BRANCH = re.compile(r"(b|b\.\w+|cbn?z|tbn?z) .*?(0x[0-9a-f]+)$")
# The stack, a call, a byte or half load, or a move into one lane.
SLOW = re.compile(r"\b(sp|x29)\b|^bl|^ldu?rs?[bh] |^\w+ (v\d+\.\w|\{.*\})\[")


class Core(NamedTuple):
    """Per cycle: loads, vector operations, and conversions of four halves."""

    name: str
    loads: int
    vectors: int
    conversions: float


class Format(NamedTuple):
    """`steps` is the vector operations that turn four stored values into floats."""

    label: str
    bits: int
    steps: int


CORES = (Core("neoverse-n1", 2, 2, 0.5), Core("neoverse-v2", 3, 4, 1))
FORMATS = {
    "F32": Format("float32", 32, 0),
    "F16": Format("float16", 16, 1),
    "BF16": Format("bfloat16", 16, 1),
    "U8F32": Format("int8", 8, 2),
    "U4": Format("int4", 4, 2),
    "U2": Format("int2", 2, 2),
}


class Kernel(NamedTuple):
    storage: str
    index_type: str
    reduce: str
    vectors: int
    edge: str
    subnormals: bool


def kernels(library: str) -> Iterator[tuple[Kernel, dict[int, str]]]:
    """Each tile kernel's instructions, by address."""
    command = [OBJDUMP, "--disassemble", "--demangle", "--no-show-raw-insn", library]
    for function in subprocess.check_output(command, text=True).split("\n\n"):
        if found := KERNEL.search(function.partition("\n")[0]):
            storage, index, reduce, vectors, edge, codes = found.groups()
            lines = re.findall(r"^ +([0-9a-f]+):\s+([^<\n/]+)", function, re.MULTILINE)
            yield (
                Kernel(
                    STORAGES[int(storage)],
                    index,
                    REDUCTIONS[int(reduce)],
                    int(vectors),
                    EDGES[int(edge)],
                    codes == "1",
                ),
                {int(address, 16): " ".join(text.split()) for address, text in lines},
            )


def successors(address: int, instruction: str) -> list[int]:
    if branch := BRANCH.match(instruction):
        return [int(branch[2], 16), *([] if branch[1] == "b" else [address + 4])]
    return [] if instruction == "ret" else [address + 4]


def row_loop(code: dict[int, str]) -> list[str]:
    """The shortest way from the prefetch of one row to that of the next."""
    start = next(address for address, text in code.items() if text.startswith("prfm pldl1"))
    paths, seen = deque([[start]]), set()
    while paths:
        path = paths.popleft()
        for address in successors(path[-1], code[path[-1]]):
            if address == start:
                return [code[step] for step in path]
            if address in code and address not in seen:
                seen.add(address)
                paths.append([*path, address])
    raise ValueError("the kernel's prefetch is in no loop")


def estimate(loop: list[str], core: Core) -> float:
    lines = [re.sub(r"0x[0-9a-f]+$", "top", text) if BRANCH.match(text) else text for text in loop]
    command = [MCA, "-mtriple=aarch64", f"-mcpu={core.name}", f"-iterations={ITERATIONS}"]
    report = subprocess.check_output(command, input="\n".join(["top:", *lines]), text=True)
    return int(re.findall(r"Total Cycles: +(\d+)", report)[0]) / ITERATIONS


def bound(storage: str, reduce: str, subnormals: bool, core: Core) -> float:
    """Cycles per row if only the load pipes, or only the vector pipes, held the loop back."""
    _, bits, steps = FORMATS[storage]
    row_bytes, quads, is_quantized = DIM * bits // 8, DIM // 4, bits < 16
    prefetches = math.ceil(row_bytes / 64)
    # Two indices: this row's and the prefetched one's.
    loads = row_bytes // 16 + prefetches + 2 + is_quantized + (reduce == "weighted")
    # To take the maximum of codes, they must be scaled first.
    operations = quads * (steps - subnormals + 1 + (is_quantized and reduce == "max"))
    conversions = quads if storage == "F16" else 0
    return max(loads / core.loads, operations / core.vectors, conversions / core.conversions)


def table(loops: dict[Kernel, list[str]]) -> Iterator[str]:
    columns = (f"{core.name[-2:].upper()} cycles | bound | share" for core in CORES)
    yield f"| rows of {DIM} | reduction | {' | '.join(columns)} |"
    yield "|---|---|" + "--:|" * 3 * len(CORES)
    for storage, subnormals, reduce in itertools.product(FORMATS, (False, True), REDUCTIONS):
        # The kernel that a table from `Table.from_array` gets.
        choices = (Kernel(storage, "long", reduce, DIM // 8, edge, subnormals) for edge in EDGES)
        loop = next((loops[kernel] for kernel in choices if kernel in loops), None)
        if loop is None:
            continue
        cells = [FORMATS[storage].label + " as subnormals" * subnormals, reduce]
        for core in CORES:
            cycles, least = estimate(loop, core), bound(storage, reduce, subnormals, core)
            cells += [f"{cycles:.1f}", f"{least:.1f}", f"{least / cycles:.0%}"]
        yield f"| {' | '.join(cells)} |"


def main(library: str) -> None:
    # A row shorter than one vector is gathered from scalar loads on purpose.
    loops = {kernel: row_loop(code) for kernel, code in kernels(library) if kernel.edge != "short"}
    if not loops:
        sys.exit(f"{library} has no tile kernels; is it stripped?")
    faults = [
        f"{kernel}: {slow[0]}"
        for kernel, loop in loops.items()
        if (slow := list(filter(SLOW.search, loop)))
    ]
    print(*table(loops), *faults, sep="\n")
    print(f"\n{len(faults)} of {len(loops)} row loops spill or handle single elements")
    sys.exit(bool(faults))


if __name__ == "__main__":
    main(sys.argv[1])
