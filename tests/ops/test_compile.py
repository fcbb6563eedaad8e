"""torch.compile, torch.export and opcheck."""

import io

import pytest
import torch
from torch.func import grad, jvp, vmap
from torch.utils import _pytree as pytree
from torch.utils._python_dispatch import TorchDispatchMode

import trollfn
from tests.api.test_custom import COMPOSED
from tests.ops.test_transforms import FUNCTIONS, every_function, loss_of, sample
from tests.support.cases import assert_matches, each_case, gappy, gradients, needs_torch


@pytest.fixture(autouse=True)
def _fresh_compiler():
    torch._dynamo.reset()


def assert_one_graph(function, calls):
    """Compile once, and compare every call and its gradient with eager."""
    compiled = torch.compile(function, fullgraph=True, dynamic=True, backend="aot_eager")
    for x, *numbers in calls:
        cotangent = torch.randn_like(function(x, *numbers))
        with torch._dynamo.config.patch(error_on_recompile=True):
            results = [gradients(lambda x, f=f, n=numbers: f(x, *n), [x], cotangent)[0] for f in (compiled, function)]
            assert_matches(compiled(x.requires_grad_(), *numbers), function(x, *numbers))
        assert_matches(*results)


@pytest.mark.slow
@each_case()
def test_one_graph_across_lengths_and_windows(case):
    own = case.statistic.variants[0]
    function = getattr(trollfn, case.function_name)

    def call(both, size):
        series = [both[0], both[1]][: case.statistic.series]
        if case.function_name.endswith("linregress"):
            window = {"window": size} if case.family == "rolling" else {}
            return getattr(function(both[0], x=series[1] if len(series) > 1 else None, **window), case.name)
        if case.name.startswith("weighted"):
            return function(both[0], both.new_ones(size).cumsum(0))
        keyword = {"rolling": "window", "expanding": "min_periods", "ewm": "span", "lag": "periods", "fill": "limit"}
        return function(*series, **{keyword[case.family]: size}, **own)

    sizes = (4.5, 7.0, 30.25) if case.family == "ewm" else (4, 7, 30)
    assert_one_graph(call, [(sample(length=length), size) for length, size in zip((12, 19, 25), sizes, strict=True)])


@pytest.mark.slow
@pytest.mark.parametrize(
    "call",
    [
        lambda x, size: trollfn.rolling_mean(x, size, min_periods=size - 2, center=True, closed="both", step=2, dim=0),
        lambda x, size: trollfn.rolling_stats(x, size, ("mean", "max"))["max"],
        lambda x, size: trollfn.rolling_std(x, [size, 2 * size]),
        lambda x, size: trollfn.rolling_std(x, size, step=9),
        lambda x, size: trollfn.rolling_mad(x, torch.arange(x.shape[-1]) % size, center=True),
        lambda x, size: trollfn.rolling_mean(x, size, times=x[0].abs().cumsum(0).long(), at=torch.arange(size) * 3),
        lambda x, size: trollfn.rolling_median(x, 2, groups=torch.arange(x.shape[-1]) % size),
        lambda x, size: trollfn.rolling_statistic(COMPOSED, x, size),
        lambda x, size: trollfn.affine_scan(0.5, x, initial=1.0, reverse=True),
        lambda x, size: trollfn.windows(x, size, 2) * 2,
        lambda x, size: trollfn.rolling_apply(lambda each: each.sum(-1), x, size),
        lambda x, size: trollfn.rolling_reduce("sum", x, size),
        lambda x, size: trollfn.block_prefix_suffix("max", x, size)[1],
        lambda x, size: trollfn.chan_merge(trollfn.Moments.of(x), trollfn.Moments.of(x * x)).m2,
        # A Python combine is unrolled, so these share a graph between neighbouring powers of two, as here.
        lambda x, size: trollfn.associative_scan(torch.mul, x),
        lambda x, size: trollfn.rolling_reduce(torch.mul, x, size),
        lambda x, size: trollfn.block_prefix_suffix(torch.mul, x, size)[1],
    ],
)
def test_one_graph_for_the_other_functions(call):
    calls = [(gappy(rows, length, missing=0), size) for rows, length, size in ((9, 37, 6), (10, 48, 8), (11, 43, 7))]
    assert_one_graph(call, calls)


@pytest.mark.parametrize("dtype", [torch.int64, torch.float64], ids=str)
def test_one_graph_across_float_windows_of_times(dtype):
    times = torch.tensor([0, 1, 3, 4, 6, 13, 14, 15, 17], dtype=dtype)
    calls = [(gappy(2, 9), window) for window in (2.5, 3.0, 7.25)]
    assert_one_graph(lambda x, window: trollfn.rolling_sum(x, window, times=times), calls)


