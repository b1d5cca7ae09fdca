"""Runs PTX as it is shipped, all threads in step. It knows only the instructions that our kernel uses."""

import operator
import re
import struct

import numpy as np

_ARITHMETIC = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "mad": lambda a, b, c: a * b + c,
    "shr": operator.rshift,
    "or": operator.or_,
    "setp.ge": operator.ge,
    "mov": lambda a: a,
    "cvt": lambda a: a,
    "cvta": lambda a: a,
}


def _type(name):
    return np.dtype(bool if name == "pred" else f"{'i' if name[0] == 's' else 'u'}{int(name[1:]) // 8}")


class Kernel:
    def __init__(self, ptx, name):
        parameters, body = re.search(rf"\.entry {name}\((.*?)\)\s*{{(.*)}}", ptx, re.DOTALL).groups()
        declared = re.findall(r"\.param \.u(\d+) (\w+)", parameters)
        self._layout = "".join({"32": "I", "64": "Q"}[bits] for bits, _ in declared)
        self._names = [name for _, name in declared]
        self._lines = [line.strip(" \t;") for line in body.splitlines() if re.match(r"\s*[a-z@$]", line)]

    def run(self, grid, block, packed, view):
        """`view(address, size)` gives the GPU's bytes, and refuses any outside an allocation."""
        parameters = dict(zip(self._names, struct.unpack(self._layout, packed), strict=True))
        places = np.indices((*grid, *block[:2])).reshape(4, -1)
        registers = dict(zip(("%ctaid.x", "%ctaid.y", "%tid.x", "%tid.y"), places, strict=True))
        registers |= {
            f"%ntid.{axis}": np.full(places.shape[1], side) for axis, side in zip("xy", block[:2], strict=True)
        }
        self._follow(0, registers, parameters, view)

    def _follow(self, start, registers, parameters, view):
        """Run one group of threads, whose registers these are, to its end. A branch splits the group."""

        def read(operand, kind="s64"):
            return np.asarray(registers[operand] if operand[0] == "%" else int(operand)).astype(_type(kind))

        def memory(operand, kind):
            register, _, offset = operand.strip("[]").partition("+")
            addresses, size = read(register) + int(offset or 0), _type(kind).itemsize
            assert not (addresses % size).any(), "misaligned address"
            lowest = int(addresses.min())
            return view(lowest, int(addresses.max()) + size - lowest).view(_type(kind)), (addresses - lowest) // size

        count = len(registers["%tid.x"])
        for line in self._lines[start:]:
            if not count or line == "ret":
                return
            if line.endswith(":"):
                continue
            guard, opcode, operands = re.fullmatch(r"(?:@(%p\d+) )?(\S+)\s+(.*)", line).groups()
            (name, *modes), (first, *sources) = opcode.split("."), operands.split(", ")
            assert guard is None or name == "bra"
            if name == "bra":
                taken = read(guard, "pred") if guard else np.ones(count, bool)
                jumping = {register: values[taken] for register, values in registers.items()}
                self._follow(self._lines.index(f"{first}:"), jumping, parameters, view)
                registers = {register: values[~taken] for register, values in registers.items()}
                count -= taken.sum()
            elif name == "st":
                values, indices = memory(first, modes[-1])
                values[indices] = read(sources[0], modes[-1])
            elif opcode.startswith("ld.param"):
                registers[first] = np.full(count, parameters[sources[0].strip("[]")], _type(modes[-1]))
            elif name == "ld":
                values, indices = memory(sources[0], modes[-1])
                registers[first] = values[indices]
            else:
                values = [read(source, modes[-1]) for source in sources]
                values = [value.astype(np.int64) for value in values] if "wide" in modes else values
                result = _ARITHMETIC[f"setp.{modes[0]}" if name == "setp" else name](*values)
                registers[first] = np.broadcast_to(result, count)
