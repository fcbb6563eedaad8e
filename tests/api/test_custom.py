"""A user's own statistic, against a plain loop."""

import functools
import io
import math
from typing import NamedTuple

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.utils import _pytree as pytree

import trollfn
from tests.support import oracle
from tests.support.cases import arrivals, assert_matches, gappy, gradients, needs_torch, packed
from tests.support.processes import run_python
from trollfn.testing import assert_lawful


class Map(NamedTuple):
    """u -> scale * u + offset. Composing two is far from commuting, and any wrong order shows."""

    scale: torch.Tensor
    offset: torch.Tensor


def compose(old, new):
    return Map(new.scale * old.scale, new.scale * old.offset + new.offset)


PARTS = {
    "lift": lambda x: Map((x / 8).cos(), x),
    "merge": compose,
    "finish": lambda state: state.offset + state.scale,
}
COMPOSED = trollfn.Statistic(**PARTS)
WITH_EMPTY = trollfn.Statistic(**PARTS, empty=Map(1, 0))
TOTAL = trollfn.Statistic(lambda x: x, torch.add, lambda total: total)


def by_loop(values):
    """What `COMPOSED` is of one window, in closed form."""
    scales = (values / 8).cos()
    later = torch.cat([scales[1:].flip(0).cumprod(0).flip(0), values.new_ones(1)])
    return (later * values).sum() + scales.prod()


@pytest.fixture(autouse=True)
def _in_the_oracle(monkeypatch):
    monkeypatch.setitem(oracle.DEFINITIONS, "composed", lambda window: by_loop(window.x))


def expected(x, segments=None, **options):
    sizes = [len(x)] if segments is None else segments.unique_consecutive(return_counts=True)[1].tolist()
    times = options.pop("times").split(sizes) if "times" in options else [None] * len(sizes)
    return torch.cat(
        [oracle.windowed("composed", a, times=b, **options) for a, b in zip(x.split(sizes), times, strict=True)]
    )


def call(statistic, x, **options):
    options = {name: each.to(x.device) if isinstance(each, torch.Tensor) else each for name, each in options.items()}
    return (trollfn.rolling_statistic if "window" in options else trollfn.expanding_statistic)(statistic, x, **options)


def check(statistic, backend, x, **options):
    want = expected(x, **options)
    assert_matches(call(statistic, backend.put(x), **options), want)
    cotangent = torch.randn_like(want).masked_fill(want.isnan(), math.nan)
    got = gradients(lambda x: call(statistic, x, **options), [backend.put(x)], cotangent)
    assert_matches(*got, *gradients(lambda x: expected(x, **options), [x], cotangent), 1e-9)


def test_the_closed_form_is_the_loop():
    x = gappy(9, missing=0)
    assert_matches(by_loop(x), PARTS["finish"](functools.reduce(compose, map(PARTS["lift"], x))))


