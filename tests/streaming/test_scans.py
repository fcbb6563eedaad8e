"""`scan` and `affine_scan` in pieces."""

import io
import math

import pytest
import torch

import trollfn
from tests.support.cases import assert_matches, gappy, gradients, packed
from tests.support.steps import damped

LENGTHS = [0, 1, 0, 34, 5]
FUNCTIONS = {
    "scan": lambda x, y, ids: damped(y, 0.2),
    "segments and gaps": lambda x, y, ids: damped(x, y.sigmoid(), segments=ids, nan_policy="omit"),
    "integers": lambda x, y, ids: trollfn.scan(lambda n, y: (n + (y > 0), n * y), 0, y)[1],
    "unfused": lambda x, y, ids: trollfn.scan(lambda level, y: ((level + y).erf(), level), 0.0, y, segments=ids)[1],
    "affine": lambda x, y, ids: trollfn.affine_scan(y.tanh(), y),
    "affine from a value": lambda x, y, ids: trollfn.affine_scan(0.5, y, initial=3.0),
    "complex": lambda x, y, ids: trollfn.affine_scan(0.9 * (1j * y).exp(), y, initial=1j).imag,
}


def in_pieces(fn, *tensors, state=None, **options):
    results = []
    for pieces in zip(*[each.split(LENGTHS, -1) for each in tensors], strict=True):
        result, state = trollfn.stream(fn, *pieces, state=state, **options)
        results.append(result)
    return results


@pytest.mark.filterwarnings("ignore:scan. the step uses erf")
@pytest.mark.parametrize("name", FUNCTIONS)
def test_pieces_equal_one_call(name, fast_backend):
    x, y, cotangent, ids = fast_backend.put(gappy(3, 40), *torch.randn(2, 3, 40).double(), packed(3, 40, mean=3))

    def whole(x, y):
        return FUNCTIONS[name](x, y, ids)

    def streamed(x, y):
        return torch.cat(in_pieces(FUNCTIONS[name], x, y, ids), -1)

    assert_matches(streamed(x, y), whole(x, y))
    for got, want in zip(gradients(streamed, [x, y], cotangent), gradients(whole, [x, y], cotangent), strict=True):
        assert_matches(got, want)


def test_the_functions_themselves_stream():
    x, options = torch.rand(2, 40), {"step": lambda total, x: (total + x[0] * x[1], total), "init": 1.0}
    lasts, outputs = zip(*in_pieces(trollfn.scan, x, 2 * x, **options), strict=True)
    torch.testing.assert_close((lasts[-1], torch.cat(outputs, -1)), trollfn.scan(xs=(x, 2 * x), **options))
    torch.testing.assert_close(torch.cat(in_pieces(trollfn.affine_scan, x, a=0.5), -1), trollfn.affine_scan(0.5, x))
    a = torch.cat([torch.full((1,), math.nan), x[0, 1:]])
    torch.testing.assert_close(torch.cat(in_pieces(trollfn.affine_scan, a, x), -1), trollfn.affine_scan(a, x))


def test_the_state_is_saved_and_keeps_its_digits():
    def total(x):
        return trollfn.scan(lambda y, x: (y + x,) * 2, 2.0**24, x, acc_dtype=torch.float64)[1]

    state = trollfn.stream(total, torch.ones(2, 1))[1]
    key = next(iter(state))
    assert key.startswith("format 3: scan(acc_dtype=torch.float64, init=1 leaves, step=..., xs=1 leaves) from chunk 0")
    torch.testing.assert_close(
        state, {key: {"carry 0": torch.full((2, 1), 2.0**24 + 1, dtype=torch.float64)}}, rtol=0, atol=0
    )
    torch.save(state, file := io.BytesIO())
    state = torch.load(io.BytesIO(file.getvalue()), weights_only=True)
    assert trollfn.stream(total, torch.ones(2, 1), state=state)[0].tolist() == [[2**24 + 2]] * 2


def test_a_compiled_tick():
    def tick(x, state):
        return trollfn.stream(lambda x: damped(trollfn.affine_scan(0.5, x), 0.2), x, state=state)

    x, compiled = torch.randn(2, 3), torch.compile(tick, fullgraph=True, backend="aot_eager")
    state, results = tick(x[:, :0], None)[1], []
    for piece in x.split(1, -1):
        result, state = compiled(piece, state)
        results.append(result)
    torch.testing.assert_close(torch.cat(results, -1), tick(x, None)[0])


@pytest.mark.parametrize(
    ("fn", "message"),
    [
        (lambda x: damped(x, 0.2, reverse=True), "scan cannot stream, because with reverse=True it looks ahead"),
        (lambda x: trollfn.affine_scan(0.5, x, reverse=True), "affine_scan cannot stream, because with reverse"),
        (lambda x: trollfn.scan(lambda y, x: (y, x), 0.0, x), "must be from the same call"),
        (lambda x: damped(x.double(), 0.2), "'carry 0' must be a torch.float64 tensor"),
        (lambda x: damped(x.expand(2, 2, 5), 0.2), r"'carry 0' must be a torch.float32 tensor of shape \(2, 2, 1\)"),
    ],
)
def test_what_cannot_carry_on_is_refused(fn, message):
    x = torch.randn(2, 5)
    with pytest.raises(ValueError, match=message):
        trollfn.stream(fn, x, state=trollfn.stream(lambda x: damped(x, 0.2), x)[1])
