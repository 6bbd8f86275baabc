"""Caches the last build of each Kustomize directory, as a build's time grows quadratically with its objects.

A build can contain Secrets, so it is encrypted with a key that only its input files yield.
"""

import os
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from hashlib import sha256
from pathlib import Path
from typing import Self

import orjson
from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from tenantry import toolchain
from tenantry.filesystem import get_cache_directory, write_private

NONCE_LENGTH = 12


@dataclass(frozen=True, repr=False)
class CacheEntry:
    path: Path
    key: bytes

    @classmethod
    def from_inputs(cls, directory: Path, content_by_path: Mapping[Path, bytes]) -> Self:
        """Return the entry for building `directory`, which reads only the files in `content_by_path`."""
        digests = sorted(
            (ascii(path), sha256(content).hexdigest()) for path, content in content_by_path.items()
        )
        binary = Path(toolchain.find_binary("kustomize")).resolve()
        key = sha256(orjson.dumps([digests, ascii(binary), binary.stat().st_mtime_ns])).digest()
        return cls(get_cache_directory() / "kustomize" / sha256(bytes(directory.resolve())).hexdigest(), key)

    def read_output(self) -> bytes | None:
        """Return the cached output, or None if there is none for these inputs."""
        with suppress(OSError, ValueError, InvalidTag):
            content = self.path.read_bytes()
            return AESGCM(self.key).decrypt(content[:NONCE_LENGTH], content[NONCE_LENGTH:], None)
        return None

    def write_output(self, output: bytes) -> None:
        """Replace the directory's cached output with `output`."""
        nonce = os.urandom(NONCE_LENGTH)
        with suppress(OSError):  # the home directory can be read-only
            write_private(self.path, nonce + AESGCM(self.key).encrypt(nonce, output, None))
