"""The function that `fuse` returns. It keeps a graph for each structure of its arguments."""

import dataclasses
import functools
import inspect
import threading
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.utils import _pytree as pytree

from trollfn import _forks
from trollfn._backends.choice import switch
from trollfn._frontend.entry import is_streaming
from trollfn._fusion.explain import explained
from trollfn._fusion.graph import Graph, Value, leaves
from trollfn._fusion.passes.pipeline import optimized
from trollfn._fusion.record import Recorder, Recording, Unrecordable, is_fake
from trollfn._fusion.run import compile_in_parallel, run
from trollfn._runtime.closure import Place, Reach
from trollfn._runtime.guards import is_plain, needs_grad
from trollfn._runtime.launch_cache import cached, describe

MOST_GRAPHS = 32
MOST_REBINDINGS = 3  # calls in a row. Recording takes far longer than the function does.

# Torch keeps some of the state of its modes in global variables, so only one thread may record at a time.
_RECORDING = threading.RLock()
_forks.LOCKS.insert(0, _RECORDING)


def _described(tensors: Sequence[Tensor]) -> list[Any]:
    return [(each.shape, each.stride(), each.dtype, each.device, each.requires_grad) for each in tensors]


@dataclasses.dataclass(eq=False)
class _Plan:
    """How to serve the calls of one structure: by a recording, or if there is an `obstacle`, by the function itself.

    It holds while the `places` are unchanged, and the `captured` tensors are as `described`.
    """

    recording: Recording | None
    obstacle: str | None
    captured: Sequence[Tensor] = ()
    described: Sequence[Any] = ()
    places: Sequence[Place] = ()
    objects: Sequence[Any] = ()  # The key has these arguments by id, which is unique only while they live.
    launch_key: object = None

    def holds(self) -> bool:
        return all(map(Place.is_unchanged, self.places)) and _described(self.captured) == list(self.described)

    def results(self, *inputs: Tensor) -> Any:
        assert self.recording is not None
        graph, tree, found = self.recording
        outputs = iter(run(graph, inputs))
        return pytree.tree_unflatten([next(outputs) if isinstance(each, Value) else each for each in found], tree)


@dataclasses.dataclass
class _Slot:
    plan: _Plan | None = None
    rebindings: int = 0


def _planned(fn: Callable[..., Any], arguments: Any, keywords: dict[str, Any], objects: Sequence[Any]) -> _Plan:
    recorder, before, recording, obstacle = Recorder(), Reach([fn, *objects]), None, None
    try:
        recording = recorder.record(fn, arguments, keywords)
    except Unrecordable as error:
        obstacle = f"{error}"
    except Exception as error:  # If the function is at fault, it fails again on real tensors.
        obstacle = f"needs real tensors ({type(error).__name__}: {error})".splitlines()[0]
    finally:
        after = Reach([fn, *objects])
        if stored := after.leading_to(lambda place: is_fake(place.value)):
            before.take_back(stored)
            recording, obstacle, after = None, "stores a tensor", before
    if recorder.fault is not None:
        raise ValueError(f"fuse: {recorder.fault}")
    if recording is None:  # Only a tensor that no longer needs a gradient would change this.
        return _Plan(None, obstacle, recorder.captured[-1:], _described(recorder.captured[-1:]), (), objects)
    captured = {id(each) for each in recorder.captured}
    places = after.leading_to(lambda place: id(place.value) in captured or place.key == "training")
    # An object among the arguments is no closure, so even its numbers are read at every call.
    places += [each for each in Reach(objects).places if isinstance(each.value, (int, float, str, type(None)))]
    graph = optimized(recording.graph)
    key = None if any(node.is_pinned for node in graph.nodes) else object()  # A replay would leave out some effects.
    places = [each for each in places if not isinstance(each.holder, tuple)]
    described = _described(recorder.captured)
    return _Plan(recording._replace(graph=graph), None, recorder.captured, described, places, objects, key)


def _is_capturing(tensors: Sequence[Tensor]) -> bool:
    return bool(tensors) and tensors[0].is_cuda and torch.cuda.is_current_stream_capturing()


