"""Keeps a forked child's writes out of the memory that its parent shares with other ranks."""

from __future__ import annotations

import ctypes
import mmap
import os
import weakref

import numpy as np

_MAP_FIXED = 0x10

_mappings: weakref.WeakKeyDictionary[mmap.mmap, tuple[int, int]] = weakref.WeakKeyDictionary()
"""The file descriptor and the offset of each."""


def copy_on_write_in_children(mapping: mmap.mmap, descriptor: int, offset: int) -> None:
    kept = os.dup(descriptor)
    weakref.finalize(mapping, os.close, kept).atexit = False
    _mappings[mapping] = kept, offset


def _remap() -> None:
    """Map each file privately at the address that it has, so that arrays over it stay valid."""
    while _mappings:
        mapping, (descriptor, offset) = _mappings.popitem()
        address = ctypes.c_void_p(np.frombuffer(mapping, np.uint8).ctypes.data)
        remap = ctypes.CDLL(None, use_errno=True).mmap
        remap.restype = ctypes.c_void_p
        access, flags = mmap.PROT_READ | mmap.PROT_WRITE, mmap.MAP_PRIVATE | _MAP_FIXED
        found = remap(address, ctypes.c_size_t(len(mapping)), access, flags, descriptor, ctypes.c_long(offset))
        if found != address.value:
            raise OSError(ctypes.get_errno(), "a forked child can't have its own copy of a plan's shared memory")


os.register_at_fork(after_in_child=_remap)
