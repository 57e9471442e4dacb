"""Memory that a machine's processes share, and that the system frees when the last one dies."""

import mmap
import os
import uuid
import weakref
from typing import Any

import numpy as np

Address = tuple[str, str, int]  # where another process opens the block, its name, and its size


class SharedBlock:
    """Zeroed `bytes`, which take memory only once written. Forked processes inherit them.

    On Linux other processes can join by `address`. A file in /dev/shm would outlive a killed run,
    and in Docker could hold only 64 MB. A pickled copy joins if it can, and else has no `bytes`.
    """

    def __init__(self, size: int) -> None:
        self.bytes: np.ndarray | None = None
        self.address: Address | None = None
        if size and hasattr(os, "memfd_create"):
            name = f"mmrs-{uuid.uuid4().hex}"
            descriptor = os.memfd_create(name)
            weakref.finalize(self, os.close, descriptor)
            os.ftruncate(descriptor, size)
            self.bytes = np.frombuffer(mmap.mmap(descriptor, size), np.uint8)
            self.address = f"/proc/{os.getpid()}/fd/{descriptor}", name, size
        elif size:
            self.bytes = np.frombuffer(mmap.mmap(-1, size), np.uint8)

    def join(self, address: Address | None) -> bool:
        """Use another process's block in place of this one, if it is within reach."""
        if address is None:
            return False
        path, name, size = address
        try:
            # On another machine, or in another container, that path is some other file.
            if name not in os.readlink(path):
                return False
            with open(path, "r+b") as file:
                self.bytes = np.frombuffer(mmap.mmap(file.fileno(), size), np.uint8)
        except OSError:
            return False
        self.address = address
        return True

    def __getstate__(self) -> dict[str, Any]:
        return {"address": self.address}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.bytes = self.address = None
        self.join(state["address"])