@pytest.mark.usefixtures("poisoned")
@pytest.mark.parametrize("engine", ["window", "centred window", "scan", "range", "segments", "scan in segments"])
@settings(max_examples=4)
@given(seed=st.integers(0, 999), length=st.integers(1, 90), window=st.integers(1, 70), has_empty=st.booleans())
def test_every_engine_keeps_the_order(engine, backend, seed, length, window, has_empty):
    torch.manual_seed(seed)
    rolling = {"window": window, "min_periods": seed % 2, "closed": ("right", "left", "both", "neither")[seed // 2 % 4]}
    options = {
        "window": rolling,
        "centred window": {**rolling, "center": True},
        "scan": {},
        "range": {**rolling, "times": arrivals(length), "center": seed % 3 == 0},
        "segments": {"window": window, "min_periods": 1, "segments": packed(length, mean=20)},
        "scan in segments": {"segments": packed(length, mean=20)},
    }[engine]
    check(WITH_EMPTY if has_empty and backend.device == "cpu" else COMPOSED, backend, gappy(length), **options)


@pytest.mark.usefixtures("poisoned")
@pytest.mark.parametrize("engine", ["window", "centred window", "scan", "range", "segments"])
def test_the_order_across_tiles_and_levels(engine, backend, monkeypatch):
    if backend.name == "triton":
        monkeypatch.setattr("trollfn_kernels.triton.runtime.tuning.SHORT_WALK", 2)
    length, rolling = 3 * backend.span + 37, {"window": 2 * backend.span + 11, "min_periods": 1}
    options = {
        "window": rolling,
        "centred window": {**rolling, "center": True},
        "scan": {},
        "range": {**rolling, "times": torch.arange(length) * 3 // 2},
        "segments": {**rolling, "segments": (torch.arange(length) > 50).long()},
    }[engine]
    check(COMPOSED, backend, gappy(length), **options)


@pytest.mark.parametrize("options", [{"window": 9, "min_periods": 2}, {}], ids=["rolling", "expanding"])
@settings(max_examples=4)
@given(sizes=st.lists(st.integers(0, 9), min_size=1, max_size=4), cut=st.booleans())
def test_a_stream_keeps_the_order(options, fast_backend, sizes, cut):
    x, ids = gappy(sum(sizes)), packed(sum(sizes))
    function = trollfn.rolling_statistic if options else trollfn.expanding_statistic

    def streamed(x):
        state, results = None, []
        for piece, segments in zip(x.split(sizes), ids.to(x.device).split(sizes), strict=True):
            labels = {"segments": segments} if cut else {}
            result, state = trollfn.stream(function, piece, state=state, statistic=COMPOSED, **options, **labels)
            results.append(result)
        return torch.cat(results)

    def whole(x):
        return expected(x, ids if cut and len(x) else None, **options)

    assert_matches(streamed(fast_backend.put(x)), whole(x))
    cotangent = torch.randn_like(x)
    assert_matches(*gradients(streamed, [fast_backend.put(x)], cotangent), *gradients(whole, [x], cotangent), 1e-9)


def test_missing_values_and_empty_windows(backend):
    x = gappy(30)
    x[8:15], x[20] = math.nan, math.inf
    check(COMPOSED, backend, x, window=4, min_periods=0, fill_value=-7.0)
    check(COMPOSED, backend, x, window=4, min_periods=3, fill_value=-7.0, step=2)
    check(WITH_EMPTY, backend, x.nan_to_num(math.nan, 1), window=4, min_periods=2, nan_policy="propagate")
    largest = trollfn.Statistic(
        lambda x: x, torch.maximum, lambda state: {"value": state, "one": torch.ones_like(state)}
    )
    got = trollfn.rolling_statistic(largest, backend.put(x), 2, nan_policy="propagate")
    assert_matches(got["value"], trollfn.rolling_max(backend.put(x), 2, nan_policy="propagate"), 0)
    assert torch.equal(got["one"].isnan(), got["value"].isnan())


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.int32], ids=str)
def test_several_series_fields_of_every_dtype_and_time_first(dtype, backend):
    """The mean of x where y is positive, whether there is such a y, and how many."""
    statistic = trollfn.Statistic(
        lambda x, y: (torch.where(y > 0, x, 0), y > 0, (y > 0).long(), None),
        lambda old, new: (old[0] + new[0], old[1] | new[1], old[2] + new[2], None),
        lambda state: [state[0] / state[2].clamp(min=1), state[1], state[2]],
        commutes=True,
    )
    x, y = backend.put(torch.randint(-9, 9, (40, 3)).to(dtype), gappy(40, 1).half())
    mean, any_positive, count = trollfn.rolling_statistic(statistic, (x, y), 6, min_periods=1, dim=0)
    positive = torch.where(y.isnan(), y, y > 0).expand(x.shape).double()
    want = trollfn.rolling_sum(positive, 6, min_periods=1, dim=0)
    assert mean.dtype == count.dtype == torch.promote_types(dtype, y.dtype)
    assert_matches(count, want, 0)
    assert_matches(any_positive, want.clamp(max=1), 0)
    assert_matches(mean, trollfn.rolling_sum(x * positive, 6, min_periods=1, dim=0) / want.clamp(min=1), 1e-3)


def test_a_captured_tensor_keeps_its_gradient(backend):
    rate = backend.put(torch.tensor([[0.1], [0.4]], dtype=torch.float64)).requires_grad_()
    statistic = trollfn.Statistic(
        lambda x: (torch.ones_like(x), x),
        lambda old, new: (old[0] + new[0], old[1] * (new[0] * (1 - rate).log()).exp() + new[1]),
        lambda state: state[1] * rate,
    )
    x = backend.put(gappy(2, 20, missing=0))
    for _ in range(2):
        got, want = trollfn.expanding_statistic(statistic, x), trollfn.ewm_sum(x, rate) * rate
        assert_matches(got, want)
        assert_matches(*torch.autograd.grad(got.sin().sum(), rate), *torch.autograd.grad(want.sin().sum(), rate), 1e-9)
        with torch.no_grad():
            rate += 0.1


def test_numbers_in_a_closure_are_read_once():
    statistics = [trollfn.Statistic(lambda x: x * scale, torch.add, lambda total: total) for scale in (0.1, 3.0)]  # noqa: B023
    x = gappy(9)
    for statistic, scale in zip(statistics, (0.1, 3.0), strict=True):
        assert_matches(trollfn.expanding_statistic(statistic, x), trollfn.expanding_sum(x * scale))


OPERATIONS = {
    "arithmetic": lambda a, b: [a + b, 1 - a, a * b, a / b, 2 / a, -a, a // b, a % b, a.square(), a.reciprocal()],
    "powers": lambda a, b: [
        a**2,
        a**3,
        a**-2,
        a.abs() ** b,
        2**a,
        a.abs().sqrt(),
        torch.rsqrt(a.abs()),
        a.abs() ** 1.5,
    ],
    "logarithms": lambda a, b: [
        a.exp(),
        a.abs().log(),
        a.abs().log1p(),
        (a / 1e6).expm1() * 1e6,
        torch.logaddexp(a, b),
    ],
    "curves": lambda a, b: [a.tanh(), torch.sigmoid(a), a.sin(), a.cos(), a.floor(), a.sign(), abs(a), (40 * a).tanh()],
    "choices": lambda a, b: [a.minimum(b), torch.max(a, b), a.clamp(-1, 1), a.clamp(min=b), torch.where(a < b, a, 2.0)],
    "logic": lambda a, b: [
        (a < b) & (a >= 0),
        (a <= b) | (a != b),
        ~(a > b),
        torch.logical_xor(a == b, a > 0),
        a.isnan(),
    ],
    "integers": lambda a, b: [(9 * a).long() // 4, (9 * a).long() % -4, (9 * a).int() & 6, torch.full_like(a, 0.1)],
}


@pytest.mark.filterwarnings("error:.*runs on tensor operations")
@pytest.mark.parametrize("kind", OPERATIONS)
@pytest.mark.parametrize("dtype", [torch.float64, torch.float32], ids=str)
def test_every_operation_and_its_derivative(kind, dtype, backend):
    statistic = trollfn.Statistic(lambda a, b: (a, b), lambda old, new: new, lambda state: OPERATIONS[kind](*state))
    inputs, tolerance = list(gappy(2, 40, missing=0, dtype=dtype)), 1e-9 if dtype == torch.float64 else 1e-5

    def fused(*series):
        return torch.stack(trollfn.rolling_statistic(statistic, series, 1))

    def plain(*series):
        return torch.stack([each.to(dtype) for each in OPERATIONS[kind](*series)])

    assert_matches(fused(*backend.put(*inputs)), plain(*inputs), tolerance)
    if kind != "arithmetic":  # Autograd has no derivative of `//`.
        cotangent = torch.randn_like(plain(*inputs))
        for pair in zip(
            gradients(fused, backend.put(*inputs), cotangent), gradients(plain, inputs, cotangent), strict=True
        ):
            assert_matches(*pair, tolerance)


def test_whole_quotients_and_roots_come_out_whole(backend):
    statistic = trollfn.Statistic(
        lambda a, b: (a, b), lambda old, new: new, lambda s: (s[0] * s[1] / s[1], (s[0] * s[0]).sqrt())
    )
    a, b = backend.put(torch.arange(1.0, 201), torch.randint(1, 999, (200,)).float())
    for result in trollfn.rolling_statistic(statistic, (a, b), 1):
        assert torch.equal(result, a)


def test_a_gradient_is_finite_and_local(backend):
    root_mean_square = trollfn.Statistic(
        lambda x: (torch.ones_like(x), x * x), lambda a, b: (a[0] + b[0], a[1] + b[1]), lambda s: (s[1] / s[0]).sqrt()
    )
    x = backend.put(torch.tensor([0, 0, 0, 3e38, math.nan, 1, 3, 4.0]))
    for cotangent, want in ((torch.eye(8)[1], [0] * 8), (torch.eye(8)[7], [0] * 6 + [0.6 / 2**0.5, 0.8 / 2**0.5])):
        (got,) = gradients(lambda x: trollfn.rolling_statistic(root_mean_square, x, 2), [x], cotangent)
        assert_matches(got, torch.tensor(want), 1e-6)


def unfusable():
    return trollfn.Statistic(PARTS["lift"], compose, lambda state: (state.offset + state.scale).asinh().sinh())


@pytest.mark.parametrize("options", [{"window": 5, "min_periods": 0}, {"window": 6, "times": arrivals(30)}, {}])
def test_any_other_operation_warns_once_and_is_right(options, fast_backend):
    x = gappy(30)
    x[8:15] = math.nan
    with pytest.warns(RuntimeWarning, match="uses asinh, so it runs on tensor operations") as caught:
        check(unfusable(), fast_backend, x, **options)
    assert len(caught) == 1
    assert caught[0].filename == __file__


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*uses asinh")
@pytest.mark.parametrize("make", [unfusable, lambda: COMPOSED], ids=["unfused", "fused"])
def test_streams_compile_and_vmap(make):
    torch._dynamo.reset()
    x, statistic = gappy(3, 12), make()
    want = torch.stack([expected(each) for each in x])
    for function in (torch.vmap(call, (None, 0)), torch.compile(call, fullgraph=True, backend="aot_eager")):
        assert_matches(function(statistic, x), want)
    first, state = trollfn.stream(trollfn.expanding_statistic, statistic, x.T[:5], dim=0)
    torch.save(state, file := io.BytesIO())
    state = torch.load(io.BytesIO(file.getvalue()), weights_only=True)
    second, _ = trollfn.stream(trollfn.expanding_statistic, x.T[5:], state=state, statistic=WITH_EMPTY, dim=0)
    assert_matches(torch.cat([first, second]).T, want)
    assert call(statistic, x[:, :0]).shape == (3, 0)


def test_a_stream_refuses_a_state_of_another_structure():
    state = trollfn.stream(trollfn.expanding_statistic, gappy(5), statistic=COMPOSED)[1]
    with pytest.raises(ValueError, match=r"1 fields.*got one from .*2 fields"):
        trollfn.stream(trollfn.expanding_statistic, gappy(5), state=state, statistic=TOTAL)


def test_one_graph_serves_a_statistic_made_inside_it_and_its_stream():
    torch._dynamo.reset()

    def step(x, weight, state):
        statistic = trollfn.Statistic(lambda x: Map((x / 8).cos(), x * weight), compose, PARTS["finish"])
        return trollfn.stream(trollfn.expanding_statistic, x, state=state, statistic=statistic)

    x, weight, results = gappy(2, 9), torch.tensor(1.0, dtype=torch.float64), []
    compiled, state = torch.compile(step, fullgraph=True, backend="aot_eager"), step(x[:, :0], weight, None)[1]
    with torch._dynamo.config.patch(error_on_recompile=True):
        for piece in x.split(3, -1):
            result, state = compiled(piece.clone(), weight, state)
            results.append(result)
    assert_matches(torch.cat(results, -1), call(COMPOSED, x))


@needs_torch("2.11", "to save a NaN among an op's arguments")
def test_an_exported_program_loads_without_the_users_code(tmp_path):
    class Module(torch.nn.Module):
        def forward(self, x):
            return trollfn.rolling_statistic(COMPOSED, x, 4, min_periods=1)

    x = gappy(20)
    program = torch.export.export(Module(), (x[:9].clone(),), dynamic_shapes=({0: torch.export.Dim("time")},))
    torch.export.save(program, tmp_path / "program.pt2")
    torch.save((x, expected(x, window=4, min_periods=1)), tmp_path / "data.pt")
    code = (
        "import sys, torch, trollfn; x, want = torch.load(sys.argv[2]);"
        "torch.testing.assert_close(torch.export.load(sys.argv[1]).module()(x), want, equal_nan=True)"
    )
    run_python("-c", code, tmp_path / "program.pt2", tmp_path / "data.pt")


# A sum of doubled values, in format 1. Exported programs hold such text, so it has to keep working.
PROGRAM = (
    '{"format":1,"real":"float64","series":["float64"],"captured":[],"skips missing":true,'
    '"commutes":false,"empty":["0.0"],'
    '"lift":{"steps":[["argument","float64","series",0],["argument","float64","numbers",0],'
    '["mul","float64",0,1]],"results":[2]},'
    '"merge":{"steps":[["argument","float64","old",0],["argument","float64","new",0],["add","float64",0,1]],"results":[2]},'
    '"finish":{"steps":[["argument","float64","state",0]],"results":[0]}}'
)


def run_program(program, x):
    return torch.ops.trollfn.window_program([x], None, None, None, program, [2.0], x.dtype, 2, 0, 1, False, math.nan)[0]


def test_a_program_of_format_1_runs(backend):
    x = backend.put(gappy(9))
    assert_matches(run_program(PROGRAM, x), trollfn.rolling_sum(2 * x, 3, min_periods=1))


@pytest.mark.parametrize(
    ("old", "new", "fault"),
    [
        ('"format":1', '"format":2', "of format 2"),
        ('"mul"', '"print(1)"', "is no operation"),
        ('"mul","float64",0,1', '"mul","float64",0,2', "operand 2 is out of range"),
        ('"mul","float64",0,1', '"mul","int32",0,1', "do not fit mul"),
        ('"mul","float64",0,1', '"constant","float64","1); print(1"', "could not convert"),
        ('"series",0', '"print(1) or series",0', "is no step"),
        ('"series",0', '"series",1', "argument 1 is out of range"),
        ('"numbers",0', '"numbers",1', "does not fit its inputs and numbers"),
        ('["0.0"]', "[]", "empty is no state"),
        ('"finish"', '"end"', "it has no finish"),
        ("}}", "}", "Expecting"),
    ],
)
def test_a_malformed_program_is_refused(old, new, fault, backend, capsys):
    with pytest.raises(ValueError, match=f"the program of a statistic is malformed: .*{fault}"):
        run_program(PROGRAM.replace(old, new), backend.put(gappy(9)))
    assert not capsys.readouterr().out


@pytest.mark.parametrize(
    ("part", "function", "message"),
    [
        ("lift", lambda x: Map(x, x if x > 0 else -x), "lift branches on a value.*torch.where"),
        (
            "merge",
            lambda old, new: Map(max(old.scale, new.scale), old.offset),
            "merge branches on a value.*torch.maximum",
        ),
        ("finish", lambda state: math.sqrt(state.scale), "finish branches on a value"),
        ("finish", lambda state: state.scale if state.scale.erf() > 0 else state.offset, "finish branches on a value"),
        ("lift", lambda x: Map(1.0, x), "lift must return .* got a leaf of type float.*torch.full_like"),
        ("merge", lambda old, new: old.scale, r"merge must return .*Map\(scale=tensor, offset=tensor\), got tensor"),
        ("merge", lambda old, new: (*old,), r"merge must return .* got \(tensor, tensor\)"),
        ("finish", lambda state: None, "finish must return a tensor or a pytree of tensors, got None"),
        ("finish", lambda state: state.scale.sum(-1), "finish uses sum, which is not elementwise"),
        ("empty", (1, 0, 0), "empty must have a number for each tensor"),
    ],
)
def test_a_faulty_function_is_named(part, function, message):
    statistic = trollfn.Statistic(**{**PARTS, part: function})
    with pytest.raises(ValueError, match=f"^rolling_statistic: the statistic's {message}"):
        trollfn.rolling_statistic(statistic, gappy(3, 9), 3)


def test_the_wrong_number_of_series_is_named():
    with pytest.raises(ValueError, match="lift must take an argument for each of the 2 series"):
        trollfn.expanding_statistic(COMPOSED, (gappy(9), gappy(9)))


def test_a_statistic_checks_its_arguments():
    for argument, value in (("lift", 1), ("merge", None), ("commutes", 1), ("empty", "none")):
        with pytest.raises(TypeError, match=f"^Statistic: {argument} must be"):
            trollfn.Statistic(**{**PARTS, argument: value})


def test_lawful_statistics_pass():
    moments = trollfn.Statistic(trollfn.Moments.of, trollfn.chan_merge, lambda state: state.m2, commutes=True)
    for statistic in (COMPOSED, WITH_EMPTY, moments):
        assert_lawful(statistic, gappy(2, 40).float())
    assert_lawful(moments, gappy(40) + 1e6)
    x = gappy(20)
    assert_matches(
        trollfn.expanding_statistic(moments, x), trollfn.expanding_var(x, ddof=0) * trollfn.expanding_count(x)
    )


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        (
            {"merge": lambda a, b: pytree.tree_map(lambda p, q: (p + q) / 2, a, b)},
            r"not associative.* a of \[1.0\], b of \[2.0\], c of \[4.0\]",
        ),
        ({"commutes": True}, r"does not commute.* a of \[1.0\], b of \[2.0\]"),
        ({"empty": Map(0, 0)}, r"empty is not the identity.* a of \[1.0\]"),
    ],
)
def test_a_broken_law_gets_a_counterexample(changes, message):
    with pytest.raises(AssertionError, match=message):
        assert_lawful(trollfn.Statistic(**{**PARTS, **changes}), torch.tensor([1, math.nan, 2, 4, 8, 3]))
