"""The ops behind shift, diff and pct_change. `kind` is one of those, or "clamp" for a shift that repeats the edge."""

import torch

from trollfn._ops.registration import Op, define, define_constant, pulled_back
from trollfn._tensor import lags

lag_op = define(
    "lag(Tensor x, Tensor? segments, str kind, SymInt periods, float fill_value) -> Tensor",
    allocate=lambda x, *options: torch.empty_like(x),
    write=lags.write,
    composite=lags.evaluate,
    backward=lambda grads, call: [_gradient_op(*grads, *call.arguments[:4])],
)
_gradient_op: Op = define(
    "lag_backward(Tensor grad, Tensor x, Tensor? segments, str kind, SymInt periods) -> Tensor",
    allocate=lambda grad, x, *options: torch.empty_like(x),
    write=lambda output, *arguments: output.copy_(lags.pull_back(*arguments)),
    composite=lambda grad, *arguments: pulled_back(lags.evaluate, [grad], [*arguments, 0.0])[0],
)
integer_lag_op = define_constant(
    "integer_lag(Tensor x, Tensor? segments, str kind, SymInt periods, Scalar fill_value, ScalarType dtype) -> Tensor",
    allocate=lambda x, segments, kind, periods, fill_value, dtype: x.new_empty(x.shape, dtype=dtype),
    write=lambda output, *arguments: output.copy_(lags.of_integers(*arguments)),
)
