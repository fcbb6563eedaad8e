"""Rolling and expanding quantiles and ranks, and the quantiles' gradients.

All tensors are [series, time], with time contiguous, and the outputs dense. So are any bounds of their windows, which
have no segments.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
import triton
from torch import Tensor

from trollfn._options import Windows
from trollfn_kernels.layouts import cdiv
from trollfn_kernels.triton import tuning
from trollfn_kernels.triton.engines import wavelet_build, wavelet_query
from trollfn_kernels.triton.engines.scatter import scatter_add
from trollfn_kernels.triton.engines.wavelet_build import Index, build, sections_for
from trollfn_kernels.triton.launching import COMPILE_OPTIONS, in_pieces

_MODES = {
    "linear": wavelet_query.LINEAR,
    "lower": wavelet_query.LOWER,
    "higher": wavelet_query.HIGHER,
    "midpoint": wavelet_query.MIDPOINT,
    "nearest": wavelet_query.NEAREST,
}
_BLENDING = ("linear", "midpoint")
_AMONG_TIES = {"min": 0.0, "average": 0.5, "max": 1.0}

# Triton's hash of a function that reads global constants depends on which of its callees were hashed before.
# Hashing them all in one order lets the next process find the kernels in the disk cache.
for _module in (wavelet_build, wavelet_query):
    for _member in vars(_module).values():
        if isinstance(_member, triton.JITFunction):
            hash(_member)


class _Piece(NamedTuple):
    """Some of the series, indexed and ready to query."""

    tensors: Sequence[Tensor]
    built: Index
    grid: tuple[int]
    geometry: tuple[Any, ...]


def _with_index(
    answer: Callable[[_Piece], None], tensors: Sequence[Tensor], windows: Windows, with_offsets: bool = False
) -> None:
    """Index the first tensor a few series at a time, so that the index stays under half the input."""
    length = tensors[0].shape[1]
    before, after = min(windows.before, length), min(windows.after, length)
    sections = sections_for(length, before, after)
    if sections.size > 2**30:  # A slot is an int32.
        raise ValueError(f"trollfn: a quantile or rank on a GPU needs a shorter window or series, got {length} steps")
    min_periods = min(windows.min_periods, length + 1)
    geometry = (
        length,
        sections.per_series,
        sections.stride,
        sections.origin,
        sections.levels,
        before,
        after,
        min_periods,
    )
    scratch = sections.bytes_per_series / (length * tensors[0].element_size())
    with torch.cuda.device_of(tensors[0]):
        for own, their_bounds in in_pieces(
            [tensors, [each for each in (windows.low, windows.high) if each is not None]], 2.1 * scratch
        ):
            grid = (len(own[0]) * cdiv(length, tuning.QUERY_BLOCK),)
            bounds = tuple((bound, bound.stride(0)) for bound in their_bounds)
            answer(_Piece(own, build(own[0], sections, windows.propagate, with_offsets), grid, (bounds, *geometry)))


def _query(
    piece: _Piece, outputs: Sequence[Tensor], grad: Tensor | None, q: float, interpolation: str, windows: Windows
) -> None:
    wavelet_query.quantile_kernel[piece.grid](
        tuple(outputs),
        grad,
        piece.built.values,
        piece.built.offsets,
        piece.built.tree,
        piece.built.leaves,
        *piece.geometry,
        q,
        _MODES[interpolation].value,
        windows.fill_value,
        windows.propagate,
        interpolation in _BLENDING,
        tuning.QUERY_BLOCK,
        num_warps=tuning.QUERY_WARPS,
        **COMPILE_OPTIONS,
    )


def quantiles(outputs: Sequence[Tensor], x: Tensor, qs: Sequence[float], interpolation: str, windows: Windows) -> None:
    def answer(piece: _Piece) -> None:
        for q, output in zip(qs, piece.tensors[1:], strict=True):
            _query(piece, [output], None, q, interpolation, windows)

    _with_index(answer, [x, *outputs], windows)


def quantile_gradient(
    total: Tensor, grads: Sequence[Tensor], x: Tensor, qs: Sequence[float], interpolation: str, windows: Windows
) -> None:
    """Add each quantile's cotangent to `total`, at the one or two positions that it selected."""

    def answer(piece: _Piece) -> None:
        part = piece.tensors[1]
        for q, grad in zip(qs, piece.tensors[2:], strict=True):
            if not torch.are_deterministic_algorithms_enabled():
                _query(piece, [part], grad.contiguous(), q, interpolation, windows)
                continue
            sides = 1 + (interpolation in _BLENDING)
            planes = [torch.empty_like(part, dtype=dtype) for dtype in (torch.int64, total.dtype) * sides]
            _query(piece, planes, None, q, interpolation, windows)
            for positions, weights in zip(planes[::2], planes[1::2], strict=True):
                scatter_add(part, positions, grad * weights)

    _with_index(answer, [x, total, *grads], windows, with_offsets=True)


def ranks(output: Tensor, x: Tensor, method: str, ascending: bool, pct: bool, windows: Windows) -> None:
    def answer(piece: _Piece) -> None:
        series, result = piece.tensors
        wavelet_query.rank_kernel[piece.grid](
            result,
            series,
            series.stride(0),
            piece.built.values,
            piece.built.tree,
            piece.built.leaves,
            *piece.geometry,
            _AMONG_TIES[method],
            int(ascending),
            int(pct),
            windows.fill_value,
            windows.propagate,
            tuning.QUERY_BLOCK,
            num_warps=tuning.QUERY_WARPS,
            **COMPILE_OPTIONS,
        )

    _with_index(answer, [x, output], windows)
