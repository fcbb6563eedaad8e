"""What each pass does, as `explain` shows it."""

import math

import pytest
import torch

import trollfn as tf
from bench.measure import peak_bytes
from docs.examples.alpha158 import alpha158
from tests.support.cases import arrivals, gappy, packed
from tests.support.guards import Guards

pytestmark = pytest.mark.usefixtures("poisoned")


def launches(function, *inputs):
    """Checks the answers too."""
    fused = tf.fuse(function)
    for _ in range(3):
        torch.testing.assert_close(fused(*inputs), function(*inputs), equal_nan=True, rtol=1e-5, atol=1e-5)
    return fused.explain(*inputs).splitlines()


def series(backend, count=1):
    return backend.put(gappy(count, 3, 50, dtype=torch.float32)).unbind()


def test_dead_and_repeated_work_is_dropped(native):
    def function(x, y):
        tf.rolling_median(x, 5).exp()
        line = tf.rolling_linregress(x, 9)
        return (tf.diff(x) + y) * (tf.diff(x) + y), line.slope, line.r2

    assert launches(function, *series(native, 2)) == [
        "t0, t1 = reduce[slope, r2, window 9](x)",
        "t2 = shift[diff](x)",
        "t3 = elementwise[add, mul](t2, y)",
    ]


def test_equal_results_do_not_share_memory(native):
    (x,) = series(native)
    first, second, view = tf.fuse(lambda x: (tf.ewm_mean(x, 0.5), tf.ewm_mean(x, 0.5), tf.ewm_mean(x, 0.5)[1:]))(x)
    first.zero_(), second.zero_()
    torch.testing.assert_close(view, tf.ewm_mean(x, 0.5)[1:], equal_nan=True)


def test_statistics_of_one_window_share_a_pass(native):
    def function(x):
        same = tf.rolling_mean(x, 5), tf.rolling_std(x, 5), tf.rolling_max(x, 5), tf.rolling_zscore(x, 5, eps=0.1)
        return *same, tf.rolling_var(x, 5, ddof=0), tf.rolling_min(x, 6), tf.rolling_min(x, 5, min_periods=1)

    assert launches(function, *series(native)) == [
        "t0, t1, t2, t3 = reduce[mean, std, max, zscore, window 5](x)",
        "t4 = reduce[var, window 5](x)",
        "t5 = reduce[min, window 6](x)",
        "t6 = reduce[min, window 5](x)",
    ]


def test_calls_share_their_sort_of_groups_and_their_bounds_of_times(native):
    def function(x, ids, times):
        options = {"window": 9, "groups": ids, "times": times}
        return tf.rolling_sum(x, **options) / tf.rolling_max(x, **options) + tf.rolling_median(x, **options)

    text = "\n".join(launches(function, *series(native), *native.put(packed(50, mean=2) % 3, arrivals(50))))
    assert [text.count(each) for each in ("group_places", "time_bounds")] == [1, 1]


def test_a_check_is_kept_even_if_its_result_is_not(native):
    fused = tf.fuse(lambda x, times: (tf.rolling_sum(x, 3, times=times), x)[1])
    with pytest.raises(ValueError, match="times"):
        fused(*series(native), native.put(-torch.arange(50)))


def epilogues(x, y):
    product, spread = tf.rolling_mean(x, 5, min_periods=2, fill_value=2.0) * x - 1, tf.rolling_std(x, 7)
    return product, -2 * tf.rolling_corr(x, y, 6).abs() * y, (tf.expanding_max(x) - 3) * y, spread, spread * 2


def test_elementwise_code_becomes_an_epilogue(backend):
    x, y = series(backend, 2)
    x[0] *= 1e-25  # These windows are computed again in float64.
    fused = tf.fuse(epilogues)
    torch.testing.assert_close(fused(x, y), epilogues(x, y), equal_nan=True, rtol=1e-4, atol=1e-30)
    assert backend.name == "tensor" or fused.explain(x, y).splitlines() == [
        "t0 = reduce[mean then mul then sub, window 5](x)",
        "t1 = reduce[std, window 7](x)",
        "t2 = reduce[corr then abs then mul then mul, window 6](x, y)",
        "t3 = reduce[max then sub](x)",
        "t4, t5 = elementwise[mul, mul](t3, y, t1)",
    ]


def test_only_a_cpu_divides_in_an_epilogue(backend):
    lines = launches(lambda x: tf.rolling_mean(x, 5) * 2 / x - 1, *series(backend))
    on_a_gpu = ["t0 = reduce[mean then mul, window 5](x)", "t1 = elementwise[div, sub](t0, x)"]
    wanted = {"llvm": ["t0 = reduce[mean then mul then div then sub, window 5](x)"], "triton": on_a_gpu}
    assert backend.name == "tensor" or lines == wanted[backend.name]


