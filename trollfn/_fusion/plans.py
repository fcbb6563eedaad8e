"""A recording of a function, with what has to stay as it is for the recording to hold."""

import dataclasses
import threading
from collections.abc import Callable, Sequence
from typing import Any

from torch import Tensor
from torch.utils import _pytree as pytree

from trollfn import _forks
from trollfn._fusion.graph import Value
from trollfn._fusion.record import Recorder, Recording, Unrecordable, is_fake
from trollfn._runtime.closure import Place, Reach

MOST_GRAPHS = 32
MOST_REBINDINGS = 3  # calls in a row. Recording takes far longer than the function does.

# Torch keeps some of the state of its modes in global variables, so only one thread may record at a time.
_RECORDING = threading.RLock()
_forks.LOCKS.insert(0, _RECORDING)


def described(tensors: Sequence[Tensor]) -> list[Any]:
    return [(each.shape, each.stride(), each.dtype, each.device, each.requires_grad) for each in tensors]


@dataclasses.dataclass(eq=False)
class Plan:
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
    ticks: Any = None  # what runs the recording, if it is that of a tick

    def holds(self) -> bool:
        return all(map(Place.is_unchanged, self.places)) and described(self.captured) == list(self.described)

    def detached(self) -> list[Tensor]:
        """Returns the captured tensors. The function reads one that needs a gradient only with autograd off."""
        return [each.detach() if each.requires_grad else each for each in self.captured]

    def filled(self, outputs: list[Tensor]) -> Any:
        """Returns the function's result, given the outputs of its graph."""
        assert self.recording is not None
        _, tree, found = self.recording
        if len(found) > len(outputs):
            remaining = iter(outputs)
            outputs = [next(remaining) if isinstance(each, Value) else each for each in found]
        if (
            tree.type is dict and tree.num_nodes == len(found) + 1 == len(tree.context) + 1
        ):  # This is ten times quicker.
            return dict(zip(tree.context, outputs, strict=True))
        return pytree.tree_unflatten(outputs, tree)


@dataclasses.dataclass
class Slot:
    plan: Plan | None = None
    rebindings: int = 0

    def current(self, make: Callable[[], Plan], objects: Sequence[Any]) -> Plan:
        """Returns the plan, which it first has to `make` if there is none that holds."""
        if (plan := self.plan) is not None and plan.holds():
            self.rebindings = 0
            return plan
        with _RECORDING:
            if self.rebindings >= MOST_REBINDINGS:
                self.plan = Plan(None, "captures other tensors at every call", objects=objects)
            elif self.plan is None or self.plan is plan:  # Otherwise another thread has just recorded it.
                self.rebindings += plan is not None
                self.plan = make()
            return self.plan


def recorded(
    recorder: Recorder,
    fn: Callable[..., Any],
    arguments: Any,
    keywords: dict[str, Any],
    objects: Sequence[Any],
    wrap: Callable[[Any], Any] = lambda fn: fn,
) -> Plan:
    """Records `wrap(fn)`. `objects` are the arguments that are known by their identity."""
    before, recording, obstacle = Reach([fn, *objects]), None, None
    try:
        recording = recorder.record(wrap(fn), arguments, keywords)
    except Unrecordable as error:
        obstacle = f"{error}"
    except Exception as error:  # If the function is at fault, it fails again on real tensors.
        obstacle = f"needs real tensors ({type(error).__name__}: {error})".splitlines()[0]
    finally:
        after = Reach([fn, *objects])
        if stored := after.leading_to(lambda place: is_fake(place.value)):
            before.take_back(stored)
            recording, obstacle, after = None, "stores a tensor", before
    if recording is None or recorder.fault is not None:  # Only a tensor that needs no more gradient would change this.
        return Plan(None, obstacle, recorder.captured[-1:], described(recorder.captured[-1:]), (), objects)
    captured = {id(each) for each in recorder.captured}
    places = after.leading_to(lambda place: id(place.value) in captured or place.key == "training")
    # An object among the arguments is no closure, so even its numbers are read at every call.
    places += [each for each in Reach(objects).places if isinstance(each.value, (int, float, str, type(None)))]
    places = [each for each in places if not isinstance(each.holder, tuple)]
    return Plan(recording, None, recorder.captured, described(recorder.captured), places, objects)
