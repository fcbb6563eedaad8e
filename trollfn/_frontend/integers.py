"""Handles the `dtype` argument and integer inputs. Results that stay integers are computed as int64."""

import torch
from torch import Tensor

from trollfn._frontend import checks
from trollfn._runtime.guards import is_plain

_INTEGERS = (torch.int8, torch.int16, torch.int32, torch.int64, torch.uint8, torch.uint16, torch.uint32, torch.uint64)
_SIGN = -(2**63)
# These statistics depend only on how values compare, so they can be exact for any integers.
COMPARISONS = frozenset(
    [
        "nunique",
        "rank",
        "spearman",
        "argmin",
        "argmax",
        "argmin_oldest",
        "argmin_newest",
        "argmax_oldest",
        "argmax_newest",
    ]
)
# These statistics depend only on differences, which `remainder` keeps exact.
DIFFERENCES = frozenset(
    ["var", "std", "sem", "zscore", "skew", "kurt", "cov", "corr", "linregress", "ols", "mad", "median_abs_deviation"]
)
LAG_DIFFERENCES = ("diff", "pct_change")


def check_dtype(function: str, statistic: str, dtype: object, x: Tensor) -> None:
    if not isinstance(dtype, torch.dtype):
        raise checks.wrong_type(function, "dtype", "None or a torch.dtype", dtype)
    if dtype in checks.FLOATS:
        return
    if dtype not in _INTEGERS:
        raise checks.wrong_value(function, "dtype", "float16, bfloat16, float32, float64 or an integer dtype", dtype)
    if x.is_floating_point() or statistic == "pct_change":
        reason = "x is of floats" if x.is_floating_point() else "a ratio is no integer"
        raise checks.wrong_value(function, "dtype", f"a float dtype, as {reason}", dtype)
    if statistic in ("diff", "sum"):
        if dtype != torch.int64:
            result = "difference" if statistic == "diff" else "sum"
            raise checks.wrong_value(function, "dtype", f"torch.int64 or a float dtype, to hold a {result}", dtype)
    elif x.dtype != torch.bool:
        given, wanted = torch.iinfo(x.dtype), torch.iinfo(dtype)
        if wanted.min > given.min or wanted.max < given.max:
            raise checks.wrong_value(function, "dtype", f"wide enough for every {x.dtype}", dtype)


def is_64_bit(x: Tensor) -> bool:
    """Whether `x` may hold integers that even float64 would round."""
    return x.dtype == torch.int64 or x.dtype == torch.uint64


def may_be_rounded(x: Tensor) -> bool:
    """Works like `is_64_bit`, but also checks the values when that needs no device sync and changes no graph."""
    if not is_64_bit(x):
        return False
    if torch.compiler.is_compiling() or not (x.is_cpu and x.dtype == torch.int64 and x.numel() and is_plain([x])):
        return True
    least, greatest = x.aminmax()
    return bool((least < -(2**53)) | (greatest > 2**53))


def remainder(x: Tensor) -> Tensor:
    """Returns what each value loses to rounding when it is cast to float64."""
    if not is_64_bit(x):
        return x.new_zeros((), dtype=torch.float64).expand(x.shape)
    low = x.long() % 2**11  # Float64 holds the other 53 bits.
    return ((x.long() - low).to(x.dtype).double() - x.double()) + low


def widened(x: Tensor) -> Tensor:
    return x if x.dtype == torch.uint64 else x.long()


def as_int64(x: Tensor, dtype: torch.dtype) -> Tensor:
    """Encodes `x` as order-preserving int64 for a result of `dtype`. For uint64, that subtracts 2^63."""
    return x.long() ^ _SIGN if dtype == torch.uint64 else x.long()


def from_int64(result: Tensor, dtype: torch.dtype) -> Tensor:
    return (result ^ _SIGN if dtype == torch.uint64 else result).to(dtype)


def least(dtype: torch.dtype) -> int:
    """Returns the least value of `dtype`, encoded as by `as_int64`. It stands for NaN where no error can be raised."""
    return _SIGN if dtype == torch.uint64 else torch.iinfo(dtype).min


def fill(function: str, value: object, dtype: torch.dtype, can_be_absent: bool) -> int:
    """Checks the fill value of an integer result, and returns it encoded as by `as_int64`."""
    if isinstance(value, float) and (value != value or not can_be_absent):
        if can_be_absent:
            allowed = f"an integer, as an output of {dtype} can be absent"
            remedy = "Pass the integer to return where there are too few values, such as fill_value=0"
            raise checks.wrong_value(function, "fill_value", allowed, value, remedy)
        return 0
    if not (checks.is_integer(value) or (isinstance(value, float) and value % 1 == 0)):
        error = checks.wrong_value if isinstance(value, float) else checks.wrong_type
        raise error(function, "fill_value", f"an integer, as dtype is {dtype}", value)
    number: int = int(value)  # type: ignore[call-overload]
    if not torch.iinfo(dtype).min <= number <= torch.iinfo(dtype).max:
        raise checks.wrong_value(function, "fill_value", f"within the range of {dtype}", value)
    return number + _SIGN if dtype == torch.uint64 else number