class Fused:
    """A function that runs as a graph where it can. See `trollfn.fuse`."""

    def __init__(self, fn: Callable[..., Any]) -> None:
        functools.update_wrapper(self, fn, updated=())
        self._fn, self._has_compiled = fn, False
        self._slot: Callable[..., _Slot] = functools.lru_cache(MOST_GRAPHS)(lambda *key: _Slot())

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        """As a method's decorator, it gets the instance first."""
        if instance is None:
            return self
        method = functools.partial(self, instance)
        method.explain = functools.partial(self.explain, instance)  # type: ignore[attr-defined]
        return method

    def __reduce__(self) -> Any:
        """A decorated function is pickled by its name, as any function is. The graphs are left behind."""
        name = getattr(self, "__qualname__", "")
        return name if getattr(inspect.getmodule(self._fn), name, None) is self else (Fused, (self._fn,))

    def _plan(self, arguments: Any, keywords: dict[str, Any]) -> tuple[_Plan, list[Tensor]]:
        key: list[Hashable] = []
        tensors: list[Tensor] = []
        objects: list[Any] = []
        if not describe((arguments, keywords), key, tensors, objects) or not is_plain(tensors, may_profile=True):
            return _Plan(None, "is called under a transform, or on other than tensors, numbers and objects"), []
        if needs_grad(tensors):
            return _Plan(None, "needs a gradient"), []
        if is_streaming() or torch.is_autocast_enabled("cpu") or torch.is_autocast_enabled("cuda"):
            return _Plan(None, "is called in a stream, or under autocast"), []
        firsts = {id(each): at for at, each in enumerate(tensors)}
        key += *_described(tensors), *[firsts[id(each)] for each in tensors]
        slot = self._slot(*key, switch(), torch.get_default_dtype(), torch.is_grad_enabled(), _is_capturing(tensors))
        if (plan := slot.plan) is not None and plan.holds():
            slot.rebindings = 0
            return plan, tensors
        with _RECORDING:
            if slot.rebindings >= MOST_REBINDINGS:
                slot.plan = _Plan(None, "captures other tensors at every call", objects=objects)
            elif slot.plan is None or slot.plan is plan:  # Otherwise another thread has just recorded it.
                slot.rebindings += plan is not None
                slot.plan = _planned(self._fn, arguments, keywords, objects)
            return slot.plan, tensors

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        if torch.compiler.is_compiling():
            return self._fn(*arguments, **keywords)
        plan, tensors = self._plan(arguments, keywords)
        if plan.recording is None:
            return self._fn(*arguments, **keywords)
        if not self._has_compiled and not _is_capturing(tensors):
            self._has_compiled = True
            compile_in_parallel(plan.recording.graph)
        if not any(each.requires_grad for each in plan.captured):
            return cached(_Plan.results, plan, *tensors, *plan.captured)
        with torch.no_grad():  # The function reads those tensors only where it has turned autograd off.
            return cached(_Plan.results, plan, *tensors, *plan.captured)

    def _input_names(self, graph: Graph, arguments: Any, keywords: dict[str, Any]) -> list[str]:
        fn = self._fn.forward if isinstance(self._fn, torch.nn.Module) else self._fn
        code = getattr(inspect.unwrap(fn), "__code__", None)
        own = () if code is None else code.co_varnames[inspect.ismethod(fn) : code.co_argcount]
        given = {own[at] if at < len(own) else f"argument{at}": each for at, each in enumerate(arguments)} | keywords
        counts = {name: len(leaves(each, Tensor)) for name, each in given.items()}
        names = [name if count == 1 else f"{name}[{at}]" for name, count in counts.items() for at in range(count)]
        return names + [f"captured{at}" for at in range(len(graph.inputs) - len(names))]

    def explain(self, *arguments: Any, **keywords: Any) -> str:
        """Returns a line for each launch that a call with these arguments makes. It computes and compiles nothing."""
        plan = self._plan(arguments, keywords)[0]
        if plan.recording is None:
            return f"The function runs as it is, because it {plan.obstacle}."
        return explained(plan.recording.graph, self._input_names(plan.recording.graph, arguments, keywords))
