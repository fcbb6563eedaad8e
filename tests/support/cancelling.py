"""Counts the turns of a kernel's loops between two checks for cancellation, which must not grow with the data.

It changes how kernels are written, so it runs as a process of its own: `python -m tests.support.cancelling`.
"""

import contextlib
import ctypes

import torch

import trollfn
from tests.support.steps import damped
from trollfn_kernels.llvm.codegen.builder import Kernel
from trollfn_kernels.llvm.codegen.functions import Array, Function

LENGTH = 2**20
COUNTS = (ctypes.c_int64 * 4)()
SINCE_A_CHECK, MOST, TOTAL, LIMIT = range(4)


def count_turns():
    as_long_as, load_latest = Function.as_long_as, Function.load_latest

    def counts(code):
        return Array(code, code.constant(ctypes.addressof(COUNTS)), torch.int64)

    @contextlib.contextmanager
    def counting(code, condition):
        with as_long_as(code, condition):
            its = counts(code)
            its[SINCE_A_CHECK] += 1
            its[TOTAL] += 1
            its[MOST] = its[MOST].at_least(its[SINCE_A_CHECK])
            yield

    def checking(code, address):
        its = counts(code)
        its[SINCE_A_CHECK] = code.constant(0)
        return load_latest(code, address) * (its[TOTAL] < its[LIMIT]).to(torch.int64)

    Kernel.as_long_as, Kernel.load_latest = counting, checking


def main():
    count_turns()
    torch.set_num_threads(1)
    x, steps, long = torch.rand(LENGTH, requires_grad=True), torch.arange(LENGTH), {"window": LENGTH, "min_periods": 1}
    rows, weights = x.view(-1, 64), torch.rand(LENGTH, requires_grad=True)
    few = {"times": steps, "at": steps[-2:]}
    calls = {
        "window": lambda: trollfn.rolling_std(x, LENGTH // 2),
        "window, many series": lambda: trollfn.rolling_std(x.detach().expand(64, -1), 1000),
        "folds": lambda: trollfn.rolling_sum(x, LENGTH // 2, step=LENGTH // 2),
        "scatter": lambda: trollfn.expanding_max(x),
        "ranges": lambda: trollfn.rolling_max_drawdown(x, **long, times=steps),
        "derived": lambda: trollfn.rolling_max_drawdown(x, **long),
        "recurrence": lambda: trollfn.ewm_mean(x.detach().expand(64, -1), 0.1),
        "sorted lanes": lambda: trollfn.rolling_median(x.detach(), 21),
        "sections": lambda: trollfn.expanding_median(x),
        "wavelet": lambda: trollfn.rolling_median(x, **long, times=steps, at=steps),
        "bisection": lambda: trollfn.rolling_median(x, **long, **few),
        "whole windows": lambda: trollfn.rolling_trimmed_mean(x, 5, 0.2, times=steps, at=steps),
        "searches": lambda: trollfn.rolling_median_abs_deviation(x.detach(), 10_000),
        "pivots": lambda: trollfn.rolling_std(x.detach().expand(4, -1), 1000, times=steps),
        "passes of queries": lambda: trollfn.rolling_mad(x, **long, **few),
        "row ranks": lambda: trollfn.cross_rank(x.detach().view(2**14, -1)),
        "groups": lambda: trollfn.cross_mean(x.detach().view(-1, 16), groups=steps[: LENGTH // 16] % 5),
        "counting": lambda: trollfn.diff(x, groups=steps % 5),
        "permute": lambda: trollfn.diff(x.detach(), groups=steps % 5),
        "scalar scan": lambda: damped(x, 0.2),
        "vector scan": lambda: damped(x.view(4, -1), 0.2),
        "ticks": lambda: trollfn.stream(trollfn.ewm_mean, rows.detach(), alpha=0.1)[0],
    }
    endless = {  # These would take hours, so they are cancelled.
        "passes": lambda: trollfn.rolling_mad(x, **long, center=True),
        "rank sums": lambda: trollfn.rolling_spearman(x.detach(), steps, **long, center=True),
        "weights": lambda: trollfn.rolling_weighted_mean(x, weights, min_periods=1, center=True),
    }
    for name, call in (calls | endless).items():
        COUNTS[:] = 0, 0, 0, 20 * LENGTH if name in endless else 2**62
        if (result := call()).requires_grad:
            COUNTS[TOTAL] = 0
            result.backward(torch.ones_like(result))
        assert 0 < COUNTS[MOST] < LENGTH // 16, (name, COUNTS[MOST])


if __name__ == "__main__":
    main()
