"""Keeps machine code on disk, so that other processes need not compile it again.

An entry is one file, named for its key, which holds a checksum and then the code. Any failure to read or write one only
costs a compile. Processes share the folder without locks, because an entry appears whole, by a rename.
"""

import contextlib
import hashlib
import logging
import os
import re
import uuid
from pathlib import Path

import platformdirs

FOLDER_VARIABLE = "TROLLFN_CACHE_DIR"
MOST_BYTES = 2**27  # This holds a few thousand kernels.
_CHECKSUM_BYTES = hashlib.sha256().digest_size
# The names of entries, and of the partial files that killed writers leave. No other file is ever deleted.
_OWN_NAME = re.compile(r"[0-9a-f]{64}\.(kernel|[0-9a-f]{32}\.partial)")


def key_of(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()


def _path(key: str) -> Path:
    folder = os.environ.get(FOLDER_VARIABLE) or platformdirs.user_cache_dir("trollfn", appauthor=False)
    return Path(os.path.expanduser(folder), f"{key}.kernel")


def _checksum(key: str, code: bytes) -> bytes:
    """Covers the key too, so that an entry under another entry's name counts as damaged."""
    return hashlib.sha256(key.encode() + code).digest()


def _is_trusted(owner: int) -> bool:
    """An entry will be run, so it must be this user's or the administrator's. Windows reports every owner as 0."""
    return owner == 0 or owner == os.geteuid()


def read(key: str) -> bytes | None:
    """Returns the code that was stored under `key`, or None unless there is a sound entry."""
    path = _path(key)
    try:
        with path.open("rb") as file:
            if not _is_trusted(os.fstat(file.fileno()).st_uid):
                return None
            checksum, code = file.read(_CHECKSUM_BYTES), file.read()
    except OSError:
        return None
    with contextlib.suppress(OSError):  # A read-only cache still serves.
        os.utime(path)  # Eviction goes by this time.
    return code if checksum == _checksum(key, code) else None


def write(key: str, code: bytes) -> None:
    path = _path(key)
    partial = path.with_suffix(f".{uuid.uuid4().hex}.partial")
    try:
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        partial.touch(mode=0o644, exist_ok=False)
        partial.write_bytes(_checksum(key, code) + code)
        partial.replace(path)
        _evict(path.parent)
    except OSError as error:
        logging.getLogger("trollfn").info("Could not keep a CPU kernel in %s: %s", path.parent, error)
        with contextlib.suppress(OSError):
            partial.unlink()


def _evict(folder: Path) -> None:
    """Deletes the least recently used entries, until the rest fit in `MOST_BYTES`."""
    entries = []
    for name in filter(_OWN_NAME.fullmatch, os.listdir(folder)):
        with contextlib.suppress(OSError):  # Another process may have just deleted it.
            status = os.stat(path := os.path.join(folder, name))
            entries.append((status.st_mtime_ns, status.st_size, path))
    total = 0
    for _, size, path in sorted(entries, reverse=True):
        total += size
        if total > MOST_BYTES:
            with contextlib.suppress(OSError):
                os.unlink(path)
