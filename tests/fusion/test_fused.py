"""When a fused function records, what it reads at each call, and when it is just the function."""

import copy
import dataclasses
import functools
import logging
import pickle
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from torch.testing import assert_close

import trollfn as tf
from tests.ops.test_exported import exported
from tests.support.steps import damped
from trollfn._fusion import fused as fused_module

pytestmark = pytest.mark.usefixtures("compiled_cpu")


def feature(x, scale=2.0):
    return (tf.rolling_mean(x, 3, min_periods=1) - x.exp()) * scale


@tf.fuse
def decorated(x):
    """A docstring."""
    return feature(x)


def test_it_records_once_for_each_structure_and_keeps_few():
    calls = []
    fused = tf.fuse(lambda x, **options: calls.append(1) or feature(x, **options))
    for shape, scale, count in [((2, 9), 2, 1)] * 4 + [((2, 9), 3, 2), ((3, 9), 3, 3), ((2, 9), 2, 3)]:
        x = torch.rand(shape)
        assert_close(fused(x, scale=scale), feature(x, scale))
        assert len(calls) == count
    for scale in range(4, 6 + fused_module.MOST_GRAPHS):
        fused.explain(x, scale=scale)
    assert fused._slot.cache_info().currsize == fused_module.MOST_GRAPHS


def test_each_compile_is_logged_and_another_shape_makes_none(caplog):
    fused = tf.fuse(lambda x: feature(x).expm1().sigmoid().neg().abs().tanh() + x[:, :1])
    with caplog.at_level(logging.INFO, "trollfn"):
        fused(torch.rand(3, 50))
        assert "Compiled a CPU kernel" in caplog.text
        caplog.clear()
        for shape in ((1, 50), (40, 3), (17, 1001)):
            fused(torch.rand(shape))
    assert not caplog.records


def test_no_result_is_overwritten_even_by_another_thread():
    inputs = torch.rand(24, 4, 300).unbind()
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(tf.fuse(feature), inputs))
    assert_close(results, [feature(x) for x in inputs])


def test_pytrees_constants_and_one_tensor_twice():
    def function(series, *, other):
        return {"sum": series["a"] + other * series["b"][0], "same": series["a"], "n": (len(other), None, "text")}

    fused, (a, b, c) = tf.fuse(function), torch.rand(3, 5)
    for other in (c, a, a, a, c):
        got, want = (fn({"a": a, "b": [b]}, other=other) for fn in (fused, function))
        assert got.pop("n") == want.pop("n")
        assert_close(got, want)
    assert fused.explain({"a": a, "b": [b]}, other=c) == "t0 = elementwise[mul, add](other, series[1], series[0])"


SCALE = torch.tensor(2.0)


def test_captured_tensors_are_read_at_every_call_and_numbers_once(monkeypatch):
    x, shift, held, number = torch.ones(3), torch.zeros(3), {"bias": [torch.zeros(3)]}, 1
    fused = tf.fuse(lambda x: x * SCALE * number + shift + held["bias"][0])

    def values():
        return {fused(x)[0].item() for _ in range(3)}

    assert values() == {2}
    number = 100
    shift += 1
    assert values() == {3}
    number, shift = 1, torch.full((3,), 10.0)
    assert values() == {12}
    held["bias"] = [torch.ones(3)]
    assert values() == {13}
    monkeypatch.setitem(globals(), "SCALE", torch.tensor(5.0))
    assert values() == {16}
    for each in range(6):
        shift = torch.full((3,), each)
        assert fused(x)[0] == 6 + each
    assert "other tensors at every call" in fused.explain(x)


