"""Implements the sandbox commands. All of a sandbox's files are in one private directory."""

import os
import re
import shutil
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from tenantry import toolchain
from tenantry.errors import TenantryError
from tenantry.filesystem import create_private_directory, get_state_directory, lock_directory, write_private
from tenantry.kube.client import kubeconfig
from tenantry.sandbox.backend import Backend
from tenantry.sandbox.control_plane import ETCD_URL, ControlPlane
from tenantry.sandbox.key_server import KeyServer
from tenantry.sandbox.migration import Migration
from tenantry.sandbox.passphrase import PassphraseStore
from tenantry.sandbox.processes import Daemon, stop_daemons
from tenantry.sandbox.projects import Project, list_registered_projects

DEFAULT_CLUSTERS = ("hub", "eu", "us")
CLONE_PROJECT_NAME = "tenantry"
MARKER_FILE = "tenantry-sandbox"


class ClusterStatus(NamedTuple):
    name: str
    state: str
    url: str


class StackFileReport(NamedTuple):
    reencrypted: list[Path]
    still_public: list[Path]


class Sandbox:
    def __init__(self, root: Path) -> None:
        self.root = root.expanduser().resolve()
        self.etcd = Daemon(self.root, "etcd")
        self.backend = Backend(self.root / "state")
        self.key_server = KeyServer(self.root)
        self.passphrase_store = PassphraseStore(self.root)

    @classmethod
    def from_environment(cls) -> "Sandbox":
        return cls(Path(os.environ.get("TENANTRY_SANDBOX") or get_state_directory() / "sandbox"))

    def list_clusters(self) -> list[ControlPlane]:
        port_files = sorted(self.root.glob("clusters/*/port"))
        return [ControlPlane(self.root, port_file.parent.name) for port_file in port_files]

    def start(self, names: Sequence[str]) -> None:
        """Start the clusters `names` (if empty, the default and existing ones), and wait until ready."""
        for name in names:
            if not re.fullmatch(r"[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?", name):
                raise TenantryError(f"{name!r} is not a cluster name: use lower-case letters, digits and -.")
        with lock_directory(self.root):
            self._initialize_root()
            self._prepare_backend()
            self.key_server.start()
            names = names or [
                *DEFAULT_CLUSTERS,
                *(control_plane.name for control_plane in self.list_clusters()),
            ]
            control_planes = [ControlPlane(self.root, name) for name in dict.fromkeys(names)]
            self.etcd.start(self._build_etcd_command(), self.root)
            for control_plane in control_planes:
                control_plane.start_api_server()
            contexts = [control_plane.build_context() for control_plane in self.list_clusters()]
            current_context = (
                "hub" if any(context.name == "hub" for context in contexts) else contexts[0].name
            )
            write_private(self.root / "kubeconfig", kubeconfig.render_kubeconfig(contexts, current_context))
            self.key_server.wait_until_ready()
            for control_plane in control_planes:
                control_plane.wait_for_path("/readyz", self.etcd, control_plane.daemons[0])
                control_plane.start_controllers()
            for control_plane in control_planes:
                control_plane.wait_for_path(
                    "/api/v1/namespaces/default/serviceaccounts/default", *control_plane.daemons
                )
                control_plane.wait_for_path("/api/v1/nodes/stand-in", *control_plane.daemons)

    def stop(self, *, delete: bool = False) -> Path | None:
        """Stop all daemons. With `delete`, also delete `root` and return the passphrase backup, if any."""
        if not (self.root / MARKER_FILE).exists():
            return None
        with lock_directory(self.root):
            stop_daemons(
                daemon
                for control_plane in self.list_clusters()
                for daemon in (*control_plane.daemons, *control_plane.external_secrets_daemons)
            )
            stop_daemons([self.key_server.daemon])
            stop_daemons([self.etcd], grace_seconds=10)
            if not delete:
                return None
            backup_path = self.passphrase_store.back_up()
            shutil.rmtree(self.root)
            return backup_path

    def prepare_shell(self) -> None:
        """Make `get_environment` valid without `up`, even for a sandbox that an earlier release started."""
        if not self.list_clusters():
            raise self.build_missing_error()
        with lock_directory(self.root):
            self._prepare_backend()
            if self.etcd.find_process():
                self.key_server.start()
                self.key_server.wait_until_ready()

    def prepare_project(self, project: Project, extra_stacks: Sequence[str] = ()) -> StackFileReport:
        """Create the dev stack of `project`, and re-encrypt its stack files that use the public passphrase.

        A stack that is in neither the backend nor `extra_stacks` is only reported: its file may be in use
        with another backend, by people who do not have this sandbox's passphrase.
        """
        report = StackFileReport([], [])
        with lock_directory(self.root):
            self.backend.ensure_dev_stack(project.name)
            migration = self._create_migration()
            for stack_name, path in project.list_stack_files().items():
                if stack_name in extra_stacks or self.backend.has_stack(project.name, stack_name):
                    if migration.migrate_stack_file(stack_name, path):
                        report.reencrypted.append(path)
                elif migration.uses_public_passphrase(path):
                    report.still_public.append(path)
        return report

    def create_dev_stack(self, project_name: str) -> None:
        """Create the dev stack of `project_name`. Do nothing if there is no sandbox."""
        if (self.root / MARKER_FILE).exists():
            with lock_directory(self.root):
                self.backend.ensure_dev_stack(project_name)

    def ensure_passphrase(self) -> str:
        """Return the passphrase, creating it if needed, even before the first `up`."""
        with lock_directory(self.root):
            self._initialize_root()
            self.passphrase_store.ensure_exists()
            return self.passphrase_store.read()

    def pause_cluster(self, name: str) -> None:
        """Stop the API server, controller manager and fake node of the cluster `name`."""
        control_plane = self.get_cluster(name)
        with lock_directory(self.root):
            stop_daemons(control_plane.daemons)

    def resume_cluster(self, name: str) -> None:
        """Start the existing cluster `name`, and wait until it is ready."""
        self.start([self.get_cluster(name).name])

    def list_statuses(self) -> list[ClusterStatus]:
        return [
            ClusterStatus(control_plane.name, self._get_cluster_state(control_plane), control_plane.url)
            for control_plane in self.list_clusters()
        ]

    def get_environment(self) -> dict[str, str]:
        if not self.list_clusters():
            raise self.build_missing_error()
        # The last directory contains the `tenantry` executable.
        binary_directories = [
            str(directory)
            for directory in (
                toolchain.get_override_directory(),
                toolchain.install_toolchain(),
                Path(sys.executable).parent,
            )
            if directory
        ]
        return {
            "PATH": os.pathsep.join(dict.fromkeys([*binary_directories, *os.get_exec_path()])),
            "TENANTRY_SANDBOX": str(self.root),
            "KUBECONFIG": str(self.root / "kubeconfig"),
            "KUBECACHEDIR": str(self.root / "kube-cache"),
            "HELM_CACHE_HOME": str(self.root / "helm/cache"),
            "HELM_CONFIG_HOME": str(self.root / "helm/config"),
            "HELM_DATA_HOME": str(self.root / "helm/data"),
            "PULUMI_HOME": str(self.root / "pulumi"),
            "PULUMI_BACKEND_URL": f"file://{self.backend.directory}",
            "PULUMI_CONFIG_PASSPHRASE": self.passphrase_store.read(),
            **self.key_server.get_environment(),
            "PULUMI_SKIP_UPDATE_CHECK": "true",
            "PULUMI_DISABLE_AUTOMATIC_PLUGIN_ACQUISITION": "true",
        }

    def build_missing_error(self) -> TenantryError:
        return TenantryError(f"There is no sandbox in {self.root}. Start one with `tenantry sandbox up`.")

    def _initialize_root(self) -> None:
        """Initialize `root`. It must contain no unrelated files, as `down --delete` removes all of it."""
        if not (self.root / MARKER_FILE).exists() and any(self.root.iterdir()):
            raise TenantryError(
                f"{self.root} contains other files. Set TENANTRY_SANDBOX to a new or empty directory."
            )
        self.root.chmod(0o700)
        write_private(self.root / MARKER_FILE, "")
        create_private_directory(self.backend.directory)

    def _prepare_backend(self) -> None:
        self.passphrase_store.ensure_exists()
        self.key_server.ensure_credentials()
        self._create_migration().migrate_state(self.backend)
        for project_name in (CLONE_PROJECT_NAME, *(project.name for project in list_registered_projects())):
            self.backend.ensure_dev_stack(project_name)

    def _create_migration(self) -> Migration:
        return Migration(self.root / "migration", self.passphrase_store.read())

    def get_cluster(self, name: str) -> ControlPlane:
        """Return the control plane of the cluster `name`. Raise TenantryError if it does not exist."""
        control_planes = {control_plane.name: control_plane for control_plane in self.list_clusters()}
        if not control_planes:
            raise self.build_missing_error()
        if name not in control_planes:
            raise TenantryError(f"The sandbox has no cluster {name!r}. It has: {', '.join(control_planes)}.")
        return control_planes[name]

    def _get_cluster_state(self, control_plane: ControlPlane) -> str:
        processes = [daemon.find_process() for daemon in control_plane.daemons]
        if not any(processes):
            return "paused" if self.etcd.find_process() else "stopped"
        return "running" if all(processes) and control_plane.probe_path("/readyz") else "degraded"

    def _build_etcd_command(self) -> list[str]:
        peer_url = "unix://etcd-peer.sock:0"
        return [
            toolchain.find_binary("etcd"),
            "--data-dir=etcd",
            f"--listen-client-urls={ETCD_URL}",
            f"--advertise-client-urls={ETCD_URL}",
            f"--listen-peer-urls={peer_url}",
            f"--initial-advertise-peer-urls={peer_url}",
            f"--initial-cluster=default={peer_url}",
            "--enable-grpc-gateway=false",
            f"--quota-backend-bytes={8 << 30}",
            "--logger=zap",
        ]
