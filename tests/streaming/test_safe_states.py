"""A state serves only the call that it came from, and what cannot stream is refused."""

import functools

import pytest
import torch
from torch.nn import functional
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint

import trollfn as tf
from tests.ops.test_exported import exported
from tests.support.cases import needs_torch
from trollfn._streaming.lineage import Lineage

pytestmark = pytest.mark.usefixtures("compiled_cpu")
X, Y = torch.rand(2, 3, 12, dtype=torch.float64, generator=torch.Generator().manual_seed(0))


def mean(x):
    return tf.rolling_mean(x, 4, min_periods=1)


def continued(before, after, **options):
    """The last piece's results from `after`, on the state that `before` left."""
    return tf.stream(after, X[:, 9:], Y[:, 9:], state=tf.stream(before, X[:, :9], Y[:, :9])[1], **options)[0]


def assert_carries_on(before, after, **options):
    assert_close(continued(before, after, **options), {name: each[:, 9:] for name, each in after(X, Y).items()})


FAST, SLOW = torch.tensor(1.0), torch.tensor(9.0)
TOTAL, HIGH = (tf.Statistic(lambda x: x, merge, lambda x: x) for merge in (torch.add, torch.maximum))
ALIKE = {
    "chunks": (lambda x, y: mean(x), lambda x, y: mean(y)),
    "operations": (lambda x, y: mean(x + y), lambda x, y: mean(x * y)),
    "operands": (lambda x, y: mean(x / y), lambda x, y: mean(y / x)),
    "numbers": (lambda x, y: mean(x * 2), lambda x, y: mean(x * 3)),
    "rows": (lambda x, y: mean(x[0])[None], lambda x, y: mean(x[1])[None]),
    "in place": (lambda x, y: mean(x.clone().add_(y)), lambda x, y: mean(x.clone())),
    "earlier calls": (lambda x, y: mean(tf.expanding_sum(x)), lambda x, y: mean(tf.expanding_max(x))),
    "results of a call": tuple(
        lambda x, y, k=k: mean(tf.rolling_stats(x, 1, ("max", "count"))[k]) for k in ("max", "count")
    ),
    "across series": (lambda x, y: mean(tf.cross_min(x)), lambda x, y: mean(tf.cross_max(x))),
    "captured tensors": (
        lambda x, y: tf.ewm_mean(x, halflife=FAST * 2),
        lambda x, y: tf.ewm_mean(x, halflife=SLOW * 2),
    ),
    "statistics": (lambda x, y: tf.expanding_statistic(TOTAL, x), lambda x, y: tf.expanding_statistic(HIGH, x)),
}


@pytest.mark.parametrize("name", ALIKE)
def test_reordered_lines_change_no_result(name):
    first, second = ALIKE[name]
    assert_carries_on(
        lambda x, y: {"a": first(x, y), "b": second(x, y)}, lambda x, y: {"b": second(x, y), "a": first(x, y)}
    )


@pytest.mark.parametrize("name", [each for each in ALIKE if each not in ("numbers", "captured tensors", "statistics")])
def test_a_changed_input_is_refused_or_starts_empty(name):
    first, second = ALIKE[name]
    with pytest.raises(ValueError, match=r"state must be from the same call.*strict=False"):
        continued(first, second)
    if name not in ("earlier calls", "results of a call"):
        assert_close(continued(first, second, strict=False), second(X[:, 9:], Y[:, 9:]))


def test_a_number_may_change_unless_calls_could_be_taken_for_each_other():
    def scaled(*factors):
        return lambda x, y: [tf.expanding_sum(mean(x * each)) for each in factors]

    def total(before, after):
        return tf.expanding_sum(mean(torch.cat([X[:, :9] * before, X[:, 9:] * after], -1)))[:, 9:]

    assert_close(continued(scaled(2), scaled(5)), [total(2, 5)])
    for before, after in (((2, 3), (5, 7)), ((2,), (5, 2)), ((2,), (5, 7))):
        with pytest.raises(ValueError, match="state must be from the same call"):
            continued(scaled(*before), scaled(*after))
    new = scaled(5)(X[:, 9:], None)
    assert_close(continued(scaled(2), scaled(5, 2), strict=False), [*new, total(2, 2)])


