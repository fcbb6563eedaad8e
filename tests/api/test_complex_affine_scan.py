"""`affine_scan` of complex numbers."""

import math

import pytest
import torch

import trollfn
from tests.support.steps import loop
from trollfn._ops import complex_affine


def by_loop(a, b, initial, reverse):
    a, b = (each.movedim(-1, 0) for each in torch.broadcast_tensors(a, b))
    init = torch.zeros_like(b[0]) if initial is None else initial.expand_as(b[0])
    return loop(lambda y, x: (x[0] * y + x[1],) * 2, init, (a, b), reverse)[1].movedim(0, -1)


@pytest.mark.parametrize("reverse", [False, True])
@pytest.mark.parametrize(
    ("dtype", "shape", "factors", "has_initial"),
    [
        (torch.complex64, (5, 37), (5, 1), True),
        (torch.complex128, (2, 3, 33), (3, 33), False),
        (torch.complex64, (2, 70), (2, 70), False),
        (torch.complex128, (100,), (1,), True),
    ],
)
def test_values_and_gradients(dtype, shape, factors, has_initial, reverse, backend, monkeypatch):
    monkeypatch.setattr(complex_affine, "SHORTEST_SPLIT", 64)
    a = torch.polar(0.9 + 0.1 * torch.rand(factors), torch.randn(factors)).to(dtype)
    learned = [a, torch.randn(shape, dtype=dtype)] + [torch.randn(shape[:-1], dtype=dtype)] * has_initial
    learned, cotangent = [backend.put(each).requires_grad_() for each in learned], backend.put(learned[1].flip(-1))
    a, b, initial = [*learned, None][:3]
    got = trollfn.affine_scan(a, b, initial=initial, reverse=reverse)
    want = by_loop(a.cdouble(), b.cdouble(), initial, reverse).to(dtype)
    tolerance = dict.fromkeys(("rtol", "atol"), 1e-4 if dtype == torch.complex64 else 1e-10)
    torch.testing.assert_close(got, want, **tolerance)
    torch.testing.assert_close(*[torch.autograd.grad(each, learned, cotangent) for each in (got, want)], **tolerance)


def test_real_and_complex_arguments_mix(backend):
    ones = backend.put(torch.ones(3))
    assert trollfn.affine_scan(1j, ones).tolist() == [1, 1 + 1j, 1j]
    assert trollfn.affine_scan(2, ones * 1j, initial=1).tolist() == [2 + 1j, 4 + 3j, 8 + 7j]
    assert trollfn.affine_scan(ones, ones.double(), initial=1j).dtype == torch.complex128
    assert trollfn.affine_scan((ones * 1j).conj(), (ones * 1j).conj()).tolist() == [-1j, -1 - 1j, -1]
    assert trollfn.affine_scan(ones.new_tensor([math.nan, 1, 1]) * 1j, ones).tolist() == [1, 1 + 1j, 1j]
    assert trollfn.affine_scan(1j, ones[:, None].expand(3, 2), dim=0).tolist() == [[1] * 2, [1 + 1j] * 2, [1j] * 2]


def test_every_derivative(fast_backend):
    a, b, initial = [fast_backend.put(torch.randn(each, dtype=torch.complex128)) for each in ((2, 1), (2, 4), (2,))]
    inputs = [each.requires_grad_() for each in (a, b.real.clone(), initial)]

    def function(a, b, initial):
        return trollfn.affine_scan(a, b, initial=initial)

    assert torch.autograd.gradcheck(function, inputs, check_forward_ad=True)
    assert torch.autograd.gradgradcheck(function, inputs)
    torch.testing.assert_close(torch.vmap(function)(*inputs), function(*inputs))
    compiled = torch.compile(function, fullgraph=True, backend="aot_eager")(*inputs)
    results = [(each, torch.autograd.grad(each, inputs, b)) for each in (compiled, function(*inputs))]
    torch.testing.assert_close(*results)
