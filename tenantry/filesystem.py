"""Tenantry's cache and state directories, atomic owner-only writes, and directory locks."""

import errno
import fcntl
import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

MAX_FILE_BYTES = 256 << 20  # applies to each file that a stack references


def get_cache_directory() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "tenantry"


def get_state_directory() -> Path:
    return Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local/state") / "tenantry"


def create_private_directory(directory: Path) -> None:
    """Create `directory` and its missing parents with mode 0700."""
    if not directory.is_dir():
        create_private_directory(directory.parent)
        directory.mkdir(mode=0o700, exist_ok=True)


def read_limited(source: Path | BinaryIO) -> bytes:
    """Read and close `source`. Raise OSError (EFBIG) if it exceeds MAX_FILE_BYTES."""
    with source.open("rb") if isinstance(source, Path) else source as file:
        if len(content := file.read(MAX_FILE_BYTES + 1)) > MAX_FILE_BYTES:
            raise OSError(errno.EFBIG, f"it is larger than {MAX_FILE_BYTES >> 20} MiB", str(source))
    return content


def write_private(path: Path, content: str | bytes) -> None:
    """Atomically replace `path` with a file of mode 0600 that contains `content`."""
    create_private_directory(path.parent)
    with tempfile.NamedTemporaryFile(dir=path.parent, prefix=f".{path.name}.", delete=False) as file:
        file.write(content.encode() if isinstance(content, str) else content)
    Path(file.name).replace(path)


@contextmanager
def lock_directory(directory: Path) -> Iterator[None]:
    """Create `directory` and hold an exclusive flock on it. Block while another process holds the lock."""
    create_private_directory(directory)
    descriptor = os.open(directory, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
    finally:
        os.close(descriptor)
