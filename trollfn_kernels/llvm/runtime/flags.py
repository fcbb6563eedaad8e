"""The flag that a float32 kernel raises if it meets a value out of range, and the fallback that then runs."""

from collections.abc import Callable

from trollfn import _replays as replays
from trollfn_kernels.llvm.runtime.launching import FLAG
from trollfn_kernels.llvm.runtime.memory import Group

Work = Callable[[Group], None]


def with_fallback(first: Work, again: Work, tensors: Group, may_sync: bool) -> None:
    """A CPU's kernels have ended when they return, so reading their flag is never a sync."""
    FLAG.set(False)
    quick, redo = replays.replayable(first, tensors), replays.laid_out_as(again, tensors)
    if FLAG.get():
        with replays.recording():  # A replay must not repeat launches that only this call's values needed.
            again(tensors)

    def replay(others: Group) -> None:
        FLAG.set(False)
        quick(others)
        if FLAG.get():
            redo(others)

    replays.record(replays.Recorded(replay, tensors))