class Layer(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.linear, self.dropout = torch.nn.Linear(9, 9), torch.nn.Dropout()
        self.halflife, self.power = torch.nn.Parameter(torch.tensor(3.0)), 2

    def forward(self, x):
        return self.dropout(tf.ewm_mean(self.linear(x), halflife=self.halflife)) * self.power

    method = tf.fuse(forward)


@torch.no_grad()
def test_a_module_may_change():
    layer, x = Layer(), torch.rand(2, 9)
    fused = tf.fuse(layer)

    def check(fused):
        for _ in range(3):
            assert_close(*[(torch.manual_seed(1), fn(x.to(layer.halflife.dtype)))[1] for fn in (fused, layer)])
        assert "as it is" not in fused.explain(x.to(layer.halflife.dtype))

    def load():
        layer.load_state_dict(Layer().state_dict(), assign=True)

    for change in (layer.train, layer.eval, lambda: layer.halflife.add_(1), load, layer.double):
        change()
        check(fused)
        check(layer.method)
    layer.power = 3  # The instance is an argument of its method.
    check(layer.method)


def test_transforms_get_the_function_itself():
    layer, x = Layer().eval(), torch.rand(2, 9)
    fused = tf.fuse(layer)
    assert_close(*[torch.autograd.grad(fn(x).sum(), list(layer.parameters())) for fn in (fused, layer)])
    assert "needs a gradient" in fused.explain(x)
    layer.requires_grad_(False)
    assert "recurrence" in fused.explain(x)
    transforms = [
        torch.vmap,
        torch.func.jacrev,
        torch.func.jacfwd,
        lambda fn: torch.compile(lambda x: fn(x), fullgraph=True, backend="eager"),
        lambda fn: exported(fn, x).module(),
        torch.autocast("cpu"),
        torch.inference_mode(),
        lambda fn: tf.fuse(lambda x: torch.vmap(fn)(x) + 1),
    ]
    for transform in transforms:
        assert_close(transform(fused)(x), transform(layer)(x))


def test_its_stream_is_the_functions():
    x = torch.rand(2, 9)
    state = tf.stream(decorated, x[:, :3])[1]
    state = tf.stream(feature, x[:, 3:6], state=state)[1]
    assert_close(tf.stream(decorated, x[:, 6:], state=state)[0], feature(x)[:, 6:])


RATE = torch.tensor(0.3)
TOTAL = tf.Statistic(lambda x: x * RATE, torch.add, lambda total: total)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: damped(x, RATE) + tf.rolling_statistic(TOTAL, x, 3),
        lambda x: tf.rolling_apply(lambda windows: windows.sum(-1), x, 3) * 2,
        lambda x: tf.rolling_ols(x, [x * x], 5),
        lambda x: tf.rolling_quantile(x, [3, 5], [0.2, 0.8], step=2) + 1,
        lambda x: (tf.rolling_cov_matrix(x, 4), tf.cross_rank(x), tf.rolling_max_drawdown(x, 4) * 2),
        lambda x: tf.rolling_std((x * 99).long(), 3) - tf.rolling_mean(x, 3, sample_weights=x),
        lambda x: x + torch.randn_like(x) - torch.randn_like(x),
        lambda x: torch.tensor([1.0, 2.0]).add_(x[:, 0]),
        lambda x: torch.linalg.inv(x @ x.T).reshape(-1) * 2,
        lambda x: torch.func.grad(lambda x: feature(x).sum())(x),
    ],
)
def test_every_kind_of_call_is_recorded(function):
    x, fused = torch.rand(2, 9), tf.fuse(function)
    for _ in range(3):
        assert_close(*[(torch.manual_seed(1), fn(x))[1] for fn in (fused, function)], equal_nan=True)
    assert "as it is" not in fused.explain(x)


@dataclasses.dataclass
class Box:
    x: torch.Tensor


@pytest.mark.parametrize(
    ("function", "reason"),
    [
        (lambda x: x[x > 0.5].sum() + x, "needs real tensors"),
        (lambda x: torch.from_numpy(x.numpy() * 2), "calls numpy"),
        (lambda x: x * RATE.tolist(), "calls tolist"),
        (lambda x: Box(x + 1), "returns a Box"),
    ],
)
def test_what_no_graph_can_hold_runs_as_it_is(function, reason):
    fused = tf.fuse(function)
    for x in torch.rand(3, 9):
        assert_close(*[vars(each) if isinstance(each, Box) else each for each in (fused(x), function(x))])
    assert reason in fused.explain(x)


def test_a_function_that_stores_a_tensor_stores_a_real_one():
    class Remembering(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.seen = []

        def forward(self, x):
            self.seen.append(x * 2)
            self.last = x + getattr(self, "last", 0)
            return self.last

    module, weights = Remembering(), functools.cache(torch.ones)
    fused, x = tf.fuse(module), torch.ones(2)
    assert [fused(x).tolist() for _ in range(3)] == [[1, 1], [2, 2], [3, 3]]
    assert torch.stack(module.seen).tolist() == [[2, 2]] * 3
    assert tf.fuse(lambda x: x + weights(2))(x).tolist() == [2, 2]
    assert type(weights(2)) is torch.Tensor


def branching(x):
    return x if x.sum() > 0 else -x


def catching(x):
    try:
        return x * float(RATE)
    except Exception:
        return x


def changing(x):
    x[1:].add_(1)


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (branching, r"`return x if x.sum\(\) > 0 else -x`, reads a tensor's value"),
        (catching, r"`return x \* float\(RATE\)`, reads a tensor's value"),
        (changing, r"`x\[1:\].add_\(1\)`, changes an argument or a captured tensor in place"),
        (lambda x: RATE.mul_(2), "changes an argument or a captured tensor"),
    ],
)
def test_a_branch_or_a_changed_input_names_its_line(function, message):
    x = torch.ones(3)
    with pytest.raises(ValueError, match=rf"^fuse: line \d+ of {__file__}, .*{message}"):
        tf.fuse(function)(x)
    assert_close((x, RATE), (torch.ones(3), torch.tensor(0.3)))


def test_other_errors_are_the_functions_own():
    with pytest.raises(ValueError, match=r"^rolling_mean: window must be at least 1"):
        tf.fuse(lambda x: tf.rolling_mean(x, 0))(torch.ones(3))
    with pytest.raises(TypeError, match="fuse: fn must be a function"):
        tf.fuse(3)


def test_it_can_be_pickled_and_keeps_its_name():
    x = torch.rand(9)
    assert (decorated.__name__, decorated.__doc__) == ("decorated", "A docstring.")
    assert pickle.loads(pickle.dumps(decorated)) is decorated
    for fused in (pickle.loads(pickle.dumps(tf.fuse(feature))), copy.deepcopy(tf.fuse(feature))):
        assert_close(fused(x), feature(x))
