"""Keeping ranks in step, so that an error on one is raised on all and leaves the process group usable.

Before each collective, and at the end of a job, every rank says what it is about to do. A rank that has failed says
that instead. These messages all have one size, so they pair up whatever has happened, and a collective that carries
data runs only if every rank announced the same one.
"""

from collections.abc import Callable
from typing import Any, TypeVar

import torch
import torch.distributed as dist
from torch import Tensor

Result = TypeVar("Result")

MESSAGE_BYTES = 512
_FAILED = "!"  # In a failed rank's message, this stands between the type for the others to raise and the error's text.
# An error of one of these types has that type on the other ranks too. Any other is a RuntimeError there.
_ERRORS: dict[str, type[Exception]] = {"ValueError": ValueError, "TypeError": TypeError}


class Lockstep:
    """The collectives of one job on one rank. Its errors start with `name`."""

    def __init__(self, name: str, group: dist.ProcessGroup, device: torch.device) -> None:
        self.name, self.group, self._device = name, group, device
        self._error: Exception | None = None  # Once the ranks have parted, this job may send nothing more.

    def _messages(self, own: str) -> list[str]:
        encoded = own.encode(errors="replace")[:MESSAGE_BYTES].ljust(MESSAGE_BYTES)
        sent = torch.frombuffer(bytearray(encoded), dtype=torch.uint8).to(self._device)
        received = sent.new_empty((self.group.size(), MESSAGE_BYTES))
        dist.all_gather(list(received), sent, self.group)
        return [bytes(each).decode(errors="ignore").rstrip() for each in received.tolist()]

    def _require_agreement(self, messages: list[str]) -> None:
        for rank, message in enumerate(messages):
            kind, _, error = message.partition(_FAILED)
            if error:
                raise _ERRORS.get(kind, RuntimeError)(f"{self.name}: rank {rank} raised {error}")
        for rank, message in enumerate(messages):
            if message != messages[0]:
                raise RuntimeError(
                    f"{self.name}: every rank must make the same calls, and take part in a backward pass,"
                    f" but rank 0 {messages[0]} while rank {rank} {message}"
                )

    def together(self, action: str, collective: Callable[[], object]) -> None:
        """Run `collective` if every rank has come to the same `action`, and otherwise raise."""
        if self._error is not None:  # The job has caught that error, and carried on.
            raise self._error
        try:
            self._require_agreement(self._messages(action))
            collective()
        except Exception as error:
            self._error = error
            raise

    def run(self, job: Callable[[], Result]) -> Result:
        """`job()`, which returns on every rank or raises on every rank."""
        try:
            result = job()
        except Exception as error:
            if self._error is None:
                kind = next((name for name, each in _ERRORS.items() if isinstance(error, each)), "")
                self._messages(f"{kind}{_FAILED}{type(error).__name__}: {error}")
            raise
        self.together("has finished", lambda: None)
        return result

    def gathered(self, tensor: Tensor) -> Tensor:
        """Every rank's tensor, along a new first dimension. It has a gradient."""
        stacked: Tensor = _Gather.apply(tensor, self)  # type: ignore[no-untyped-call]
        return stacked


def _described(tensor: Tensor) -> str:
    return f"{tensor.dtype} of shape {tuple(tensor.shape)}"


class _Gather(torch.autograd.Function):
    """A rank that has no cotangent still takes part in the backward pass, with zeros.

    Both passes allocate before they announce their collective, so that running out of memory is an ordinary failure.
    """

    @staticmethod
    def forward(ctx: Any, tensor: Tensor, ranks: Lockstep) -> Tensor:
        ctx.ranks, own, stacked = ranks, tensor.contiguous(), tensor.new_empty((ranks.group.size(), *tensor.shape))
        ranks.together(f"exchanges {_described(own)}", lambda: dist.all_gather(list(stacked), own, ranks.group))
        return stacked

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None]:
        ranks, total = ctx.ranks, grad.clone(memory_format=torch.contiguous_format)
        ranks.together(f"adds up a gradient in {_described(total)}", lambda: dist.all_reduce(total, group=ranks.group))
        return total[ranks.group.rank()], None
