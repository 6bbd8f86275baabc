"""Re-encrypts the state and stack files that earlier releases encrypted with their public passphrase.

Each file is replaced atomically, and its content shows whether it has been migrated, so an interrupted
migration resumes on the next run.
"""

import gzip
import re
from base64 import b64encode
from pathlib import Path

from tenantry.errors import TenantryError
from tenantry.filesystem import write_private
from tenantry.sandbox.backend import DEV_STACK, Backend
from tenantry.sandbox.encryption import (
    CIPHERTEXT,
    ENCRYPTION_SALT,
    decrypt_value,
    derive_key,
    matches_salt,
    reencrypt_values,
)
from tenantry.sandbox.files import write_durably
from tenantry.sandbox.passphrase import derive_data_key
from tenantry.sandbox.transit import DATA_KEY_REFERENCE, SECRETS_PROVIDER

PUBLIC_PASSPHRASE = "sandbox-not-secret"
PUBLIC_DEV_SALT = b"v1:vPZkOR/OjOo=:v1:nOYeZCVpEISlAdEz:boeJGn5wDZxiz8SfifQvfAMYOZrd1g=="
PUBLIC_DEV_COMMENT = re.compile(rb"(?m)^# Runs on the sandbox\. Its passphrase is public.*\n")
SALT_LINE = re.compile(rb"(?m)^encryptionsalt:[^\r\n]*")
PROVIDER_LINES = re.compile(rb"(?m)^(secretsprovider|encryptedkey):.*\n?")
DEV_PROVIDER = f"secretsprovider: {SECRETS_PROVIDER}\nencryptedkey: ".encode() + b64encode(DATA_KEY_REFERENCE)
GZIP_MAGIC = b"\x1f\x8b"


class Migration:
    def __init__(self, directory: Path, passphrase: str) -> None:
        """`directory` records progress, because each key derivation takes a third of a second."""
        self._passphrase, self._data_key = passphrase, derive_data_key(passphrase)
        self._completion_marker = directory / "state-migrated"
        self._private_salts_path = directory / "private-salts"
        self._private_salts: set[bytes] = set()
        if self._private_salts_path.exists():
            self._private_salts.update(self._private_salts_path.read_bytes().split())
        self._public_keys: dict[bytes, bytes] = {}

    def migrate_state(self, backend: Backend) -> None:
        """Re-encrypt the state in `backend`. Raise TenantryError if that is needed during a Pulumi update.

        Checkpoints are checked on every run: a shell from before the upgrade can still create stacks.
        """
        checkpoints = backend.list_checkpoints()
        if self._completion_marker.exists() and not self._find_public_keys(checkpoints):
            return
        paths = backend.list_state_files()
        if public_keys := self._find_public_keys(paths):
            if pid := backend.find_running_update():
                raise TenantryError(
                    f"the sandbox's state must be re-encrypted, but Pulumi (pid {pid}) is updating it. "
                    "Run this command again when that update has finished."
                )
            key_pairs = [(key, derive_key(self._passphrase, salt)) for salt, key in public_keys.items()]
            dev_key_pairs = [(key, self._data_key) for key in public_keys.values()]
            # History entries have no salt, so they are migrated before the files that have one. They contain
            # the stack's config, which Pulumi decrypts with the key of the stack file.
            for path in sorted(paths, key=lambda path: (not _is_history_entry(path), path in checkpoints)):
                is_dev_config = _is_history_entry(path) and path.parent.name == DEV_STACK
                _reencrypt_state_file(path, dev_key_pairs if is_dev_config else key_pairs)
        write_private(self._completion_marker, "")

    def uses_public_passphrase(self, stack_file: Path) -> bool:
        """Return whether `stack_file` has an `encryptionsalt` of PUBLIC_PASSPHRASE."""
        return bool(self._find_public_keys([stack_file]))

    def migrate_stack_file(self, stack_name: str, path: Path) -> bool:
        """Re-encrypt `path`, the stack file of `stack_name`, and return whether it changed.

        Its comments and formatting are preserved.
        """
        content = original = path.read_bytes()
        public_keys = self._find_public_keys([path])
        if stack_name == DEV_STACK and public_keys and SALT_LINE.search(content):
            content = PROVIDER_LINES.sub(b"", PUBLIC_DEV_COMMENT.sub(b"", content))
            content = SALT_LINE.sub(DEV_PROVIDER, content)
            key_pairs = [(key, self._data_key) for key in public_keys.values()]
        elif SECRETS_PROVIDER.encode() in content and self._has_undecryptable_values(content):
            # A merge can combine the current provider with secrets that were set under the former salt.
            key_pairs = [(derive_key(PUBLIC_PASSPHRASE, PUBLIC_DEV_SALT), self._data_key)]
        else:
            key_pairs = [(key, derive_key(self._passphrase, salt)) for salt, key in public_keys.items()]
        if (content := reencrypt_values(content, key_pairs)) != original:
            write_durably(path, content)
        return content != original

    def _has_undecryptable_values(self, content: bytes) -> bool:
        return any(decrypt_value(self._data_key, value) is None for value in CIPHERTEXT.findall(content))

    def _find_public_keys(self, paths: list[Path]) -> dict[bytes, bytes]:
        """Return the key of each `encryptionsalt` in `paths` that belongs to PUBLIC_PASSPHRASE."""
        salts = {salt for path in paths for salt in ENCRYPTION_SALT.findall(_read_decompressed(path))}
        for salt in salts - self._private_salts - self._public_keys.keys():
            if matches_salt(key := derive_key(PUBLIC_PASSPHRASE, salt), salt):
                self._public_keys[salt] = key
            else:
                self._private_salts.add(salt)
                write_private(self._private_salts_path, b"\n".join(sorted(self._private_salts)))
        return {salt: key for salt, key in self._public_keys.items() if salt in salts}


def _is_history_entry(path: Path) -> bool:
    return path.name.endswith((".history.json", ".history.json.gz"))


def _read_decompressed(path: Path) -> bytes:
    content = path.read_bytes()
    return gzip.decompress(content) if content.startswith(GZIP_MAGIC) else content


def _reencrypt_state_file(path: Path, key_pairs: list[tuple[bytes, bytes]]) -> None:
    original = _read_decompressed(path)
    if (content := reencrypt_values(original, key_pairs)) != original:
        # The sidecar file has a checksum of the former content. Pulumi does not need it.
        path.with_name(f"{path.name}.attrs").unlink(missing_ok=True)
        write_durably(path, gzip.compress(content) if ".gz" in path.suffixes else content)