def test_a_feature_can_be_added_and_another_dropped():
    def after(x, y):
        return tf.expanding_max(y), mean(x)

    state = tf.stream(lambda x, y: (tf.diff(y), mean(x)), X[:, :6], Y[:, :6])[1]
    state = tf.stream(after, X[:, 6:9], Y[:, 6:9], state=state, strict=False)[1]
    got = tf.stream(after, X[:, 9:], Y[:, 9:], state=state)[0]
    assert_close(got, (tf.expanding_max(Y[:, 6:])[:, 3:], mean(X)[:, 9:]))


def test_a_function_that_changes_its_calls_is_watched_again():
    features = {"mean": mean, "sum": tf.expanding_sum}

    def function(x):
        return {name: each(x) for name, each in features.items()}

    state = tf.stream(function, X[:, :9])[1]
    features = dict(reversed(features.items()))
    assert_close(
        tf.stream(function, X[:, 9:], state=state)[0], {name: each[:, 9:] for name, each in function(X).items()}
    )


def test_a_function_is_watched_once_and_so_are_equal_lambdas(monkeypatch):
    watched, start = [], Lineage.__init__
    monkeypatch.setattr(Lineage, "__init__", lambda *arguments: watched.append(start(*arguments)))

    def pair(first, second):
        return lambda x: (mean(first(x)), mean(second(x)))

    def scaled(x, factor):
        return mean(x * factor)

    module = type("Model", (), {"forward": lambda self, x: mean(x)})()
    for make in (
        lambda: mean,
        lambda: module.forward,
        lambda: functools.partial(scaled, factor=2),
        lambda: pair(logged, masked),
    ):
        state, before = None, len(watched)
        for piece in X.split(2, -1):
            state = tf.stream(make(), piece, state=state)[1]
        assert len(watched) == before + 1
    got = tf.stream(pair(masked, logged), X[:, :1], state=state)[0]
    assert_close(got, tf.stream(pair(logged, masked), X[:, :1], state=state)[0][::-1])


def test_copies_and_one_tensor_twice_change_no_key():
    def function(x, y):
        return mean(x.contiguous().double().reshape(3, x.shape[-1])) + mean(y * x.new_ones(x.shape))

    first = X[:, :0]
    assert list(tf.stream(function, first, first)[1]) == list(tf.stream(function, X.T.contiguous().T, Y)[1])


def test_an_operation_that_returns_its_argument_changes_no_key():
    def function(x, scale):
        return mean(torch.broadcast_tensors(x, scale)[1] * functional.dropout(x, training=False)), mean(scale + x)

    keys = [list(tf.stream(function, X[:, :length], scale=Y[:, :1])[1]) for length in (1, 5)]
    assert keys[0] == keys[1] == list(tf.stream(lambda x, scale: (mean(scale * x), mean(scale + x)), X, scale=Y)[1])


def test_format_3():
    """These keys are a stored format: every later version has to give them, or to migrate them."""

    def function(price, *, volume):
        return mean(price), mean(price), tf.diff(mean((2 * price - 1) / volume).abs() ** 2)

    of_mean = "format 3: rolling_mean(min_periods=1.0, window=4.0, x=...) of torch.float64 from"
    assert list(tf.stream(function, X, volume=Y)[1]) == [
        f"{of_mean} chunk 0; variant eba3837a5e; 0",
        f"{of_mean} chunk 0; variant eba3837a5e; 1",
        f"{of_mean} 28a77d3229; variant 87ce4806a9; 0",
        "format 3: diff(x=...) of torch.float64 from 7f025ea8d7; variant 050af2c2f4; 0",
    ]


@pytest.mark.parametrize("whole_step", [False, True])
def test_a_compiled_tick_tells_chunks_apart(whole_step):
    torch.compiler.reset()
    compiled = functools.partial(torch.compile, fullgraph=True, backend="eager")

    def after(x, y):
        return mean(y), tf.diff(x * y), mean(x)

    def step(x, y, state):
        return tf.stream(after if whole_step else compiled(after), x, y, state=state)

    state = tf.stream(lambda x, y: (mean(x), mean(y), tf.diff(x * y)), X[:, :9], Y[:, :9])[1]
    got, following = (compiled(step) if whole_step else step)(X[:, 9:], Y[:, 9:], state)
    assert_close(got, tuple(each[:, 9:] for each in after(X, Y)))
    assert following.keys() == state.keys()


