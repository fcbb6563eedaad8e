"""Serializes a user's traced formulas as JSON text, so that they can be op arguments and be saved in exported programs.

The text is therefore a stored format, described in docs/architecture.md, and it may come from an untrusted file. The
reader checks every step against the table of operations, and lets through only numbers and names from that table.
"""

import json
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar

import torch

from trollfn._ir.program import DTYPES, OPERATIONS, Program, Step

Stored = TypeVar("Stored")

FORMAT = 1  # of a statistic, and of a step
_NAMES = dict(zip(DTYPES, ("bool", "int32", "int64", "float32", "float64"), strict=True))
_DTYPES = {name: dtype for dtype, name in _NAMES.items()}


class StoredStatistic(NamedTuple):
    """The programs of a user's monoid. Each also reads the groups "captured" (tensors) and "numbers" (scalars)."""

    real: torch.dtype
    series: tuple[torch.dtype, ...]
    captured: tuple[torch.dtype, ...]
    skips_missing: bool
    commutes: bool
    empty: tuple[float, ...] | None
    lift: Program  # of "series"
    merge: Program  # of "old" and "new"
    finish: Program  # of "state"


class StoredStep(NamedTuple):
    """The step of a `scan`, with the dtypes of its arguments. `_ir/scans.py` describes the program."""

    inputs: tuple[torch.dtype, ...]
    carried: tuple[torch.dtype, ...]
    program: Program


# Written by hand, since torch.compile cannot follow `json.dumps`.
def _listed(texts: Sequence[Any]) -> str:
    return "[" + ",".join([f"{each}" for each in texts]) + "]"


def _dtypes_text(dtypes: Sequence[torch.dtype]) -> str:
    return _listed([f'"{_NAMES[dtype]}"' for dtype in dtypes])


def _number_text(value: float) -> str:
    return f'"{value}"' if isinstance(value, float) else f"{int(value)}"  # JSON has no infinity.


def _step_text(step: Step) -> str:
    if step.operation == "argument":
        rest: Sequence[Any] = [f'"{step.detail[0]}"', step.detail[1]]
    else:
        rest = [_number_text(step.detail)] if step.operation == "constant" else step.operands
    return _listed([f'"{step.operation}"', f'"{_NAMES[step.dtype]}"', *rest])


def _program_text(program: Program) -> str:
    steps = _listed([_step_text(step) for step in program.steps])
    return '{"steps":' + steps + ',"results":' + _listed(program.results) + "}"


def _object_text(fields: dict[str, Any]) -> str:
    return "{" + ",".join([f'"{name}":{text}' for name, text in fields.items()]) + "}"


def write(formulas: StoredStatistic) -> str:
    fields = {
        "format": FORMAT,
        "real": f'"{_NAMES[formulas.real]}"',
        "series": _dtypes_text(formulas.series),
        "captured": _dtypes_text(formulas.captured),
        "skips missing": "true" if formulas.skips_missing else "false",
        "commutes": "true" if formulas.commutes else "false",
        "empty": "null" if formulas.empty is None else _listed([_number_text(each) for each in formulas.empty]),
        "lift": _program_text(formulas.lift),
        "merge": _program_text(formulas.merge),
        "finish": _program_text(formulas.finish),
    }
    return _object_text(fields)


def write_step(step: StoredStep) -> str:
    inputs, carried = _dtypes_text(step.inputs), _dtypes_text(step.carried)
    return _object_text({"format": FORMAT, "inputs": inputs, "carried": carried, "step": _program_text(step.program)})


def _require(holds: bool, fault: str) -> None:
    if not holds:
        raise ValueError(fault)


def _index(value: object, count: int, what: str) -> int:
    _require(type(value) is int and 0 <= value < count, f"{what} {value!r:.40} is out of range")
    return value  # type: ignore[return-value]


def _dtype(name: object) -> torch.dtype:
    _require(isinstance(name, str) and name in _DTYPES, f"{name!r:.40} is no dtype")
    return _DTYPES[name]  # type: ignore[index]


def _number(value: Any, dtype: torch.dtype) -> float:
    if dtype.is_floating_point and isinstance(value, str):
        return float(value)
    least, most = (
        (0, 1) if dtype == torch.bool else (-(2 ** (8 * dtype.itemsize - 1)), 2 ** (8 * dtype.itemsize - 1) - 1)
    )
    _require(
        not dtype.is_floating_point and type(value) is int and least <= value <= most, f"{value!r:.40} is no {dtype}"
    )
    return bool(value) if dtype == torch.bool else value


