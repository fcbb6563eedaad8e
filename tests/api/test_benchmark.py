"""The benchmark leaves no function out, and each of its calls runs and passes its own check."""

import inspect

import pytest

import trollfn
from bench.measure import measure
from bench.rows import Data
from bench.tables import gpu_rows

KINDS = {(row.function, row.asks, row.along == "groups"): row for row in reversed(gpu_rows())}


def test_every_function_has_a_row():
    functions = {name for name in trollfn.__all__ if inspect.isfunction(getattr(trollfn, name))}
    # `bench.ticks` times `stream`, `bench.recurrences` times `scan`, and the others compute nothing.
    others = {"stream", "scan", "backend", "decompositions", "windows"}
    assert functions - {row.function for row in gpu_rows()} == others


@pytest.mark.parametrize("row", KINDS.values(), ids=lambda row: f"{row.function} {row.asks}".strip())
def test_a_row_agrees_with_tensor_operations(row, compiled_cpu):
    small = Data((700, 3), 0) if row.family == "cross" else Data((3, 2, 700)[-len(row.data.shape) :])
    assert measure(row._replace(data=small, peers=()), "cpu", timed=False)["results"]["trollfn"]["error"] < 1e-4