def test_a_function_may_have_compiled_parts():
    torch.compiler.reset()
    inner = torch.compile(lambda x: mean(x.exp()) * 2, fullgraph=True, backend="aot_eager")

    def function(x):
        return tf.expanding_sum(inner(x))

    state, results = None, []
    for piece in X.split(3, -1):
        result, state = tf.stream(function, piece, state=state)
        results.append(result)
    assert_close(torch.cat(results, -1), tf.expanding_sum(mean(X.exp()) * 2))


KERNEL, SQUARE = torch.ones(1, 1, 3, dtype=torch.float64), torch.rand(3, 3, dtype=torch.float64)
MIXING = {
    "cumsum": lambda x: x.cumsum(-1),
    "mean": lambda x: x - x.mean(),
    "sum": lambda x: x / torch.sum(x.T, dim=(0,))[:, None],
    "roll": lambda x: x.roll(1, 1),
    "flip": lambda x: x[None].permute(2, 0, 1).flip(0).movedim(0, -1)[0],
    "sort": lambda x: torch.stack([x, -x]).sort().values[0],
    "softmax": lambda x: functional.softmax(x.unsqueeze(-1), dim=1)[..., 0],
    "indexing": lambda x: x - x[:, :1],
    "cat": lambda x: torch.cat([x, x], -1),
    "conv1d": lambda x: functional.conv1d(x[:, None], KERNEL, padding=1)[:, 0],
    "pad": lambda x: functional.pad(x, (1, -1)),
    "layer_norm": lambda x: functional.layer_norm(x, x.shape[-1:]),
    "matmul": lambda x: x @ x.T @ x,
    "expanding_sum": lambda x: tf.expanding_sum(x.T).T,
    "cross_rank": lambda x: tf.cross_rank(x, across=-1),
}


@pytest.mark.parametrize("length", [1, 3, 12])
@pytest.mark.parametrize("name", MIXING)
def test_what_mixes_time_is_refused(name, length):
    mixing = MIXING[name]
    functions = [lambda x, y: mixing(mean(x)), lambda x, y: (tf.diff(x), mean(mixing(x)))]
    functions += [lambda x, y: (mean(x), mixing(y))] * (name != "expanding_sum")  # No call reads y.
    for function in functions:
        with pytest.raises(ValueError, match=f"^stream: {name} cannot stream, because it (mixes|runs along)"):
            tf.stream(function, X[:, :length], Y[:, :length])


def test_times_are_a_chunk_like_any_other():
    with pytest.raises(ValueError, match="indexing cannot stream"):
        tf.stream(lambda x, t: tf.ewm_mean(x, halflife=2, times=t - t[0]), X, torch.arange(12))


def masked(x):
    y = x.clone()
    y[x > 0.5] = -x[x > 0.5]
    return y


def test_a_keyword_argument_need_not_run_along_time():
    weights = torch.rand(3, 1, dtype=torch.float64)
    got = tf.stream(lambda x, w: mean(x * (2 * w) / (2 * w).sum()), X[:, :1], w=weights)[0]
    assert_close(got, X[:, :1] * weights / weights.sum())


def logged(x):
    assert not x.isnan().all() or not x.numel()
    return x


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x - x.mean(0),
        lambda x: x.cumsum(0).softmax(dim=-2).flip(0).sort(0).values,
        lambda x: (x.T @ SQUARE).T + SQUARE @ x + functional.linear(x.mT, SQUARE).t(),
        lambda x: torch.stack([x, -x], -1).amax(-1) + torch.cat([x[:1], x[1:]]),
        lambda x: x.view(3, x.shape[-1], 1).sum(-1) + x[..., None].mean(-1),
        lambda x: torch.max(x, x[[1, 0, 2]]) + sum(x.unbind()),
        lambda x: functional.conv1d(x[None], SQUARE[..., None])[0] + functional.layer_norm(x.T, (3,)).T,
        lambda x: tf.rolling_cov_matrix(x, 3, min_periods=1, ddof=0).sum(-1).T + tf.cross_rank(x),
        lambda x: tf.rolling_quantile(x, [2, 3], [0.1, 0.9], min_periods=1).mean((0, 1)),
        lambda x: tf.rolling_max(x.T, 2, min_periods=1, dim=0).cumsum(1).T,
        lambda x: torch.max(x, other=-x) + torch.matmul(input=SQUARE, other=x) + x[:, 0:],
        lambda x: masked(x[0])[None],
        logged,
    ],
)
def test_what_keeps_positions_apart_streams(function):
    state, results = None, []
    for piece in X.split([1, 3, 1, 7], -1):
        result, state = tf.stream(lambda x: mean(function(mean(x))), piece, state=state)
        results.append(result)
    assert_close(torch.cat(results, -1), mean(function(mean(X))))


