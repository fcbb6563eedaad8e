"""Recording a call's launch, to make it again with no planning. On a GPU, a whole plan counts as one launch."""

import contextlib
import contextvars
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

Group = Sequence[Tensor]


class Differentiated(NamedTuple):
    """A call of an op that autograd recorded."""

    rule: Callable[..., Sequence[Any]]
    outputs: Group
    inputs: Group


class Recorded(NamedTuple):
    run: Callable[[Group], None]
    tensors: Group  # its operands, and then its buffers
    call: Differentiated | None = None  # that made it


_LAUNCHES: contextvars.ContextVar[list[Recorded] | None] = contextvars.ContextVar("launches", default=None)


def record(launch: Recorded) -> None:
    """A second launch rules a replay out, so then none keeps its scratch alive."""
    launches = _LAUNCHES.get()
    if launches is not None:
        launches[:] = [launch._replace(tensors=()) if launches else launch]


def forbid() -> None:
    """Rules out a replay of the call that is being recorded."""
    record(Recorded(lambda tensors: None, ()))


def record_rule(call: Differentiated) -> None:
    if launches := _LAUNCHES.get():
        launches[0] = launches[0]._replace(call=call)


@contextlib.contextmanager
def recording() -> Iterator[list[Recorded]]:
    launches: list[Recorded] = []
    token = _LAUNCHES.set(launches)
    try:
        yield launches
    finally:
        _LAUNCHES.reset(token)


def laid_out_as(work: Callable[[Group], None], tensors: Group) -> Callable[[Group], None]:
    """`work` on other memory, which it sees with the shapes and strides of `tensors`."""
    layouts = [(each.shape, each.stride()) for each in tensors]
    return lambda others: work([each.as_strided(*layout) for each, layout in zip(others, layouts, strict=True)])


def replayable(work: Callable[[Group], None], tensors: Group) -> Callable[[Group], None]:
    """Runs `work(tensors)`, and gives a function that does the same to others. It must depend on no other tensor."""
    is_wanted = _LAUNCHES.get() is not None
    with recording() as launches:
        work(tensors)
    if is_wanted and launches and launches[0].tensors:
        run, ends, used = launches[0].run, [_ends(each) for each in tensors], [*map(_ends, launches[0].tensors)]
        if set(used) == set(ends) and len(set(ends)) == len(ends):
            order = [ends.index(each) for each in used]
            return lambda others: run([others[at] for at in order])
    return laid_out_as(work, tensors)


def as_one_launch(work: Callable[[Group], None], tensors: Group) -> None:
    """`work(tensors)`, which a replay then runs again."""
    record(Recorded(replayable(work, tensors), tensors))


def _ends(tensor: Tensor) -> tuple[int, int]:
    steps = sum((size - 1) * stride for size, stride in zip(tensor.shape, tensor.stride(), strict=True))
    return tensor.data_ptr(), steps * tensor.itemsize


def replay_of(launch: Recorded, outputs: Group, inputs: Group) -> Callable[[Group], list[Tensor]] | None:
    """From other inputs of the same layouts to new outputs, if the launch had just these tensors."""
    run, ends = launch.run, [_ends(each) for each in (*outputs, *inputs)]
    used = [_ends(each) for each in launch.tensors]
    if sorted(used) != sorted(ends) or len(set(ends)) < len(ends):
        return None
    order = [ends.index(each) for each in used]
    layouts = [(each.shape, each.stride(), each.dtype) for each in outputs]
    device = outputs[0].device

    def replay(inputs: Group) -> list[Tensor]:
        outputs = [torch.empty_strided(shape, strides, dtype=dtype, device=device) for shape, strides, dtype in layouts]
        tensors = [*outputs, *inputs]
        run([tensors[at] for at in order])
        return outputs

    return replay
