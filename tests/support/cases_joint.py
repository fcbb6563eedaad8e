"""The functions of three or more series: fits, and statistics under sample weights.

Each takes one tensor [series, ..., time], whose last series are any weights, and gives [output, ..., time].
"""

import dataclasses
import functools

import pytest
import torch

import trollfn
from tests.support import oracle_joint
from tests.support.cases import assert_matches, gappy, gradients


@dataclasses.dataclass(frozen=True)
class Joint:
    family: str
    name: str
    series: int
    weighted: bool = False
    own: dict = dataclasses.field(default_factory=dict)

    @property
    def id(self):
        words = [f"{self.family}_{self.name}", *[str(self.series - 1)] * (self.name in ("ols", "linregress"))]
        return " ".join([*words, *["weighted"] * self.weighted, *self.own])

    @property
    def function(self):
        return getattr(trollfn, f"{self.family}_{self.name}")

    def data(self, *shape, missing=0.1):
        """Weights are positive, or now and then 0."""
        values = torch.randn(self.series + self.weighted, *shape, dtype=torch.float64)
        if self.weighted:
            values[-1] = values[-1].exp() * (torch.rand(shape) > 0.1)
        return values.where(gappy(*values.shape, missing=missing / len(values)).isfinite(), torch.nan)

    def options(self, **more):
        """A memory that is long enough for a fit to be well conditioned."""
        size = 2 * self.series + 4
        memory = {"rolling": {"window": size}, "expanding": {}, "ewm": {"alpha": 1 / size}}[self.family]
        memory = {"halflife": float(size)} if self.family == "ewm" and "times" in more else memory
        return {**memory, "min_periods": self.series + 2, **more}

    def __call__(self, values, function=None, **options):
        options = {name: each.to(values.device) if torch.is_tensor(each) else each for name, each in options.items()}
        options |= {**self.own, **({"sample_weights": values[-1]} if self.weighted else {})}
        first, *others = values[: self.series]
        if self.name == "linregress":
            result = (function or self.function)(first, x=others[0] if others else None, **options)
        else:
            result = (function or self.function)(first, *([others] if self.name == "ols" else others), **options)
        fields = [result] if torch.is_tensor(result) else result
        return torch.cat([each if each.ndim == values.ndim else each[None] for each in fields])

    def expected(self, values, **options):
        values = values.double().cpu()
        series, options = list(values[: self.series]), {**self.own, **options}
        options |= {"sample_weights": values[-1]} if self.weighted else {}
        if self.family == "ewm":
            return oracle_joint.exponential_fit(series, **options)
        if self.name not in ("ols", "linregress"):
            return oracle_joint.windowed(functools.partial(oracle_joint.weighted, self.name), 1, series, **options)
        position = torch.arange(values.shape[-1], dtype=torch.float64)
        series += [position] * (self.series == 1)
        outputs = len(series) + 2 + len(series) * options.get("stderr", False)
        result = oracle_joint.windowed(oracle_joint.least_squares, outputs, series, **options)
        if self.series == 1:  # Its intercept is at the output's own position.
            is_line = result[0].isfinite() & (result[0] != options.get("fill_value", torch.nan))
            level = result[1] + result[0].where(is_line, 0) * position[:: options.get("step", 1)]
            result = torch.stack([result[0], level, *result[2:]])
        return result

    def check(self, backend, values, **options):
        """The result, and the gradient under a cotangent that is NaN wherever the result is."""
        if backend.interpreted and self in WIDE:
            pytest.skip("slow in the interpreter, and its kernels are those of the narrow fits")
        want, placed = self.expected(values, **options), backend.put(values)
        assert want.isfinite().any()
        assert_matches(self(placed, **options), want, 1e-9)
        cotangent = torch.randn_like(want).masked_fill(want.isnan(), torch.nan)
        (got,) = gradients(lambda each: self(each, **options), [placed], cotangent)
        assert got.isfinite().all()
        assert_matches(got, *gradients(lambda each: self.expected(each, **options), [values], cotangent), 1e-8)


WEIGHTED = [
    Joint(family, name, series, True, own)
    for family in ("rolling", "expanding")
    for name, series, own in [
        *((name, 1, {}) for name in ("sum", "mean", "var", "linregress")),
        ("std", 1, {"ddof": 0}),
        ("zscore", 1, {"ddof": 2, "eps": 0.5}),
        *((name, 2, {}) for name in ("cov", "corr", "linregress")),
    ]
]
FITS = [
    Joint("rolling", "ols", 4),
    Joint("rolling", "ols", 3, True, {"stderr": True}),
    Joint("rolling", "ols", 2, False, {"intercept": False, "stderr": True}),
    Joint("expanding", "ols", 3, False, {"ridge": 0.7}),
    Joint("expanding", "ols", 2, True, {"intercept": False, "ridge": 0.7}),
    Joint("ewm", "ols", 3),
    Joint("ewm", "ols", 2, False, {"intercept": False, "ridge": 0.7}),
]
WIDE = [
    Joint("rolling", "ols", 7, True, {"stderr": True}),
    Joint("expanding", "ols", 8, False, {"intercept": False}),
    Joint("ewm", "ols", 7, False, {"ridge": 0.7}),
]
JOINT = {case.id: case for case in (*WEIGHTED, *FITS, *WIDE)}
# One for each state and each form of gradient.
FEW = [JOINT[name] for name in ("rolling_mean weighted", "expanding_zscore weighted ddof eps")] + FITS[1::2] + WIDE


def each_of(cases, family="rolling expanding ewm"):
    return pytest.mark.parametrize("case", [each for each in cases if each.family in family], ids=lambda case: case.id)
