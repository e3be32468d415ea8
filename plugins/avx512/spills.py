"""Search the machine code of the bag and product kernels for vectors spilled in a hot loop.

Usage: spills.py LIBRARY, an unstripped build. It needs no CPU with AVX-512.
"""

import itertools
import re
import subprocess
import sys
from collections.abc import Iterator

KERNEL = re.compile(r"(pool_tile|multiply_tiles)<.*>(?=\()")
JUMP = re.compile(r"(j\w+) ([0-9a-f]+)")
# A function that spills vectors aligns its stack, and keeps the old pointer in rbp.
STACK = re.compile(r"\(%r[sb]p\)")
# A short row's result is stored in pieces, from narrower registers.
STORE = re.compile(r"vmov\w+ %[xyz]mm\d+,.*\(")

Code = dict[int, str]


def kernels(library: str) -> Iterator[tuple[str, Code]]:
    command = ["objdump", "--disassemble", "--demangle", "--no-show-raw-insn", library]
    for function in subprocess.check_output(command, text=True).split("\n\n"):
        if name := KERNEL.search(function.partition("\n")[0]):
            lines = re.findall(r"^ +([0-9a-f]+):\s+([^<\n#]+)", function, re.MULTILINE)
            yield name[0], {int(address, 16): " ".join(text.split()) for address, text in lines}


def hot_spills(code: Code) -> list[str]:
    """The vector accesses to the stack that can repeat before any result is stored."""
    following = dict(itertools.pairwise(code))
    is_aligned = any(re.fullmatch(r"and \$0xf+c0,%rsp", text) for text in code.values())

    def successors(address: int) -> Iterator[int | None]:
        text = code.get(address, "ret")
        if jump := JUMP.match(text):
            yield int(jump[2], 16)
        stores_result = STORE.match(text) and not STACK.search(text)
        if not (stores_result or text.startswith(("jmp", "ret"))):
            yield following.get(address)

    def repeats(start: int) -> bool:
        seen, pending = set(), [start]
        while pending:
            for address in successors(pending.pop()):
                if address is not None and address not in seen:
                    seen.add(address)
                    pending.append(address)
        return start in seen

    spills = (at for at, text in code.items() if "zmm" in text and STACK.search(text))
    return [code[at] for at in spills if is_aligned and repeats(at)]


def main(library: str) -> None:
    spills = {name: hot_spills(code) for name, code in kernels(library)}
    if not spills:
        sys.exit(f"{library} has no kernels; is it stripped?")
    faults = [f"{name}: {found[0]}" for name, found in spills.items() if found]
    print(*faults, f"{len(faults)} of {len(spills)} kernels spill in a hot loop", sep="\n")
    sys.exit(bool(faults))


if __name__ == "__main__":
    main(sys.argv[1])