@pytest.mark.slow
def test_inductor(native):
    def features(x, y, alpha):
        parts = [
            trollfn.rolling_std(x, 5, min_periods=2, dim=0),
            trollfn.rolling_corr(x, y, 5, min_periods=3, dim=0),
            trollfn.rolling_quantile(x, 5, [0.2, 0.8], dim=0).sum(0),
            trollfn.rolling_statistic(COMPOSED, x, 5, min_periods=2, dim=0),
            trollfn.ewm_zscore(x, alpha, dim=0),
            trollfn.ewm_mean(trollfn.diff(x, dim=0), halflife=3.0, dim=0),
            trollfn.affine_scan(alpha, y.nan_to_num(0), dim=0),
        ]
        return sum(part.nan_to_num(0) for part in parts)

    inputs = native.put(gappy(21, 35), gappy(21, 35), torch.tensor(0.3, dtype=torch.float64))
    compiled, cotangent = torch.compile(features, fullgraph=True), torch.randn(21, 35)
    for pair in zip(gradients(compiled, inputs, cotangent), gradients(features, inputs, cotangent), strict=True):
        assert_matches(*pair, 1e-9)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["rolling_std", "expanding_max", "ewm_var", "rolling_median", "affine_scan", "diff"])
def test_compiled_transforms(name):
    function, batch = FUNCTIONS[name][0], sample(3)
    transforms = [
        vmap(grad(loss_of(function))),
        lambda each: jvp(function, (each[0] * 1,), (each[1].nan_to_num(1),))[1],
    ]
    for transform in transforms:
        assert_matches(torch.compile(transform, fullgraph=True, backend="aot_eager")(batch), transform(batch))


@needs_torch("2.11", "to save a NaN among an op's arguments")
@every_function
def test_export_save_and_load(name):
    class Module(torch.nn.Module):
        def forward(self, both):
            return FUNCTIONS[name][0](both)

    unrolled = name in (
        "associative_scan",
        "block_prefix_suffix",
        "rolling_reduce of chan_merge",
        "rolling_apply",
        "windows",
    )
    dynamic = (
        None
        if unrolled
        else ({1: torch.export.Dim("time", min=5, max=33 if name.endswith(("times", "segments")) else 10**6)},)
    )
    saved = io.BytesIO()
    torch.export.save(torch.export.export(Module(), (sample(),), dynamic_shapes=dynamic), saved)
    loaded = torch.export.load(io.BytesIO(saved.getvalue())).module()
    both = sample() if unrolled else sample(length=11)
    assert_matches(loaded(both), Module()(both))
    cotangent = torch.randn_like(loaded(both))
    assert_matches(*gradients(loaded, [both], cotangent), *gradients(Module(), [both], cotangent))


class Recorder(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.calls = []

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        self.calls.append((op, args))
        return op(*args, **(kwargs or {}))


@pytest.mark.parametrize(
    "call",
    [
        lambda x, y: trollfn.rolling_mean(x, 3),
        lambda x, y: trollfn.rolling_corr(x, y, 3, dim=0),
        lambda x, y: sum(trollfn.rolling_stats(x, 3, ("std", "max", "count")).values()),
        lambda x, y: trollfn.rolling_quantile(x, 3, [0.2, 0.7]),
        lambda x, y: trollfn.expanding_rank(x),
        lambda x, y: trollfn.rolling_std(x, [2, 3]),
        lambda x, y: trollfn.rolling_std(x, torch.arange(7) % 3 + 2, segments=torch.arange(7) // 4, fill_value=0.0),
        lambda x, y: trollfn.rolling_median(x, 5, times=torch.arange(7), at=torch.tensor([6, 2])),
        lambda x, y: trollfn.expanding_sum(x, groups=torch.arange(7) % 2),
        lambda x, y: trollfn.rolling_statistic(COMPOSED, x, 3, min_periods=1),
        lambda x, y: x * trollfn.diff((9 * y).long(), fill_value=0.0),
        lambda x, y: trollfn.rolling_weighted_mean(x, y[0, :3]),
        lambda x, y: trollfn.ewm_cov(x, y, span=y[0] ** 2 + 2, min_periods=2),
        lambda x, y: trollfn.affine_scan(x, y, initial=x[:, 0]),
        lambda x, y: trollfn.pct_change(x, segments=torch.arange(7) // 3),
        lambda x, y: trollfn.rolling_sum(x, 2.5, times=torch.arange(7) ** 2, segments=torch.arange(7) // 3),
        lambda x, y: trollfn.ewm_mean(x, halflife=2, times=torch.arange(7.0), segments=torch.arange(7) // 3),
    ],
)
def test_opcheck(call):
    with Recorder() as recorder:
        call(*gappy(2, 4, 7, missing=0).requires_grad_()).sum().backward()
    calls = [(op, arguments) for op, arguments in recorder.calls if op.namespace == "trollfn"]
    assert calls
    for op, arguments in calls:
        forward = not any(each in op.name() for each in ("backward", "time_bounds", "elapsed"))
        arguments = pytree.tree_map_only(
            torch.Tensor,
            lambda each, forward=forward: each.detach().clone().requires_grad_(forward and each.is_floating_point()),
            list(arguments),
        )
        # opcheck takes NaN as unequal to itself, so these have only results that are defined.
        names = [each.name for each in op._schema.arguments]
        arguments = [
            [1] * len(each) if name == "is_finite" else each for name, each in zip(names, arguments, strict=True)
        ]
        torch.library.opcheck(op, arguments)


def test_opcheck_of_chan_merge():
    a, b = (list(trollfn.Moments.of(each, 4)) for each in gappy(2, 5).requires_grad_())
    torch.library.opcheck(torch.ops.trollfn.chan_merge.default, (a, b))
