"""Watches a streamed function's torch operations, to learn what feeds each of its calls, and which of them mix time.

Each tensor that comes from a chunk has two digests. Its *source* is of the operations that made it. Its *variant* is
of the numbers and captured tensors that they took, which may change in a running stream.
"""

import functools
import hashlib
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode, handle_torch_function, has_torch_function_unary
from torch.utils import _pytree as pytree
from torch.utils.weak import WeakIdKeyDictionary

from trollfn._frontend import checks
from trollfn._frontend.call import CROSS, ROLLING, Call
from trollfn._frontend.entry import is_streaming
from trollfn._runtime.closure import Reach
from trollfn._runtime.recorder import is_in_place
from trollfn._streaming.calls import CannotStream
from trollfn._streaming.dimensions import RULES, Dim, Dims, Operation, broadcast, effect_of, new_dims
from trollfn._streaming.keys import CAPTURED, Key

# These operations keep a tensor's values, so they are left out of its digests. Otherwise a key would depend on the
# chunk's layout, which decides whether they copy, and on its length, which they may take as an argument.
_COPIES = frozenset(
    """
    as_tensor bfloat16 broadcast_to clone contiguous cpu cuda data detach double expand expand_as flatten float half
    ravel requires_grad reshape reshape_as squeeze to type_as unflatten unsqueeze view view_as
    """.split()  # noqa: SIM905
)
# The same operation has other names as an operator, and in other versions of torch.
_SYNONYMS = {
    **dict.fromkeys(("radd", "iadd"), "add"),
    **dict.fromkeys(("rmul", "imul"), "mul"),
    **dict.fromkeys(("truediv", "true_divide", "itruediv", "idiv"), "div"),
    **{name: f"bitwise_{name}" for name in ("and", "or", "xor")},
    "isub": "sub",
    "rtruediv": "rdiv",
    "floordiv": "floor_divide",
    "mod": "remainder",
    "invert": "bitwise_not",
    "clip": "clamp",
}
EXPORTED = "its ops keep no state. Export a stream's step instead"
_STATELESS_OPS = ("trollfn::chan_merge", "trollfn::cross")


class _Origin(NamedTuple):
    source: str
    variant: str
    dims: Dims | None  # None if it comes only from keyword arguments, which may have no dimension of time
    mixes: frozenset[tuple[Dim, str]] = frozenset()  # the dimensions that were mixed on the way to it, and by what


def _digest(*parts: object) -> str:
    return hashlib.blake2b(repr(parts).encode(), digest_size=5).hexdigest()


def _flat(values: Iterable[Any]) -> list[Any]:
    return [each for value in values for each in (_flat(value) if isinstance(value, (tuple, list)) else [value])]


def _tensors_in(*values: Any) -> list[Tensor]:
    return [each for each in _flat(values) if isinstance(each, Tensor)]


def with_paths(tree: Any) -> list[tuple[str, Any]]:
    """Returns each leaf with its path, or with its number if a type of node has no names for its children."""
    if isinstance(tree, Tensor):
        return [("", tree)]
    try:
        return [(pytree.keystr(path), leaf) for path, leaf in pytree.tree_flatten_with_path(tree)[0]]
    except ValueError:
        return [(f"[{at}]", leaf) for at, leaf in enumerate(pytree.tree_leaves(tree))]


def _name_of(function: Any) -> str:
    name = getattr(function, "__name__", "")
    # Torch passes a property, such as `x.T`, as its `__get__` method.
    name = getattr(function.__self__, "__name__", "") if name == "__get__" else name
    return name.partition(".")[0]


def _is_op_with_a_state(function: Any) -> bool:
    name = getattr(function, "_qualified_op_name", None) or getattr(function, "_name", "")
    return name.startswith("trollfn::") and name not in _STATELESS_OPS


def _outside(work: Callable[[], Any]) -> Any:
    return work()


