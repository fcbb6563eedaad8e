"""Threads that help with a kernel. Its tasks are handed out inside it, so a helper that comes late finds none left."""

import functools
import os
import queue
import threading
from collections.abc import Callable


class _Offer:
    """Whoever takes the lock first decides: a helper does the work, or the caller withdraws it."""

    def __init__(self, work: Callable[[], None]) -> None:
        self.work: Callable[[], None] | None = work
        self.lock = threading.Lock()

    def take(self) -> None:
        with self.lock:
            if self.work is not None:
                self.work()

    def close(self) -> None:
        with self.lock:
            self.work = None


def _help(offers: "queue.SimpleQueue[_Offer]") -> None:
    while True:
        offers.get().take()


@functools.cache
def _helper(process: int, number: int) -> "queue.SimpleQueue[_Offer]":
    """A forked process has none of its parent's threads. An executor would refuse work once the main thread ends."""
    offers: queue.SimpleQueue[_Offer] = queue.SimpleQueue()
    threading.Thread(target=_help, args=(offers,), name=f"trollfn-{number}", daemon=True).start()
    return offers


def together(work: Callable[[int], None], threads: int) -> None:
    """`work(0)` here, and meanwhile `work(1)`, `work(2)`, ... on the helpers that are free."""
    offers = [_Offer(functools.partial(work, number)) for number in range(1, threads)]
    try:
        for number, offer in enumerate(offers, 1):
            _helper(os.getpid(), number).put(offer)
        work(0)
    finally:
        for offer in offers:
            offer.close()
