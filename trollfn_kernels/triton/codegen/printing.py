"""Prints an IR program as the source of a Triton function.

The function takes one list for each of the program's argument groups and returns a list. Its source is built only from
this file's tables and from numbers, so no name that a user chose gets into it.
"""

import functools
import hashlib
import inspect
import linecache
from collections.abc import Sequence
from typing import Any

import torch
import triton
import triton.language as tl

from trollfn._ir.program import Program, Step
from trollfn._ir.simplify import simplified
from trollfn_kernels.triton.codegen import instructions
from trollfn_kernels.triton.codegen.static import DTYPES, Jitted

_OPERATORS = {
    **{
        "add": "+",
        "sub": "-",
        "mul": "*",
        "div": "/",
        "lt": "<",
        "le": "<=",
        "gt": ">",
        "ge": ">=",
        "eq": "==",
        "ne": "!=",
    },
    **{
        "bitwise_and": "&",
        "bitwise_or": "|",
        "bitwise_xor": "^",
        "bitwise_left_shift": "<<",
        "bitwise_right_shift": ">>",
    },
}
_OF_TWO = ("minimum", "maximum", "remainder", "floor_divide", "logaddexp", "divide_by", "divide_finite_by", "share_of")
_TABLE = {
    **{name: f"{{0}} {operator} {{1}}" for name, operator in _OPERATORS.items()},
    **{name: f"tl.{name}({{0}})" for name in ("abs", "sqrt", "rsqrt", "exp", "log", "sin", "cos", "floor")},
    **{name: f"{name}({{0}})" for name in ("expm1", "log1p", "tanh", "sigmoid", "one_over")},
    **{name: f"{name}({{0}}, {{1}})" for name in _OF_TWO},
    "neg": "{0} * -1",  # Triton negates by computing 0 - x, which costs an instruction.
    "bitwise_not": "~{0}",
    "pow": "power({0}, {1})",
    "clamp_min": "tl.maximum({0}, {1}, tl.PropagateNan.ALL)",
    "clamp_max": "tl.minimum({0}, {1}, tl.PropagateNan.ALL)",
    "lesser_of": "tl.minimum({0}, {1})",
    "greater_of": "tl.maximum({0}, {1})",
    "where": "tl.where({0}, {1}, {2})",
    "cast": "{0}.to({dtype})",
    "reinterpret": "{0}.to({dtype}, bitcast=True)",
}
_EXACT = _TABLE | {
    **{name: f"exact_{name}({{0}})" for name in ("sqrt", "floor", "sin")},
    "div": "exact_div({0}, {1})",
    "rsqrt": "1 / exact_sqrt({0})",
    "bitwise_left_shift": "left_shift({0}, {1})",
    "bitwise_right_shift": "right_shift({0}, {1})",
}


def _name_of(dtype: torch.dtype) -> str:
    return f"tl.{DTYPES[dtype].name.replace('fp', 'float')}"


def expression(step: Step, operands: Sequence[str], shape: str, exact: bool) -> str:
    """Returns the source of a step that is no argument. A constant is a tensor of `shape`."""
    dtype = _name_of(step.dtype)
    if step.operation in ("constant", "zero"):
        value = f'float("{step.detail or 0}")' if step.dtype.is_floating_point else int(step.detail or 0)
        return f"tl.full({shape}, {value}, {dtype})"
    return (_EXACT if exact else _TABLE)[step.operation].format(*operands, dtype=dtype)


def _source_of(program: Program, exact: bool) -> str:
    """Returns the function's source from the parameter list on, without its name."""
    lines: list[str] = []

    def visit(step: Step, operands: list[str]) -> str:
        dtype, shape = _name_of(step.dtype), f"{program.groups[0]}[0].shape"
        if step.operation == "argument":
            given = f"{step.detail[0]}[{step.detail[1]}]"
            text = f"tl.full({shape}, {given}, {dtype})" if step.detail[0] == "numbers" else f"{given}.to({dtype})"
        else:
            text = expression(step, operands, shape, exact)
        name = f"v{len(lines)}"
        lines.append(f"{name} = {text}")
        return name

    lines.append(f"return [{', '.join(program.walk(visit))}]")
    return f"({', '.join(program.groups)}):\n" + "".join(f"    {line}\n" for line in lines)


def _defined(name: str, source: str, scope: dict[str, Any]) -> Any:
    """Defines a function from source. Triton reads its text through `linecache`, and identifies it by name."""
    text, file, scope = f"def {name}{source}", f"<{name}>", {**scope, "__name__": __name__, "tl": tl}
    linecache.cache[file] = (len(text), None, text.splitlines(keepends=True), file)
    exec(compile(text, file, "exec"), scope)
    return scope[name]


def jitted(kind: str, source: str, helpers: dict[str, Any], **options: Any) -> Any:
    """Returns the Triton function that has this source from its parameter list on, and may call the `helpers`."""
    name = f"{kind}_{hashlib.sha256(source.encode()).hexdigest()[:16]}"
    return triton.jit(_defined(name, source, vars(instructions) | helpers), **options)


@functools.cache
def _compiled(source: str) -> Jitted:
    return jitted("formula", source, {})  # type: ignore[no-any-return]


@functools.cache
def conditional(kernel: Any, groups: int) -> Any:
    """Wraps `kernel` so that it returns at once unless a flag is set.

    The flag is one more group of operands, after the kernel's own `groups`. Starting a program for each tile would take
    nearly as long as the work itself. So a few programs loop over the tiles, and the argument `program` holds the
    number of tiles.
    """
    annotations = inspect.get_annotations(kernel.fn)
    names = [name for name in annotations if name != "return"]
    declared = [f"{name}: tl.constexpr" if annotations[name] is tl.constexpr else name for name in names]
    source = f"""({", ".join([*declared[:groups], "condition", *declared[groups:]])}):
    if tl.load(condition[0][0]) != 0:
        all_programs, program = program, tl.program_id(0)
        while program < all_programs:
            kernel({", ".join(names)})
            program += tl.num_programs(0)
"""
    varying = ["program", *getattr(kernel, "do_not_specialize", ())]  # Triton's interpreter has no such list.
    return triton.jit(
        _defined(f"conditional_{kernel.fn.__name__}", source, {"kernel": kernel}), do_not_specialize=varying
    )


def printed(program: Program, exact: bool = False) -> Jitted:
    """Returns `program` as a Triton function.

    With `exact`, divisions and roots are rounded as IEEE 754 says, and subnormals and all shift counts are handled.
    """
    return _compiled(_source_of(simplified(program, differentiable=False), exact))