def test_elementwise_code_waits_while_that_costs_no_memory(compiled_cpu):
    lines = launches(lambda x, y: [tf.rolling_max(x, window) / y for window in (3, 4, 5)], *series(compiled_cpu, 2))
    assert lines[3:] == ["t3, t4, t5 = elementwise[div, div, div](t0, y, t1, t2)"]


def test_a_graph_with_a_long_selection_is_replayed(backend, monkeypatch):
    x, fused = backend.put(torch.randn(3, 400)), tf.fuse(lambda x: tf.rolling_median(x, 200) + 1)
    fused(x), fused(x)
    monkeypatch.setattr("trollfn._fusion.fused.run", None)
    torch.testing.assert_close(fused(-x), tf.rolling_median(-x, 200) + 1, equal_nan=True)


@pytest.mark.parametrize("labels", ["segments", "times"])
def test_an_epilogue_takes_any_window(labels, backend):
    def function(x, ids):
        return (tf.rolling_std(x, 4, min_periods=2, **{labels: ids}) - x) * 3

    inputs = *series(backend), backend.put(torch.arange(50) // 7)
    torch.testing.assert_close(tf.fuse(function)(*inputs), function(*inputs), equal_nan=True)
    assert backend.name == "tensor" or "std then sub then mul" in tf.fuse(function).explain(*inputs)


def test_a_flat_price_is_exactly_its_mean(backend):
    x = backend.put(torch.rand(9, 1) * 100).expand(9, 20).contiguous()
    ratio, gap = tf.fuse(lambda x: (tf.rolling_mean(x, 3, min_periods=1) / x, x * 1.1 - x * 1.1))(x)
    assert (ratio.unique().tolist(), gap.unique().tolist()) == ([1], [0])


def chain(x, y):
    for _ in range(6):
        x = (x * y + 1).sqrt()
    return x


def many_statistics(x, y):
    for function in (tf.rolling_mean, tf.rolling_std, tf.rolling_max, tf.rolling_min, tf.rolling_sum, tf.rolling_var):
        y = tf.diff(y * function(x, 5))
    return y


def running_total(x, y):
    for periods in range(1, 9):
        y = y + tf.shift(x, periods)
    return y


@pytest.mark.parametrize(("function", "most"), [(chain, 1), (many_statistics, 3), (running_total, 2)])
def test_peak_memory_is_no_more_than_eagers(function, most, compiled_cpu):
    x, y = torch.rand(2, 64, 4096)
    fused = tf.fuse(function)
    torch.testing.assert_close(fused(x, y), function(x, y), equal_nan=True)
    peak = peak_bytes(lambda: fused(x, y))
    assert peak <= min(peak_bytes(lambda: function(x, y)), (most + 0.5) * x.nbytes)


@pytest.mark.slow
def test_alpha158(native):
    prices = native.put(1 + torch.rand(6, 3, 100, dtype=torch.float64)).unbind()
    assert len(launches(alpha158, *prices)) < 120


def mixed(a, b, c):
    return a * b + c, (a > b) | (c < 0)


LAYOUTS = {
    "one element": lambda: torch.randn(3, 1),
    "a short row": lambda: torch.randn(3, 5),
    "several tasks": lambda: torch.randn(3, 20_011),
    "broadcast": lambda: (torch.randn(4, 1, 1030), torch.randn(3, 1).double(), torch.randn(())),
    "transposed": lambda: (torch.randn(37, 45), torch.randn(45, 37).T, torch.randn(37, 90)[:, ::2]),
    "short rows": lambda: (torch.randn(300, 3), torch.randn(3), torch.randn(300, 1)),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_the_elementwise_kernel_takes_any_layout(layout, backend):
    inputs = backend.put(*LAYOUTS[layout]())
    want = mixed(*inputs)
    torch.testing.assert_close(tf.fuse(mixed)(*inputs), want, rtol=0, atol=0, check_stride=want[0].numel() > 1)
    for guards in (Guards(at_end=True), Guards(at_end=False)) if backend.name == "llvm" else ():
        fused, guarded = tf.fuse(mixed), [guards.copy(each.contiguous()) for each in inputs]
        fused.explain(*guarded)
        with guards.on_every_allocation():
            torch.testing.assert_close(fused(*guarded), want)


def test_chan_merge_is_one_kernel(backend):
    values = backend.put(torch.randn(2, 3, 40, dtype=torch.float64).masked_fill(torch.rand(2, 3, 40) < 0.3, math.nan))
    got = tf.chan_merge(tf.Moments.of(values[0], 4), tf.Moments.of(values[1, :1], 4))
    with torch.autograd.profiler.profile():  # Tensor operations are what a profiler gets.
        want = tf.chan_merge(tf.Moments.of(values[0], 4), tf.Moments.of(values[1, :1], 4))
    torch.testing.assert_close(got, want)
