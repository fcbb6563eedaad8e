"""Tensors with a guard zone on each side. Touching the nearer one ends the process, and writing the other is found."""

import contextlib
import ctypes
import mmap
from unittest import mock

import torch

_MARK = 0xA5
_EMPTY, _EMPTY_LIKE = torch.empty, torch.empty_like


class Guards:
    """Each tensor lies against a forbidden page: with `at_end` the one after it, or else the one before."""

    def __init__(self, at_end):
        self.at_end, self.zones = at_end, []

    def empty(self, like):
        if not like.numel():
            return _EMPTY_LIKE(like, device="cpu")
        size, page = like.untyped_storage().nbytes(), mmap.PAGESIZE
        room = (size // page + 2) * page
        memory = mmap.mmap(-1, room + 2 * page)
        whole = torch.frombuffer(memory, dtype=torch.uint8).fill_(_MARK)
        for edge in (0, page + room):
            assert ctypes.CDLL(None).mprotect(ctypes.c_void_p(whole.data_ptr() + edge), ctypes.c_size_t(page), 0) == 0
        start = page + room - size if self.at_end else page
        self.zones.append(whole[page:start] if self.at_end else whole[start + size : page + room])
        flat = torch.frombuffer(memory, dtype=like.dtype, count=size // like.itemsize, offset=start)
        return _EMPTY(0, dtype=like.dtype).set_(flat.untyped_storage(), 0, like.shape, like.stride())

    def copy(self, tensor):
        return self.empty(_EMPTY_LIKE(tensor, device="meta")).copy_(tensor)

    def _guarding(self, allocate):
        def call(*arguments, **options):
            tensor = allocate(*arguments, **options)
            return self.empty(tensor) if tensor.is_cpu and type(tensor) is torch.Tensor else tensor

        return call

    @contextlib.contextmanager
    def on_every_allocation(self):
        names = ("empty", "empty_like", "empty_strided")
        with mock.patch.multiple(torch, **{name: self._guarding(getattr(torch, name)) for name in names}):
            yield
        assert all((zone == _MARK).all() for zone in self.zones), "a guard zone was written"
