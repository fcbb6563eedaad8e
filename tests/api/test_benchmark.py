"""The benchmark leaves no function out, and each of its calls runs and passes its own check."""

import inspect
import re

import pytest

import trollfn
from bench import formulas, long_table, market, sweep
from bench.measure import measure
from bench.rows import Data, Row
from bench.search import agreement_with_pandas
from bench.tables import gpu_rows
from trollfn_kernels.llvm.runtime import machine

KINDS = {(row.function, row.asks, row.along == "groups"): row for row in reversed(gpu_rows())}


def test_every_function_has_a_row():
    functions = {name for name in trollfn.__all__ if inspect.isfunction(getattr(trollfn, name))}
    # `bench.ticks` times `stream`, `bench.recurrences` `scan` and `bench.fusion` `fuse`. The rest compute nothing.
    others = {"stream", "reindex_state", "scan", "fuse", "backend", "decompositions", "windows"}
    assert functions - {row.function for row in gpu_rows()} == others


@pytest.mark.parametrize("row", KINDS.values(), ids=lambda row: f"{row.function} {row.asks}".strip())
def test_a_row_agrees_with_tensor_operations(row, compiled_cpu):
    small = Data((700, 3), 0) if row.family == "cross" else Data((3, 2, 700)[-len(row.data.shape) :])
    assert measure(row._replace(data=small, peers=()), "cpu", timed=False)["results"]["trollfn"]["error"] < 1e-4


def test_generated_formulas_agree_with_pandas(compiled_cpu):
    prices = {name: each.double() for name, each in market.prices(20, 200, "cpu").items()}
    generated = formulas.generate(40)
    for formula, share in zip(generated, agreement_with_pandas(generated, prices), strict=True):
        # Each operator is checked alone too. These two turn the rounding of equal values into a difference.
        assert share == 1 or re.search(r"\b(rank|sign)\(", str(formula))


def test_no_formula_compiles_a_kernel_of_its_own(compiled_cpu, monkeypatch):
    """In float32, an operator's float64 fallback could first be needed by any formula."""
    prices = {name: each.double() for name, each in market.prices(20, 100, "cpu").items()}
    generated = formulas.generate(300)
    assert generated[:50] == formulas.generate(50) != formulas.generate(50, seed=1)
    for each in generated[:50]:
        formulas.evaluate(each, prices)
    monkeypatch.setattr(machine, "compiled", lambda *arguments: pytest.fail("it compiled again"))
    for each in generated[50:]:
        formulas.evaluate(each, prices)


@pytest.mark.parametrize("kind", long_table.KINDS)
@pytest.mark.parametrize("order", long_table.ORDERS)
def test_the_long_table_agrees_with_polars(kind, order, compiled_cpu):
    long_table.checked_calls(long_table.sales(kind, order, ids=900, days=40))


def test_the_sweep_reports_only_what_complexity_does_not_explain():
    def jumps(name):
        windows = next(sweep.sweeps_of(Row("sweep", "rolling", name), 2**19))
        return list(sweep.jumps_in(windows, lambda row: min(row.window, 8) ** 1.5 * (3 if row.window > 64 else 1)))

    assert [re.search(r"\d+ to \d+", each)[0] for each in jumps("mean")] == ["4 to 8", "64 to 65"]
    assert [re.search(r"\d+ to \d+", each)[0] for each in jumps("mad")] == ["64 to 65"]
