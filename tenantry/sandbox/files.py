"""Durable writes, for files whose loss would make secrets unreadable."""

import os
import shutil
import tempfile
from pathlib import Path

from tenantry.filesystem import create_private_directory


def write_durably(path: Path, content: bytes) -> None:
    """Atomically replace `path` with `content`, and fsync it.

    The mode is preserved, or 0600 for a new file.
    """
    path = path.resolve()
    create_private_directory(path.parent)
    with tempfile.NamedTemporaryFile(dir=path.parent, prefix=f".{path.name}.", delete=False) as file:
        temporary_path = Path(file.name)
        try:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
            if path.exists():
                shutil.copymode(path, temporary_path)
            temporary_path.replace(path)
        finally:
            temporary_path.unlink(missing_ok=True)
    descriptor = os.open(path.parent, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
