"""Reads the kernels of a PTX file, as far as nvcc's output for ours needs."""

import re
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Instruction:
    # Such as ("ld", "global", "v4", "f32").
    opcode: tuple[str, ...]
    # Each is a list, of several registers if it is in braces.
    operands: list[list[str]]
    # A predicate register, after "!" if it is negated.
    guard: str | None


@dataclass(frozen=True)
class Kernel:
    name: str
    parameters: list[str]
    code: list[Instruction]
    labels: dict[str, int]
    # The bytes of each shared array. The dynamic one has None.
    shared: dict[str, int | None]


def read_kernels(path: Path) -> dict[str, Kernel]:
    text = re.sub(r"//.*", "", path.read_text())
    arrays = re.findall(r"\.shared \.align \d+ \.b8 (\w+)\[(\d*)\]", text)
    kernels = {}
    for name, parameters, body in re.findall(r"\.entry (\w+)\((.*?)\)[^{]*\{(.*?)\n\}\n", text, re.DOTALL):
        shared = {array: int(size) if size else None for array, size in arrays if array in body}
        kernels[name] = Kernel(name, re.findall(r"\w+_param_\d+", parameters), *read_code(body), shared)
    return kernels


def read_code(body: str) -> tuple[list[Instruction], dict[str, int]]:
    code: list[Instruction] = []
    labels = {}
    for statement in re.sub(r"(\$\w+):", r"\1:;", body).split(";"):
        statement = statement.strip().lstrip("{} \t\n")
        if statement.endswith(":"):
            labels[statement[:-1]] = len(code)
        elif match := re.fullmatch(r"(?:@(\S+)\s+)?([a-z]\S*)(.*)", statement, re.DOTALL):
            operands = [re.findall(r"[^{},\s]+", each) for each in re.findall(r"\{[^}]*\}|[^,\s]+", match[3])]
            code.append(Instruction(tuple(match[2].split(".")), operands, match[1]))
        else:
            assert statement[:1] in ("", "."), f"cannot read {statement}"
    return code, labels
