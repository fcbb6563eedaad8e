"""The function that `fuse` returns. It keeps a graph for each structure of its arguments."""

import functools
import inspect
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import torch
from torch import Tensor

from trollfn._backends.choice import switch
from trollfn._eager.basics import is_capturing
from trollfn._frontend.entry import is_streaming
from trollfn._fusion.explain import explained
from trollfn._fusion.graph import Graph, leaves
from trollfn._fusion.passes.pipeline import optimized
from trollfn._fusion.plans import MOST_GRAPHS, Plan, Slot, described, recorded
from trollfn._fusion.record import Recorder
from trollfn._fusion.run import compile_in_parallel, run
from trollfn._fusion.ticks.ticker import Ticker
from trollfn._runtime.guards import is_plain, needs_grad
from trollfn._runtime.launch_cache import cached, describe
from trollfn._streaming.stream import HasFastTicks


def _planned(fn: Callable[..., Any], arguments: Any, keywords: dict[str, Any], objects: Sequence[Any]) -> Plan:
    recorder = Recorder()
    plan = recorded(recorder, fn, arguments, keywords, objects)
    if recorder.fault is not None:
        raise ValueError(f"fuse: {recorder.fault}")
    if plan.recording is not None:
        graph = optimized(plan.recording.graph)
        plan.recording = plan.recording._replace(graph=graph)
        # A replay would leave out some effects.
        plan.launch_key = None if any(node.is_pinned for node in graph.nodes) else object()
    return plan


def _results(plan: Plan, *inputs: Tensor) -> Any:
    assert plan.recording is not None
    return plan.filled(run(plan.recording.graph, inputs))


class Fused(HasFastTicks):
    """A function that runs as a graph where it can. See `trollfn.fuse`."""

    def __init__(self, fn: Callable[..., Any]) -> None:
        functools.update_wrapper(self, fn, updated=())
        self._fn, self._has_compiled, self.ticks = fn, False, Ticker(fn)
        self._slot: Callable[..., Slot] = functools.lru_cache(MOST_GRAPHS)(lambda *key: Slot())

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

    def _plan(self, arguments: Any, keywords: dict[str, Any]) -> tuple[Plan, list[Tensor]]:
        key: list[Hashable] = []
        tensors: list[Tensor] = []
        objects: list[Any] = []
        if not describe((arguments, keywords), key, tensors, objects) or not is_plain(tensors, may_profile=True):
            return Plan(None, "is called under a transform, or on other than tensors, numbers and objects"), []
        if needs_grad(tensors):
            return Plan(None, "needs a gradient"), []
        if is_streaming() or torch.is_autocast_enabled("cpu") or torch.is_autocast_enabled("cuda"):
            return Plan(None, "is called in a stream, or under autocast"), []
        firsts = {id(each): at for at, each in enumerate(tensors)}
        key += *described(tensors), *[firsts[id(each)] for each in tensors]
        slot = self._slot(*key, switch(), torch.get_default_dtype(), torch.is_grad_enabled(), is_capturing(*tensors))
        return slot.current(lambda: _planned(self._fn, arguments, keywords, objects), objects), tensors

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        if torch.compiler.is_compiling():
            return self._fn(*arguments, **keywords)
        plan, tensors = self._plan(arguments, keywords)
        if plan.recording is None:
            return self._fn(*arguments, **keywords)
        if not self._has_compiled and not is_capturing(*tensors):
            self._has_compiled = True
            compile_in_parallel(plan.recording.graph)
        if not any(each.requires_grad for each in plan.captured):
            return cached(_results, plan, *tensors, *plan.captured)
        with torch.no_grad():  # The function reads those tensors only where it has turned autograd off.
            return cached(_results, plan, *tensors, *plan.captured)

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
