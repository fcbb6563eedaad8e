"""Making it safe to fork a process that uses trollfn.

A forked child has only the thread that forked. It would wait for ever for a lock that another thread held at that
moment, or for a pool of threads that no longer exists. Importing this module registers hooks that prevent both.
"""

import contextlib
import ctypes
import os
import sys
import threading
from typing import Any

import torch

# Hold this while importing a module on first use, because Python locks a module for as long as its import takes.
IMPORTING = threading.RLock()
# A fork waits until it holds all of these, in this order. A backend adds its own lock when it is imported.
LOCKS: list[contextlib.AbstractContextManager[Any]] = [IMPORTING]

_HELD = contextlib.ExitStack()
_OMP_PAUSE_SOFT = 1  # This value of OpenMP's `omp_pause_resource_t` keeps settings such as the number of threads.


def _take_locks() -> None:
    for lock in LOCKS:
        _HELD.enter_context(lock)


def _release_locks() -> None:
    _HELD.pop_all().close()  # The stack is emptied first, because another thread may be waiting to fork.


def _end_openmp_threads() -> None:
    """GNU OpenMP's pool does not survive a fork. Parent and child each start a new one when they next need it."""
    ctypes.CDLL(torch._C.__file__).omp_pause_resource_all(_OMP_PAUSE_SOFT)


if sys.platform != "win32":
    os.register_at_fork(before=_take_locks, after_in_parent=_release_locks, after_in_child=_release_locks)
if sys.platform == "linux" and torch.backends.openmp.is_available():  # The OpenMP of macOS handles a fork itself.
    os.register_at_fork(before=_end_openmp_threads)
