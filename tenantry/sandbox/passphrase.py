"""A sandbox's private passphrase, from which all its encryption keys are derived."""

import hashlib
import hmac
import os
import secrets
from dataclasses import dataclass
from pathlib import Path

from tenantry.errors import TenantryError
from tenantry.filesystem import get_state_directory
from tenantry.sandbox.files import write_durably

PASSPHRASE_VARIABLE = "TENANTRY_SANDBOX_PASSPHRASE"
MIN_PASSPHRASE_LENGTH = 32


@dataclass(frozen=True)
class PassphraseStore:
    root: Path

    @property
    def path(self) -> Path:
        return self.root / "passphrase"

    @property
    def backup_path(self) -> Path:
        """A path outside `root`, because stack files with secrets outlive `sandbox down --delete`."""
        return get_state_directory() / "passphrases" / hashlib.sha256(bytes(self.root)).hexdigest()[:16]

    def read(self) -> str:
        return self.path.read_text().strip()

    def ensure_exists(self) -> None:
        """Create the passphrase from PASSPHRASE_VARIABLE, else a deleted sandbox's backup, else at random.

        Raise TenantryError if PASSPHRASE_VARIABLE is too short or differs from the existing passphrase.
        """
        requested = _get_requested_passphrase()
        if requested and len(requested) < MIN_PASSPHRASE_LENGTH:
            raise TenantryError(
                f"{PASSPHRASE_VARIABLE} has fewer than {MIN_PASSPHRASE_LENGTH} characters. "
                "Unset it, or set it to the output of `tenantry sandbox passphrase`."
            )
        if not self.path.exists():
            previous = self.backup_path.read_text() if self.backup_path.exists() else ""
            write_durably(self.path, (requested or previous or secrets.token_hex(32)).encode())
        if requested and requested != self.read():
            raise TenantryError(
                f"{PASSPHRASE_VARIABLE} differs from the passphrase of the sandbox in {self.root}. "
                "Unset it, or set TENANTRY_SANDBOX to a new directory."
            )

    def back_up(self) -> Path | None:
        """Copy the passphrase to `backup_path`, and return that path.

        Return None if there is no passphrase, or if the user has it in PASSPHRASE_VARIABLE.
        """
        if not self.path.exists() or self.read() == _get_requested_passphrase():
            return None
        if self.backup_path.exists() and (previous := self.backup_path.read_text()) != self.read():
            write_durably(self.backup_path.with_suffix(f".{secrets.token_hex(4)}"), previous.encode())
        write_durably(self.backup_path, self.read().encode())
        return self.backup_path


def derive_data_key(passphrase: str) -> bytes:
    """Derive the key server's data key from `passphrase`. Existing stack files depend on this derivation."""
    return hmac.digest(passphrase.encode(), b"tenantry sandbox data key", "sha256")


def _get_requested_passphrase() -> str:
    return os.environ.get(PASSPHRASE_VARIABLE, "").strip()
