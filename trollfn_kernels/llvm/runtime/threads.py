"""The threads that run kernels and compile them.

A kernel hands out its own tasks, so a helper thread that comes late just finds none left.

Python runs signal handlers, such as the one for Ctrl-C, only on the main thread and never during a call of machine
code. So the main thread leaves long calls to other threads, and waits for them in Python.
"""

import functools
import os
import queue
import sys
import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import TypeVar

import torch

Result = TypeVar("Result")

_POLL = 0.05  # seconds. Not every system ends a wait for a lock when a signal comes, so waits poll at this interval.


def _handles_signals() -> bool:
    """Returns whether this is the main thread and it is still alive.

    Once Python has begun to exit, the main thread is not alive and may not start threads.
    """
    main = threading.main_thread()
    return threading.current_thread() is main and main.is_alive()


def _flushes_subnormals() -> bool:
    """Detects this thread's `torch.set_flush_denormal` mode. Each thread has its own, and torch cannot report it."""
    return sys.float_info.min / 2 == 0


def _wait_for(lock: threading.Lock) -> None:
    while not lock.acquire(timeout=_POLL):
        pass


class _Offer:
    """Work for a helper. Whoever takes `_lock` first decides: the helper does the work, or the caller withdraws it."""

    def __init__(self, work: Callable[[], None]) -> None:
        self._work: Callable[[], None] | None = work
        self._flushes = _flushes_subnormals()
        self._lock, self.unfinished = threading.Lock(), threading.Lock()
        self.unfinished.acquire()

    def take(self) -> None:
        with self._lock:
            if self._work is not None:
                torch.set_flush_denormal(self._flushes)  # The helper must round as the caller does.
                self._work()
        self.unfinished.release()

    def close(self) -> None:
        """Withdraw the work, or wait for its end if the helper has begun it."""
        with self._lock:
            self._work = None


def _help(offers: "queue.SimpleQueue[_Offer]") -> None:
    while True:
        offers.get().take()


@functools.cache
def _helper(process: int, number: int) -> "queue.SimpleQueue[_Offer]":
    """Starts a helper thread on first use, and returns its queue.

    `process` is in the cache key because a forked process has none of its parent's threads. A plain thread is used
    because an executor would refuse work once the main thread ends.
    """
    offers: queue.SimpleQueue[_Offer] = queue.SimpleQueue()
    threading.Thread(target=_help, args=(offers,), name=f"trollfn-{number}", daemon=True).start()
    return offers


def together(work: Callable[[int], None], threads: int, cancel: Callable[[], None], is_long: bool) -> None:
    """Run `work(0)`, and meanwhile `work(1)`, `work(2)`, ... on the helpers that are free.

    The caller runs `work(0)` itself, unless the work is long and the caller has signals to handle. Then helper 0 runs
    it, which serves only the main thread and so is always free. If a signal handler raises, `cancel()` must make all
    the work return soon. No helper is still working when this function returns or raises.
    """
    delegates = is_long and _handles_signals()
    offers = {number: _Offer(functools.partial(work, number)) for number in range(0 if delegates else 1, threads)}
    try:
        for number, offer in offers.items():
            _helper(os.getpid(), number).put(offer)
        if delegates:
            _wait_for(offers[0].unfinished)
        else:
            work(0)
        for offer in offers.values():
            offer.close()
    except BaseException:
        cancel()
        for offer in offers.values():
            offer.close()
        raise


def shielded(work: Callable[[], Result]) -> Result:
    """Returns `work()`, computed on a thread where no signal handler can raise in the middle of it.

    If a handler raises, the caller gets that exception at once, and the work runs to its end unobserved.
    """
    if not _handles_signals():
        return work()
    outcome: Future[Result] = Future()

    def run() -> None:
        try:
            outcome.set_result(work())
        except BaseException as error:
            outcome.set_exception(error)
        finally:
            unfinished.release()

    unfinished = threading.Lock()
    unfinished.acquire()
    threading.Thread(target=run, name="trollfn-shielded").start()
    _wait_for(unfinished)
    return outcome.result()
