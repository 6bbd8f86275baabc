"""Determines which values of a section are secret. Pulumi reports only which sections contain a secret."""

import re
import subprocess
from collections.abc import Callable, Collection, Mapping
from functools import cache
from typing import Any

from components.config.files import NAMESPACE, get_config_file_option
from components.config.nodes import ConfigNode
from components.config.provenance import decode_value
from components.pulumi_internals import get_qualified_stack_name
from tenantry.errors import TenantryError
from tenantry.kube.model.json_values import KeyPath, walk_values
from tenantry.pulumi_command import get_cli_process

SECRET_PLACEHOLDER = "[secret]"
CLI_TIMEOUT_SECONDS = 120


def find_secret_paths(
    sections: Mapping[str, Any],
    secret_section_names: Collection[str],
    nodes: Mapping[KeyPath, ConfigNode],
    list_config: Callable[[], str],
) -> set[KeyPath]:
    """Return the path of each secret string in `sections`, and `(name,)` for a section that is one secret.

    `list_config` returns the output of `pulumi config`. It is called only for a section in
    `secret_section_names` that has a string which `nodes` does not account for.
    """
    paths: set[KeyPath] = set()
    for name, section in sections.items():
        if (name,) in nodes and nodes[(name,)].is_secret:
            paths.add((name,))
            continue
        string_paths = [path for path, value in walk_values(section, (name,)) if isinstance(value, str)]
        encrypted_paths = {path for path in string_paths if path in nodes and nodes[path].is_secret}
        paths |= encrypted_paths
        if name in secret_section_names and not (
            encrypted_paths and all(path in nodes for path in string_paths)
        ):
            paths |= _find_redacted_paths(name, string_paths, list_config())
    return paths


def _find_redacted_paths(name: str, string_paths: list[KeyPath], config_table: str) -> set[KeyPath]:
    # The table omits the namespace if it is the project's name, so the qualified key takes precedence.
    patterns = (rf"(?m)^{re.escape(key)} +(.*)$" for key in (f"{NAMESPACE}:{name}", name))
    match = next(filter(None, (re.search(pattern, config_table) for pattern in patterns)), None)
    values = dict(walk_values(decode_value(match[1].strip()), (name,))) if match else {}
    paths = {path for path, value in values.items() if value == SECRET_PLACEHOLDER}
    if paths == {(name,)} or (paths and all(path in values for path in string_paths)):
        return paths
    raise TenantryError(
        f"cannot determine which values of {NAMESPACE}:{name} are secret: `pulumi config` does not list "
        "the values that this run received. If the ESC environment has just changed, run again."
    )


@cache
def list_redacted_config() -> str:
    """Return the table that `pulumi config` prints, using the CLI binary that runs this Pulumi program.

    The table has `[secret]` in place of each secret string. `--json` would omit the whole section.
    """
    error_prefix = "cannot determine which config values are secret, as some are not in the stack file"
    if not (process := get_cli_process()):
        raise TenantryError(f"{error_prefix}. Run the program with the `pulumi` CLI.")
    arguments = ["config", "--open", "--stack", get_qualified_stack_name()]
    if config_file := get_config_file_option():
        arguments += ["--config-file", config_file]
    output_options = ["--show-secrets=false", "--json=false", "--non-interactive", "--color=never"]
    try:
        result = subprocess.run(
            [process.exe(), *arguments, *output_options],
            cwd=process.cwd(),
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=CLI_TIMEOUT_SECONDS,
            check=True,
        )
    except (OSError, subprocess.SubprocessError):
        # The CLI's error output can quote the environment, so it is omitted.
        raise TenantryError(
            f"{error_prefix}, and `pulumi {' '.join(arguments)} --non-interactive` failed. "
            "Run that command to see the error."
        ) from None
    return result.stdout.decode(errors="replace")
