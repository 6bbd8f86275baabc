"""Diagnoses kubeconfig errors. Messages name keys, and never quote a value of a user or cluster entry."""

import os
import re
import ssl
from base64 import b64decode
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import yaml

from tenantry.network_errors import describe_network_error

FILE_KEYS = {"certificate-authority", "client-certificate", "client-key", "tokenFile"}
OIDC_KEYS = ("id-token", "idp-issuer-url", "client-id", "refresh-token", "client-secret")


class KubeconfigError(Exception):
    """A `cause`, and optionally a `next_step`, that are safe to print."""

    def __init__(self, cause: str, next_step: str = "") -> None:
        super().__init__(cause)
        self.next_step = next_step


@dataclass(frozen=True)
class KubeconfigEntry:
    """An item of `contexts`, `clusters` or `users`. Its file paths are relative to `directory`."""

    kind: str
    name: str
    fields: dict[str, Any] = field(repr=False)
    directory: Path | None


def select_entries(
    config: Any, context_name: str
) -> tuple[KubeconfigEntry, KubeconfigEntry, KubeconfigEntry | None]:
    """Return the entry `context_name`, its cluster and its user, if any, from the library's merged `config`.

    Raise `KubeconfigError` if the context or its cluster is missing or malformed.
    """
    if config is None:
        raise KubeconfigError("there is no such file")
    if not (context := _find_entry(config, "context", context_name)):
        names = [str(_unwrap_node(item)["name"]) for item in _list_items(config, "context")]
        raise KubeconfigError(f"its contexts are {', '.join(names) or 'none'}")
    if not (cluster := _find_entry(config, "cluster", context.fields.get("cluster"))):
        raise KubeconfigError("the context names no cluster that is in `clusters`")
    if not isinstance(cluster.fields.get("server"), str):
        raise KubeconfigError(f"cluster {cluster.name!r} has no `server`")
    user_name = context.fields.get("user")
    return context, cluster, _find_entry(config, "user", user_name) if user_name else None


def describe_parse_error(error: Exception) -> str:
    """Return the cause of `error`, an exception from reading and merging the kubeconfig files."""
    if isinstance(error, yaml.MarkedYAMLError) and error.problem_mark:
        return f"it is not a valid kubeconfig: line {error.problem_mark.line + 1} is not valid YAML"
    if isinstance(error, OSError) and error.errno:
        return f"it cannot be read: {os.strerror(error.errno)}"
    return "it is not a valid kubeconfig: it needs lists of named `contexts`, `clusters` and `users`"


def diagnose_load_error(
    error: Exception, cluster: KubeconfigEntry, user: KubeconfigEntry | None
) -> KubeconfigError:
    """Return a printable error for the loader's `error`, by inspecting the `cluster` and `user` entries."""
    for entry in filter(None, (cluster, user)):
        if file_error := _find_file_error(entry):
            return KubeconfigError(f"{entry.kind} {entry.name!r} has a {file_error}")
    if not user or not isinstance(provider := user.fields.get("auth-provider"), dict):
        return KubeconfigError(f"its cluster or user entry is not valid ({type(error).__name__})")
    cause = type(error).__name__
    if isinstance(error, OSError) and error.errno:
        cause = describe_network_error(error)
    if provider.get("name") == "oidc" and isinstance(config := provider.get("config"), dict):
        missing = [key for key in OIDC_KEYS if config.get(key) is None]
        cause = f"its config has no `{missing[0]}`" if missing else cause
    return KubeconfigError(
        f"the auth-provider of user {user.name!r} cannot load or refresh its token: {cause}",
        "Log in to the identity provider again, or use an exec plugin",
    )


def diagnose_plugin_error(
    error: BaseException | None, user: KubeconfigEntry, context_name: str
) -> KubeconfigError:
    """Return a printable error for the exec plugin of `user` in `context_name`, given the logged `error`.

    It omits the plugin's output, arguments and environment, which can contain a token.
    """
    plugin = user.fields["exec"]
    if not isinstance(plugin, dict) or not {"command", "apiVersion"} <= plugin.keys():
        return KubeconfigError(f"`exec` of user {user.name!r} needs `command` and `apiVersion`")
    if isinstance(error, OSError) and error.errno:
        return KubeconfigError(
            f"its credential plugin cannot be started: {os.strerror(error.errno)}",
            f"Install the binary that `exec.command` of user {user.name!r} names",
        )
    exit_code = re.match(r"exec: process returned (-?\d+)", str(error))
    outcome = f"failed with exit code {exit_code[1]}" if exit_code else "returned no valid ExecCredential"
    return KubeconfigError(
        f"its credential plugin {outcome}",
        f"Log in again. To see the plugin's output, run `kubectl --context {context_name} get --raw /api`",
    )


def build_tls_error(subject: str, error: OSError) -> KubeconfigError:
    """Return a printable error for OpenSSL's `error`. `subject` names the keys whose content it rejected."""
    if isinstance(error, ssl.SSLError) and getattr(error, "reason", "") == "KEY_VALUES_MISMATCH":
        return KubeconfigError("its client key does not match its client certificate")
    return KubeconfigError(f"its {subject} is not valid, unencrypted PEM")


def _find_file_error(entry: KubeconfigEntry) -> str:
    """Describe the first invalid file or data key of `entry`.

    Its value is omitted, as a key or token may have been pasted there.
    """
    for key in sorted(FILE_KEYS):
        data_key = "token" if key == "tokenFile" else f"{key}-data"
        try:
            if data_key not in entry.fields and key in entry.fields:
                ((entry.directory or Path()) / entry.fields[key]).read_bytes()
            elif data_key in entry.fields and data_key != "token":
                b64decode(entry.fields[data_key])
        except OSError as error:
            return f"`{key}` that cannot be read: {os.strerror(error.errno or 0)}"
        except (ValueError, TypeError):
            is_data = data_key in entry.fields
            return f"`{data_key}` that is not base64" if is_data else f"`{key}` that is not a path"
    return ""


def _find_entry(config: Any, kind: str, name: object) -> KubeconfigEntry | None:
    items = [item for item in _list_items(config, kind) if _unwrap_node(item)["name"] == name]
    if not items:
        return None
    if len(items) > 1:
        raise KubeconfigError(f"`{kind}s` has {len(items)} entries named {name!r}")
    if not isinstance(fields := _unwrap_node(items[0]).get(kind), dict):
        raise KubeconfigError(f"{kind} {name!r} has no `{kind}` map")
    path = getattr(items[0], "path", None)
    return KubeconfigEntry(kind, str(name), fields, Path(path).parent.absolute() if path else None)


def _list_items(config: Any, kind: str) -> list[Any]:
    document = _unwrap_node(config)
    items = (document.get(f"{kind}s") or []) if isinstance(document, dict) else None
    if not isinstance(items, list):
        raise KubeconfigError(f"it is not a valid kubeconfig: it has no list of `{kind}s`")
    if not all(
        isinstance(item, dict) and isinstance(item.get("name"), str | int)
        for item in map(_unwrap_node, items)
    ):
        raise KubeconfigError(f"an entry of `{kind}s` has no `name`")
    return items


def _unwrap_node(node: Any) -> Any:
    """Return the value of `node`. The library wraps a file's entries in ConfigNode, but not inline ones."""
    return getattr(node, "value", node)
