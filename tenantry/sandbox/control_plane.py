"""One sandbox cluster: its credentials, API server, controller manager and fake node."""

import socket
import ssl
import sys
import time
from contextlib import closing
from dataclasses import dataclass
from http.client import HTTPException, HTTPSConnection
from pathlib import Path

from tenantry import pki, toolchain
from tenantry.errors import TenantryError
from tenantry.filesystem import write_private
from tenantry.kube.client import kubeconfig
from tenantry.sandbox.processes import Daemon

# A Unix socket in the sandbox's private directory, which is each daemon's working directory. Unlike a TCP
# port, it is inaccessible to other users. etcd requires a name of the form host:port.
ETCD_URL = "unix://etcd.sock:0"
START_TIMEOUT_SECONDS = 120


@dataclass(frozen=True)
class ControlPlane:
    root: Path
    name: str

    @property
    def directory(self) -> Path:
        return self.root / "clusters" / self.name

    @property
    def port(self) -> int:
        return int((self.directory / "port").read_text())

    @property
    def url(self) -> str:
        return f"https://127.0.0.1:{self.port}"

    @property
    def daemons(self) -> tuple[Daemon, Daemon, Daemon]:
        """The API server, the controller manager and the fake node."""
        directory = self.directory
        return (
            Daemon(directory, "apiserver"),
            Daemon(directory, "controller-manager"),
            Daemon(directory, "node"),
        )

    @property
    def external_secrets_daemons(self) -> tuple[Daemon, Daemon]:
        """ESO's controller and webhook, which only `tenantry sandbox external-secrets` starts."""
        return Daemon(self.directory, "eso-controller"), Daemon(self.directory, "eso-webhook")

    def build_context(self, user: str = "admin") -> kubeconfig.KubeconfigContext:
        """Return a kubeconfig context with the client certificate of `user`: "admin" or "system"."""
        cert, key, ca = (
            (self.directory / file_name).read_text() for file_name in (f"{user}.crt", f"{user}.key", "ca.crt")
        )
        return kubeconfig.KubeconfigContext(self.name, self.url, ca, cert, key)

    def start_api_server(self) -> None:
        api_server = self.daemons[0]
        if api_server.find_process():
            return
        is_initialized = (self.directory / "port").exists()
        if not is_initialized:
            self._create_credentials()
        write_private(self.directory / "port", str(find_free_port(self.port if is_initialized else 0)))
        write_private(
            self.directory / "system.kubeconfig", kubeconfig.render_kubeconfig([self.build_context("system")])
        )
        api_server.start(self._build_api_server_command(), self.root)

    def start_controllers(self) -> None:
        _, controller_manager, node = self.daemons
        controller_manager.start(self._build_controller_manager_command(), self.root)
        arguments = [str(self.directory / "system.kubeconfig"), self.name]
        node.start([sys.executable, "-m", "tenantry.sandbox.node", *arguments], self.root)

    def probe_path(self, path: str) -> bool:
        """Return whether a GET of `path` on the API server returns HTTP 200."""
        tls_context = ssl.create_default_context(cafile=self.directory / "ca.crt")
        tls_context.load_cert_chain(self.directory / "admin.crt", self.directory / "admin.key")
        try:
            with closing(
                HTTPSConnection("127.0.0.1", self.port, context=tls_context, timeout=5)
            ) as connection:
                connection.request("GET", path)
                return connection.getresponse().status == 200
        except (OSError, HTTPException):
            return False

    def wait_for_path(self, path: str, *daemons: Daemon) -> None:
        """Poll `path` until it returns HTTP 200.

        Raise TenantryError on timeout or if one of `daemons` exits.
        """
        deadline = time.monotonic() + START_TIMEOUT_SECONDS
        while not self.probe_path(path):
            time.sleep(0.1)
            stopped_daemons = [daemon for daemon in daemons if not daemon.find_process()]
            if stopped_daemons or time.monotonic() > deadline:
                daemon = (stopped_daemons or daemons)[0]
                reason = "stopped" if stopped_daemons else f"was not ready in {START_TIMEOUT_SECONDS} s"
                raise TenantryError(
                    f"sandbox cluster {self.name}: {daemon.name} {reason}. {daemon.log_file} ends with:\n"
                    + daemon.read_log_tail()
                )

    def _create_credentials(self) -> None:
        lifetime = 10 * pki.YEAR
        ca = pki.create_authority("tenantry-sandbox", lifetime)
        key_pairs = {
            "ca": ca,
            "server": pki.issue_certificate(ca, "kube-apiserver", lifetime, hosts=["localhost", "127.0.0.1"]),
            "admin": pki.issue_certificate(ca, "sandbox-admin", lifetime, group="system:masters"),
            "system": pki.issue_certificate(ca, "sandbox-system", lifetime, group="system:masters"),
        }
        for name, key_pair in key_pairs.items():
            write_private(self.directory / f"{name}.crt", key_pair.cert)
            write_private(self.directory / f"{name}.key", key_pair.key)
        write_private(self.directory / "tokens.key", pki.generate_key())

    def _build_api_server_command(self) -> list[str]:
        return [
            toolchain.find_binary("kube-apiserver"),
            f"--etcd-servers={ETCD_URL}",
            f"--etcd-prefix=/{self.name}",
            f"--secure-port={self.port}",
            f"--tls-cert-file={self.directory}/server.crt",
            f"--tls-private-key-file={self.directory}/server.key",
            f"--client-ca-file={self.directory}/ca.crt",
            f"--service-account-key-file={self.directory}/tokens.key",
            f"--service-account-signing-key-file={self.directory}/tokens.key",
            "--service-account-issuer=https://kubernetes.default.svc",
            "--authorization-mode=RBAC",
            "--anonymous-auth=false",
            "--allow-privileged",
            "--profiling=false",
            # These five flags keep all of the server's own traffic on loopback.
            "--bind-address=127.0.0.1",
            "--advertise-address=127.0.0.1",
            "--endpoint-reconciler-type=none",
            "--service-cluster-ip-range=127.96.0.0/16",
            "--enable-aggregator-routing",
        ]

    def _build_controller_manager_command(self) -> list[str]:
        return [
            toolchain.find_binary("kube-controller-manager"),
            f"--kubeconfig={self.directory}/system.kubeconfig",
            f"--root-ca-file={self.directory}/ca.crt",
            f"--cluster-signing-cert-file={self.directory}/ca.crt",
            f"--cluster-signing-key-file={self.directory}/ca.key",
            f"--service-account-private-key-file={self.directory}/tokens.key",
            f"--flex-volume-plugin-dir={self.directory}/volume-plugins",
            "--secure-port=0",
            "--leader-elect=false",
            # The fake node sends no heartbeats.
            "--controllers=*,-nodelifecycle",
            "--kube-api-qps=500",
            "--kube-api-burst=1000",
            "--concurrent-namespace-syncs=50",
        ]


def find_free_port(preferred: int) -> int:
    """Return the loopback port `preferred` if it is free and nonzero, else a port that the kernel assigns."""
    with socket.socket() as probe_socket:
        probe_socket.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        try:
            probe_socket.bind(("127.0.0.1", preferred))
        except OSError:
            probe_socket.bind(("127.0.0.1", 0))
        return int(probe_socket.getsockname()[1])
