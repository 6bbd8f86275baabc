"""Locates and parses the stack file and the project file, with the Pulumi CLI's lookup rules."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import pulumi

from components.config.nodes import ConfigNode, parse_documents
from tenantry.errors import TenantryError
from tenantry.helm.values import parse_value_path
from tenantry.kube.model.json_values import KeyPath
from tenantry.project_file import find_project_file
from tenantry.pulumi_command import get_cli_process, get_option_values

NAMESPACE = "tenantry"


@dataclass(frozen=True)
class ConfigFiles:
    """Each file is a list of documents, of which Pulumi reads only the first."""

    project_name: str
    stack_documents: list[ConfigNode]
    project_documents: list[ConfigNode]

    def qualify_key(self, key: str | int) -> str:
        """Return `key` as the Pulumi program receives it, `namespace:name`."""
        namespace, separator, name = str(key).partition(":")
        return f"{namespace}:{name.removeprefix('config:')}" if separator else f"{self.project_name}:{key}"

    def list_sections(self) -> Iterator[tuple[KeyPath, ConfigNode]]:
        """Yield `(path, node)` for each value in the `tenantry` namespace. A path starts at the section."""
        stack_paths: set[KeyPath] = set()
        for key, node in get_config_node(self.stack_documents).children.items():
            namespace, _, name = self.qualify_key(key).partition(":")
            if namespace == NAMESPACE:
                stack_paths.update(path for path, _ in node.walk_nodes((name,)))
                yield (name,), node
        for key, node in get_config_node(self.project_documents).children.items():
            namespace, _, name = self.qualify_key(key).partition(":")
            default = node.children.get("default") or node.children.get("value")
            with suppress(ValueError):  # a key in the project file is a path, such as tenantry:apps.web
                if namespace == NAMESPACE and parse_value_path(name) not in stack_paths:
                    yield parse_value_path(name), default or node


def get_config_node(documents: list[ConfigNode]) -> ConfigNode:
    """Return the `config` node of the first of `documents`, or an empty node if there is none."""
    return documents[0].children.get("config", ConfigNode("")) if documents else ConfigNode("")


def get_config_file_option() -> str | None:
    values = get_option_values("--config-file")
    return values[-1] if values else None


@cache
def load_config_files() -> ConfigFiles:
    process = get_cli_process()
    # The CLI has already changed its directory to the value of --cwd.
    directory = Path(process.cwd()) if process else Path.cwd()
    return read_config_files(directory, pulumi.get_project(), pulumi.get_stack(), get_config_file_option())


def read_config_files(
    cli_directory: Path, project_name: str, stack_name: str, config_file: str | None
) -> ConfigFiles:
    """Parse the config files that the CLI reads in `cli_directory` for `project_name` and `stack_name`.

    `config_file` overrides the stack file's path. Raise TenantryError if a file is unreadable or invalid.
    """
    project_path = find_project_file(cli_directory) or cli_directory / "Pulumi.yaml"
    project_documents = _read_documents(project_path, cli_directory)
    if config_file:
        stack_path = cli_directory / config_file
    else:
        settings = project_documents[0].children if project_documents else {}
        # `config: DIRECTORY` is the older spelling of stackConfigDir.
        directory_node = settings.get("stackConfigDir") or get_config_node(project_documents)
        directory_name = str(directory_node.text or "") if directory_node.to_value() else ""
        file_name = f"Pulumi.{stack_name}{project_path.suffix}"
        stack_path = project_path.parent / directory_name.lstrip("/") / file_name
    return ConfigFiles(project_name, _read_documents(stack_path, cli_directory), project_documents)


def _read_documents(path: Path, cli_directory: Path) -> list[ConfigNode]:
    file_name = str(path.relative_to(cli_directory) if path.is_relative_to(cli_directory) else path)
    try:
        return parse_documents(path.read_bytes(), file_name) if path.is_file() else []
    except OSError as error:
        raise TenantryError(f"{file_name} cannot be read: {error.strerror}.") from None