def test_exports_generators_and_checkpoints_are_refused():
    module, learned = exported(mean, X).module(), X.clone().requires_grad_()
    for function, message in [
        (module, "an exported module"),
        (lambda x: module(x) + 1, "an exported module"),
        (lambda x: (mean(x) for _ in range(2)), "a generator"),
        (lambda x: checkpoint(mean, x, use_reentrant=True), "a checkpoint"),
        (lambda x: checkpoint(mean, x, use_reentrant=False), "a checkpoint"),
    ]:
        with pytest.raises(ValueError, match=f"^stream: {message} cannot stream"):
            tf.stream(function, learned)
    state = tf.stream(mean, learned[:, :9])[1]
    last = checkpoint(lambda x: tf.stream(mean, x, state=state)[0], learned[:, 9:], use_reentrant=False)
    assert_close(*[torch.autograd.grad(each.sum(), learned) for each in (last, mean(learned)[:, 9:])])


@pytest.mark.parametrize("function", [tf.expanding_var, tf.expanding_argmax, lambda x: tf.ewm_var(mean(x), 0.5)])
def test_a_damaged_state_is_named(function):
    state = tf.stream(function, X[:, :9])[1]
    for key, entry in state.items():
        for name, tensor in entry.items():
            others = {each: value for each, value in entry.items() if each != name}
            wrong = [tensor[:1] if tensor.ndim else tensor[None], None, tensor.to("meta")]
            for damaged in (others, *[others | {name: each} for each in wrong]):
                with pytest.raises(ValueError, match=r"^stream: .*state"):
                    tf.stream(function, X[:, 9:], state=state | {key: damaged})
    with pytest.raises(ValueError, match="keys of format 1, 2 or 3, got 'format 4"):
        tf.stream(function, X, state={"format 4: diff(x=...)": {}})


def derived(price, volume):
    return {"price": tf.expanding_mean(price.abs()), "volume": tf.expanding_mean(volume.abs())}


def derived_and_reordered(price, volume):
    return {"volume": tf.expanding_mean(volume.abs()), "price": tf.expanding_mean(price.abs())}


class Reordered(torch.nn.Module):
    def forward(self, price, volume):
        return derived_and_reordered(price, volume)


@pytest.mark.slow
@needs_torch("2.11", "to pass on the text of an error in compiled code")
@pytest.mark.parametrize(
    "fn", [derived_and_reordered, Reordered(), tf.fuse(lambda *each: derived_and_reordered(*each))]
)
def test_compiled_code_never_guesses_which_state_is_which(fn):
    def step(state):
        return tf.stream(fn, price, volume, state=state)[0]

    price, volume = torch.tensor([30.0]), torch.tensor([1e6])
    state = tf.stream(derived, price, volume)[1]
    torch.compiler.reset()
    with pytest.raises(Exception, match="cannot tell which part of the state"):
        torch.compile(step, fullgraph=True, backend="eager")(state)
    tf.stream(fn, price[:0], volume[:0], state=state)
    torch.compiler.reset()
    assert torch.compile(step, fullgraph=True, backend="eager")(state) == {"price": 30, "volume": 1e6}


def test_a_rolling_statistic_may_not_capture_what_changes_with_time():
    def fn(x, scale):
        scaled = tf.Statistic(lambda value: value * scale, torch.add, lambda total: total)
        return tf.rolling_statistic(scaled, x, 3) + tf.diff(scale)

    with pytest.raises(ValueError, match="captures a tensor that changes with time"):
        tf.stream(fn, torch.ones(2, 1), torch.ones(2, 1))
    with pytest.raises(ValueError, match="captures a tensor that changes with time"):
        tf.stream(lambda x: fn(x, x.abs()), torch.ones(2, 1))
