"""Starts the process that serves the sandbox's data key to Pulumi (see transit.py)."""

import secrets
import socket
import ssl
import sys
import time
from dataclasses import dataclass
from pathlib import Path

from tenantry import pki
from tenantry.errors import TenantryError
from tenantry.filesystem import write_private
from tenantry.sandbox.control_plane import START_TIMEOUT_SECONDS, find_free_port
from tenantry.sandbox.processes import Daemon


@dataclass(frozen=True)
class KeyServer:
    """The token denies other users the key. TLS prevents them from impersonating the server on its port."""

    root: Path

    @property
    def directory(self) -> Path:
        return self.root / "key-server"

    @property
    def daemon(self) -> Daemon:
        return Daemon(self.directory, "key-server")

    @property
    def port(self) -> int:
        return int((self.directory / "port").read_text())

    def get_environment(self) -> dict[str, str]:
        """Return the Vault client variables.

        In Pulumi, VAULT_SERVER_* override VAULT_ADDR and VAULT_TOKEN.
        """
        return {
            "VAULT_SERVER_URL": f"https://127.0.0.1:{self.port}",
            "VAULT_SERVER_TOKEN": (self.directory / "token").read_text(),
            "VAULT_CACERT": str(self.directory / "ca.crt"),
        }

    def ensure_credentials(self) -> None:
        if (self.directory / "port").exists():
            return
        authority = pki.create_authority("tenantry-sandbox-key-server", 10 * pki.YEAR)
        server_key_pair = pki.issue_certificate(authority, "key-server", 10 * pki.YEAR, hosts=["127.0.0.1"])
        write_private(self.directory / "ca.crt", authority.cert)
        write_private(self.directory / "server.crt", server_key_pair.cert)
        write_private(self.directory / "server.key", server_key_pair.key)
        write_private(self.directory / "token", secrets.token_hex(32))
        write_private(self.directory / "port", str(find_free_port(0)))

    def start(self) -> None:
        if not self.daemon.find_process():
            write_private(self.directory / "port", str(find_free_port(self.port)))
            command = [sys.executable, "-m", "tenantry.sandbox.transit", str(self.root), str(self.directory)]
            self.daemon.start(command, self.root)

    def wait_until_ready(self) -> None:
        deadline = time.monotonic() + START_TIMEOUT_SECONDS
        while not self._accepts_connections():
            time.sleep(0.05)
            if not self.daemon.find_process() or time.monotonic() > deadline:
                raise TenantryError(
                    "the sandbox's key server did not start. Run `tenantry sandbox down`, then "
                    f"`tenantry sandbox up`. {self.daemon.log_file} ends with:\n{self.daemon.read_log_tail()}"
                )

    def _accepts_connections(self) -> bool:
        tls_context = ssl.create_default_context(cafile=self.directory / "ca.crt")
        try:
            with socket.create_connection(("127.0.0.1", self.port), timeout=5) as connection:
                tls_context.wrap_socket(connection, server_hostname="127.0.0.1").close()
        except OSError:
            return False
        return True
