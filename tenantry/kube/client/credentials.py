"""Loads the credentials of a kubeconfig context, using the `kubernetes` library's loader."""

import io
import json
import os
import ssl
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import lru_cache
from importlib import import_module
from pathlib import Path
from typing import Any
from urllib.parse import SplitResult, urlsplit
from urllib.request import getproxies, proxy_bypass

import msgspec

from tenantry.addresses import is_loopback
from tenantry.errors import ClusterUnreachableError
from tenantry.kube.client.kubeconfig_checks import (
    FILE_KEYS,
    KubeconfigEntry,
    KubeconfigError,
    build_tls_error,
    describe_parse_error,
    diagnose_load_error,
    diagnose_plugin_error,
    select_entries,
)
from tenantry.kube.client.library_logs import suppress_library_logs
from tenantry.urls import encode_userinfo, parse_url, strip_credentials

# The library has a global table of temporary files, and reports exec plugin errors only to the root logger.
_LOADER_LOCK = threading.Lock()
DEFAULT_KUBECONFIG = "~/.kube/config"


class Connection(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """A kubeconfig context. `kubeconfig` is a path, inline content, or empty for kubectl's default."""

    cluster: str = msgspec.field(name="cluster")
    context: str = msgspec.field(name="context")
    kubeconfig: str = msgspec.field(name="kubeconfig", default="")

    __repr__ = object.__repr__  # the fields contain secrets

    @property
    def is_inline(self) -> bool:
        """Whether `kubeconfig` is inline content, as is any value that does not look like a path."""
        stripped = self.kubeconfig.strip()
        return "\n" in stripped or stripped.startswith("{") or ": " in stripped or len(stripped) > 300

    @property
    def paths(self) -> str:
        """The files to merge, in the syntax of KUBECONFIG."""
        return self.kubeconfig or os.environ.get("KUBECONFIG") or DEFAULT_KUBECONFIG

    @property
    def source(self) -> str:
        """The kubeconfig's name in messages.

        A path that does not exist is omitted, as it may be a credential.
        """
        if self.is_inline:
            return "the kubeconfig in the stack"
        if files := _list_files(self.paths):
            return os.pathsep.join(files)
        if self.kubeconfig:
            return f"the file that clusters.{self.cluster}.kubeconfig names"
        return DEFAULT_KUBECONFIG if self.paths == DEFAULT_KUBECONFIG else "the file that KUBECONFIG names"


@dataclass(frozen=True)
class Credentials:
    server: str  # without userinfo or query
    server_name: str | None
    ca: str
    proxy: str | None = field(repr=False)
    tls: ssl.SSLContext
    headers: list[tuple[str, str]] = field(repr=False)

    @property
    def url(self) -> str:
        """The server URL, which is safe to print."""
        return self.server


class CredentialCache:
    """A thread-safe cache that keeps credentials until the API server rejects them."""

    def __init__(self) -> None:
        self._credentials: dict[Connection, Credentials] = {}
        self._lock = threading.Lock()

    def get(self, connection: Connection, rejected: Credentials | None = None) -> Credentials:
        """Return the credentials of `connection`, loading them if none are cached or they are `rejected`."""
        with self._lock:
            if self._credentials.get(connection, rejected) is rejected:
                self._credentials[connection] = load_credentials(connection)
            return self._credentials[connection]


def preload_client_libraries() -> None:
    """Import the client libraries. Call it while idle: it takes as long as planning a small stack."""
    import_module("aiohttp")
    import_module("kubernetes.config")


def load_credentials(connection: Connection) -> Credentials:
    """Return the credentials of `connection`, or raise `ClusterUnreachableError`.

    This blocks, as it may run an exec plugin. Key files that the library writes are deleted before it
    returns.
    """
    with _LOADER_LOCK, tempfile.TemporaryDirectory() as temp_directory, _translate_errors(connection):
        return _build_credentials(connection, temp_directory)


def export_kubeconfig(connection: Connection, server: str = "") -> str | None:
    """Return the kubeconfig of `connection` for a subprocess: a path, content, or None for the default.

    With `server`, return inline content that has only this context, with its server URL replaced.
    """
    with _translate_errors(connection):
        if not server:
            return (
                connection.kubeconfig if connection.is_inline else _expand_user(connection.kubeconfig) or None
            )
        config: dict[str, Any] = {"apiVersion": "v1", "kind": "Config"}
        for entry in filter(None, select_entries(_load_merged_config(connection).config, connection.context)):
            fields = entry.fields | ({"server": server} if entry.kind == "cluster" else {})
            if entry.directory:
                fields |= {key: str(entry.directory / fields[key]) for key in fields.keys() & FILE_KEYS}
            config[f"{entry.kind}s"] = [{"name": entry.name, entry.kind: fields}]
        return json.dumps(config, default=str)


@contextmanager
def _translate_errors(connection: Connection) -> Iterator[None]:
    """Convert any exception to `ClusterUnreachableError`.

    A library's message is omitted, as it can quote a whole user entry.
    """
    try:
        yield
    except Exception as error:
        if not isinstance(error, KubeconfigError):
            error = KubeconfigError(f"it is not a valid kubeconfig ({type(error).__name__})")
        next_step = error.next_step or f"Check clusters.{connection.cluster} in the stack file"
        raise ClusterUnreachableError(
            f"cannot use context {connection.context!r} of {connection.source}: {error}. {next_step}.",
            cluster=connection.cluster,
        ) from None


def _expand_user(path: str) -> str:
    return path and str(Path(path).expanduser())


def _list_files(paths: str) -> list[str]:
    """Return those of `paths` that exist. Unlike pathlib, os.path raises nothing for a malformed one."""
    return [path for path in paths.split(os.pathsep) if os.path.exists(os.path.expanduser(path))]  # noqa: PTH110, PTH111


def _load_merged_config(connection: Connection) -> Any:
    try:
        if connection.is_inline:
            return _parse_kubeconfig(connection.kubeconfig, True)
        files = (Path(name).expanduser() for name in _list_files(connection.paths))
        return _parse_kubeconfig(
            connection.paths, False, *(file.read_bytes() for file in files if file.is_file())
        )
    except Exception as error:
        raise KubeconfigError(describe_parse_error(error)) from None


@lru_cache(maxsize=8)
def _parse_kubeconfig(source: str, is_inline: bool, *_contents: bytes) -> Any:
    """Parse `source`.

    The result is cached, as parsing is slow and one file may have every cluster's context.
    """
    # Import the same package as `preload_client_libraries`: threads that take the import locks in
    # different orders deadlock.
    from kubernetes.config import kube_config

    return kube_config.KubeConfigMerger(io.StringIO(source) if is_inline else source)


def _build_credentials(connection: Connection, temp_directory: str) -> Credentials:
    merger = _load_merged_config(connection)
    _, cluster, user = select_entries(merger.config, connection.context)
    server_url = _parse_http_url(cluster.fields["server"], f"`server` of cluster {cluster.name!r}")
    server = strip_credentials(cluster.fields["server"]).rstrip("/")
    configuration = _run_loader(connection, merger, cluster, user, temp_directory)

    tls = _create_tls_context(configuration)
    ca = Path(configuration.ssl_ca_cert).read_text() if configuration.ssl_ca_cert else ""
    token = configuration.api_key.get("BearerToken") or encode_userinfo(server_url)
    headers = [("Authorization", token.strip())] if token else []
    headers += _build_impersonation_headers(user.fields if user else {})
    for name, value in headers:
        if not (isinstance(value, str) and value.isprintable()):
            raise KubeconfigError(
                f"the value for its {name} header is not a single line of printable characters"
            )
    return Credentials(
        server, configuration.tls_server_name, ca, _select_proxy(cluster, server), tls, headers
    )


def _run_loader(
    connection: Connection,
    merger: Any,
    cluster: KubeconfigEntry,
    user: KubeconfigEntry | None,
    temp_directory: str,
) -> Any:
    """Return the library's Configuration for the context."""
    from kubernetes.client import Configuration
    from kubernetes.config.kube_config import KubeConfigLoader

    with suppress_library_logs() as logged_errors:
        configuration = Configuration()
        try:
            loader = KubeConfigLoader(
                merger.config,
                connection.context,
                config_base_path=None,
                temp_file_path=temp_directory,
                # Like kubectl, persist a refreshed OIDC token: the old one may be single-use.
                config_persister=None if connection.is_inline else merger.save_changes,
            )
            loader.load_and_set(configuration)
        except Exception as error:
            raise diagnose_load_error(error, cluster, user) from None
    has_credentials = configuration.api_key.get("BearerToken") or configuration.cert_file
    if user and "exec" in user.fields and (logged_errors or not has_credentials):
        raise diagnose_plugin_error(next(iter(logged_errors), None), user, connection.context)
    return configuration


def _create_tls_context(configuration: Any) -> ssl.SSLContext:
    try:
        tls = ssl.create_default_context(cafile=configuration.ssl_ca_cert)
    except OSError as error:
        raise build_tls_error("certificate authority", error) from None
    tls.verify_flags &= ~ssl.VERIFY_X509_STRICT  # many cluster CAs lack extensions that Go does not require
    tls.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
    if not configuration.verify_ssl:
        tls.check_hostname, tls.verify_mode = False, ssl.CERT_NONE
    if configuration.cert_file:
        try:
            tls.load_cert_chain(configuration.cert_file, configuration.key_file, password="")
        except OSError as error:
            raise build_tls_error("client certificate or client key", error) from None
    return tls


def _parse_http_url(url: str, source_name: str, next_step: str = "") -> SplitResult:
    parts = parse_url(url)
    if not parts or parts.scheme not in ("http", "https"):
        raise KubeconfigError(
            f"{source_name} is not a valid http or https URL (a password in it must be percent-encoded)",
            next_step,
        )
    return parts


def _select_proxy(cluster: KubeconfigEntry, server: str) -> str | None:
    if proxy := cluster.fields.get("proxy-url"):
        _parse_http_url(proxy, f"`proxy-url` of cluster {cluster.name!r}")
    elif proxy := _get_environment_proxy(server):
        proxy = proxy if "://" in proxy else f"http://{proxy}"  # Go's default scheme
        variable = f"{urlsplit(server).scheme.upper()}_PROXY"
        _parse_http_url(proxy, variable, f"Correct {variable}, or add the server to NO_PROXY")
    return proxy or None


def _build_impersonation_headers(user: dict[str, Any]) -> list[tuple[str, str]]:
    """Return the impersonation headers. The library ignores `as`, which would escalate privileges."""
    headers = [("Impersonate-User", user.get("as")), ("Impersonate-Uid", user.get("as-uid"))]
    headers += [("Impersonate-Group", group) for group in user.get("as-groups") or []]
    return [(name, value) for name, value in headers if value]


def _get_environment_proxy(server: str) -> str | None:
    url = urlsplit(server)
    if is_loopback(url.hostname or "") or proxy_bypass(url.netloc):
        return None
    return getproxies().get(url.scheme)