class Lineage(TorchFunctionMode):
    """Records where each tensor comes from while `fn` runs.

    `named` are the function's tensor arguments, and `chunks` are those that certainly have a dimension of time.
    """

    def __init__(self, fn: Callable[..., Any], named: dict[str, Tensor], chunks: Sequence[Tensor]) -> None:
        super().__init__()
        self._fn, self._chunks = fn, chunks
        self._origins = WeakIdKeyDictionary()
        self._captures = WeakIdKeyDictionary()  # for a tensor that comes from no chunk, the captured ones that made it
        self._times: list[tuple[Dim, str]] = []  # the dimension that each call runs along, and its name
        self._used: set[tuple[Dim, str]] = set()  # the mixes that have fed a call
        self._captured_dims: list[Dim] = []  # of the tensors that rolling statistics capture from the chunks
        self._has_cross_calls = self._has_bare_ops = False
        for name, each in named.items():
            self._origins[each] = _Origin(
                name, "", new_dims(each.ndim) if any(each is chunk for chunk in chunks) else None
            )
        self._dims_of_chunks = [self._dims_of(each) for each in chunks]

    def _dims_of(self, tensor: Tensor) -> Dims:
        return self._followed(tensor) or new_dims(tensor.ndim)

    def _followed(self, tensor: Tensor) -> Dims | None:
        return self._origins[tensor].dims if tensor in self._origins else None

    @functools.cached_property
    def _reach(self) -> Reach:
        return Reach([self._fn])

    def _names_of(self, tensor: Tensor) -> list[str]:
        """Returns the names under which the function holds the captured tensors that `tensor` was made of."""
        return [self._reach.path_to(each) for each in self._captures.get(tensor, [id(tensor)])]

    def _combined(self, name: str, values: Sequence[Any]) -> _Origin:
        """An integer that says which dimension or which row belongs to the source. Any other number is a variant."""
        sources, variants, mixes = [], [], frozenset[tuple[Dim, str]]()
        for each in values:
            if isinstance(each, Tensor) and (origin := self._origins.get(each)) is not None:
                sources.append(origin.source)
                variants.append(origin.variant)
                mixes |= origin.mixes
            elif isinstance(each, Tensor):
                sources.append(CAPTURED)
                variants.append(self._names_of(each))
            elif isinstance(each, (int, slice, str, type(None), type(...))) and name in RULES:
                sources.append(repr(each))
            elif isinstance(each, (int, float, complex, str)):
                variants.append(repr(each))
        return _Origin(_digest(name, sources), _digest(variants), (), mixes)

    def __torch_function__(self, function: Any, types: Any, arguments: Any = (), keywords: Any = None) -> Any:
        keywords = keywords or {}
        # Streaming is off inside a trollfn call, whose own operations are not the user's.
        if torch.compiler.is_compiling() or function is _outside or not is_streaming():
            return function(*arguments, **keywords)
        self._has_bare_ops |= _is_op_with_a_state(function)
        result, name = function(*arguments, **keywords), _name_of(function)
        results = _tensors_in(arguments[0] if name == "__setitem__" else result)
        if name == "broadcast_tensors":
            for given, each in zip(_tensors_in(arguments), results, strict=True):
                self._follow("broadcast_to", [given], {}, [each])
        # An operation that returns its own argument, as a cast may, has changed nothing unless it is in place.
        elif results and (is_in_place(name, keywords) or not any(results[0] is each for each in arguments)):
            self._follow(_SYNONYMS.get(name.strip("_"), name.strip("_")), arguments, keywords, results)
        return result

    def _follow(self, name: str, arguments: Any, keywords: dict[str, Any], results: list[Tensor]) -> None:
        values = _flat([*arguments, *keywords.values()])
        operands = _tensors_in(values)
        is_new = name.startswith("new_") or name.endswith("_like")  # It reads only a shape.
        if is_new or not any(each in self._origins for each in operands[: 1 if name in _COPIES else None]):
            captures = [] if is_new else _flat([self._captures.get(each, id(each)) for each in operands])
            self._captures.update((each, list(dict.fromkeys(captures))) for each in results)
            return
        operands = operands[:1] if name in _COPIES else operands
        origin = self._origins[operands[0]] if name in _COPIES else self._combined(name, values)
        is_followed = any(self._followed(each) is not None for each in operands)
        operations = [Operation(name, arguments, keywords, operands, each, self._dims_of) for each in results]
        effects = [effect_of(each) if is_followed else (None, ()) for each in operations]
        for at, (result, (dims, mixed)) in enumerate(zip(results, effects, strict=True)):
            source = origin.source if len(results) == 1 else _digest(origin.source, at)
            self._origins[result] = _Origin(source, origin.variant, dims, origin.mixes | {(dim, name) for dim in mixed})

    def unwatched(self, work: Callable[[], Any]) -> Any:
        """`work()`, with this mode out of the way. Torch takes a mode off its stack while that handles a function."""
        return handle_torch_function(_outside, (), work) if has_torch_function_unary(work) else work()

    def key_of(self, call: Call, description: str) -> Key:
        tensors = _tensors_in(*pytree.tree_leaves(call.options))
        sources = [self._origins[each].source if each in self._origins else CAPTURED for each in tensors]
        functions = [each for each in call.options.values() if callable(each) or hasattr(each, "launch_key")]
        names = [self._reach.path_to(id(each)) for each in functions]
        return Key(description, tuple(sources), _digest(self._combined("", tensors).variant, names))

    def _lined_up(self, call: Call) -> tuple[Dims, Dim]:
        """Returns the dimensions of a call's series, and the one that it runs along."""
        function, options = call.function, call.options
        given = call.series or [options[each] for each in function.chunk_names]
        series = _tensors_in(*pytree.tree_leaves(given))
        shape = checks.common_shape(
            function.name, {f"{at}": each for at, each in enumerate(series) if each.ndim} or {"": series[0]}
        )
        labels = _tensors_in(options.get("times"), options.get("segments"), options.get("groups"))
        shape = (1,) * (max([each.ndim for each in labels], default=0) - len(shape)) + tuple(shape)
        dims = broadcast(shape, series + [each for each in labels if each.ndim > 1], self._dims_of)
        axis = options["across" if function.family == CROSS else "dim"]
        along = dims[axis] if -len(dims) <= axis < len(dims) else Dim()
        for each in [each for each in labels if each.ndim == 1]:
            along.join(self._dims_of(each)[0])
        return dims, along

    def _note_captures(self, statistic: Any) -> None:
        for place in Reach([statistic]).places if statistic.launch_key is None else ():  # With a key it captures none.
            self._captured_dims += (self._followed(place.value) or ()) if isinstance(place.value, Tensor) else ()

    def follow_call(self, call: Call, key: Key, result: Any) -> None:
        function, options, (dims, along) = call.function, call.options, self._lined_up(call)
        mixes = self._combined("", _tensors_in(*pytree.tree_leaves(options))).mixes
        if function.family == ROLLING and "statistic" in options:
            self._note_captures(options["statistic"])
        if function.family == CROSS:
            self._has_cross_calls, mixes = True, mixes | {(along, function.name)}
        else:
            self._times.append((along, function.name))
            self._used |= mixes
        for path, each in with_paths(result):
            if isinstance(each, Tensor):
                is_carry = "init" in options and path.startswith("[0]")
                own = (along, Dim(), Dim()) if function.is_matrix else () if is_carry else dims
                own = new_dims(each.ndim - len(own)) + own if each.ndim >= len(own) else new_dims(each.ndim)
                source = _digest(key.without_layout, key.sources, path)
                self._origins[each] = _Origin(source, key.variant or "", own, mixes)

    def _time(self) -> set[Dim]:
        """A chunk that no call reads has its time where the others of its shape do."""
        times = {dim.root for dim, _ in self._times}
        axes = {}
        for chunk, dims in zip(self._chunks, self._dims_of_chunks, strict=True):
            roots = [dim.root for dim in dims]
            calls = [(roots.index(dim.root), name) for dim, name in self._times if dim.root in roots]
            for axis, name in calls:
                if axis != calls[0][0]:
                    obstacle = (
                        f"it runs along dimension {axis} of a chunk, and {calls[0][1]} along dimension {calls[0][0]}"
                    )
                    raise CannotStream(name, f"{obstacle}. For a statistic across series, use a cross_ function")
                axes[chunk.shape] = axis
        for chunk, dims in zip(self._chunks, self._dims_of_chunks, strict=True):
            assumed = axes.get(chunk.shape, None if self._times or self._has_cross_calls else -1)
            if assumed is not None and dims and times.isdisjoint(each.root for each in dims):
                times.add(dims[assumed].root)
        return times

    def require_no_mixing_of_time(self, result: Any) -> None:
        """Raises if an operation that feeds a call or the function's `result` mixes positions in time."""
        if self._has_bare_ops:
            raise CannotStream("an exported module", EXPORTED)
        outputs = [self._origins[each] for each in _tensors_in(*pytree.tree_leaves(result)) if each in self._origins]
        times = self._time()
        if any(dim.root in times for dim in self._captured_dims):
            obstacle = "it captures a tensor that changes with time, whose earlier values no state holds"
            raise CannotStream("a rolling Statistic", f"{obstacle}. Pass that as one more series")
        mixes = self._used.union(*[each.mixes for each in outputs])
        if name := min([name for dim, name in mixes if dim.root in times], default=None):
            raise CannotStream(
                "indexing" if name in ("getitem", "setitem") else name,
                "it mixes positions in time, and would see only one piece of them. Use a trollfn function such as"
                " expanding_sum or shift, or apply it to the stream's results",
            )