def _fits(operation: str, dtype: torch.dtype, operands: list[torch.dtype]) -> bool:
    if operation == "where":
        return operands == [torch.bool, dtype, dtype]
    if operation == "cast":
        return len(operands) == 1 and dtype != torch.bool
    if operation == "reinterpret":
        return len(operands) == 1 and operands[0].itemsize == dtype.itemsize
    _require(operation in OPERATIONS, f"{operation!r:.40} is no operation")
    arity, dtypes, compares = OPERATIONS[operation]
    alike = len(operands) == arity and len(set(operands)) == 1
    return alike and operands[0] in dtypes and dtype == (torch.bool if compares else operands[0])


def _read_instruction(step: object, earlier: Sequence[Step], groups: dict[str, Sequence[torch.dtype]]) -> Step:
    match step:
        case ["argument", name, "numbers", index] if _dtype(name).is_floating_point:
            return Step("argument", _dtype(name), detail=("numbers", _index(index, 2**16, "number")))
        case ["argument", name, str(group), index] if group in groups:
            dtype = groups[group][_index(index, len(groups[group]), "argument")]
            _require(dtype == _dtype(name), f"argument {index} of {group} is no {name}")
            return Step("argument", dtype, detail=(group, index))
        case ["constant", name, value]:
            return Step("constant", _dtype(name), detail=_number(value, _dtype(name)))
        case [str(operation), name, *listed] if operation != "argument":
            operands = tuple(_index(each, len(earlier), "operand") for each in listed)
            fits = _fits(operation, _dtype(name), [earlier[each].dtype for each in operands])
            _require(fits, f"the operands of step {len(earlier)} do not fit {operation}")
            return Step(operation, _dtype(name), operands)
    raise ValueError(f"{step!r:.60} is no step")


def _read_program(part: str, record: dict[str, Any], **groups: Sequence[torch.dtype]) -> Program:
    match record.get(part):
        case {"steps": list(listed), "results": [_, *_] as results}:
            steps: list[Step] = []
            for step in listed:
                steps.append(_read_instruction(step, steps, groups))
            return Program(
                (*groups, "numbers"), tuple(steps), tuple(_index(each, len(steps), "result") for each in results)
            )
    raise ValueError(f"it has no {part}")


def _read_statistic(record: object) -> StoredStatistic:
    match record:
        case {
            "format": 1,
            "real": "float32" | "float64" as real,
            "series": [_, *_] as series_names,
            "captured": list(captured_names),
            "skips missing": bool(skips_missing),
            "commutes": bool(commutes),
            "empty": None | list() as listed,
        }:
            assert isinstance(record, dict)
            series, captured = tuple(map(_dtype, series_names)), tuple(map(_dtype, captured_names))
            _require(torch.bool not in series + captured, "an input is a bool")
            lift = _read_program("lift", record, series=series, captured=captured)
            merge = _read_program("merge", record, old=lift.dtypes, new=lift.dtypes, captured=captured)
            finish = _read_program("finish", record, state=lift.dtypes, captured=captured)
            for part, program in (("lift", lift), ("merge", merge), ("finish", finish)):
                _require(torch.bool not in program.dtypes, f"{part} gives a bool")
            _require(merge.dtypes == lift.dtypes, "merge and lift give different states")
            _require(listed is None or len(listed) == len(lift.dtypes), "empty is no state")
            empty = None if listed is None else tuple(map(_number, listed, lift.dtypes))
            return StoredStatistic(_dtype(real), series, captured, skips_missing, commutes, empty, lift, merge, finish)
    raise ValueError("its header is incomplete")


def _read_scan(record: object) -> StoredStep:
    match record:
        case {"format": 1, "inputs": [_, *_] as input_names, "carried": list(carried_names)}:
            assert isinstance(record, dict)
            inputs, carried = tuple(map(_dtype, input_names)), tuple(map(_dtype, carried_names))
            _require(not {torch.bool, torch.int32} & {*carried}, "a carry is neither a float nor an int64")
            program = _read_program("step", record, inputs=inputs, carried=carried)
            _require(program.dtypes[::-1][: len(carried)] == carried[::-1], "the step gives another carry")
            return StoredStep(inputs, carried, program)
    raise ValueError("its header is incomplete")


def _read(text: str, kind: str, reader: Callable[[object], Stored]) -> Stored:
    try:
        match record := json.loads(text):
            case {"format": int(number)} if number != FORMAT:
                raise ValueError(f"it is of format {number}, and this release reads format {FORMAT}")
        return reader(record)
    except (ValueError, RecursionError) as error:
        raise ValueError(f"trollfn: the program of a {kind} is malformed: {error}") from None


def read(text: str) -> StoredStatistic:
    return _read(text, "statistic", _read_statistic)


def read_step(text: str) -> StoredStep:
    return _read(text, "scan", _read_scan)
