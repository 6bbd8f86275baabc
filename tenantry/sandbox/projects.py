"""The Pulumi projects that a sandbox serves: the current one, and those that `tenantry init` created."""

import os
import re
from dataclasses import dataclass
from pathlib import Path

import yaml

from tenantry.filesystem import get_state_directory, write_private
from tenantry.project_file import find_project_file

PROJECT_NAME = re.compile(r"(?!\.+$)[A-Za-z0-9_.-]{1,100}")


@dataclass(frozen=True)
class Project:
    name: str
    stack_directory: Path
    file_suffix: str  # the extension of the project file and of the stack files

    def list_stack_files(self) -> dict[str, Path]:
        """Return the path of each stack file, by stack name."""
        paths = sorted(self.stack_directory.glob(f"Pulumi.*{self.file_suffix}"))
        return {path.stem.removeprefix("Pulumi."): path for path in paths if path.is_file()}


def read_project(path: Path) -> Project | None:
    """Return None if the project file at `path` is invalid. Pulumi reports the error."""
    try:
        project_config = yaml.load(path.read_bytes(), yaml.BaseLoader)
        project = Project(
            project_config["name"], path.parent / project_config.get("stackConfigDir", ""), path.suffix
        )
        return project if PROJECT_NAME.fullmatch(project.name) else None
    except (OSError, yaml.YAMLError, KeyError, TypeError):
        return None


def find_project(directory: Path) -> Project | None:
    """Return the project at or above `directory`, or None if there is no valid one."""
    path = find_project_file(directory)
    return read_project(path) if path else None


def register_project(name: str, directory: Path) -> None:
    """Record that the project `name` is in `directory`.

    A sandbox that is started later, from any directory, then creates the project's dev stack.
    """
    write_private(get_state_directory() / "projects" / name, bytes(directory.resolve()))


def list_registered_projects() -> list[Project]:
    projects = []
    for entry in sorted((get_state_directory() / "projects").glob("[!.]*")):
        directory = Path(os.fsdecode(entry.read_bytes()))
        path = find_project_file(directory)
        if path and path.parent == directory and (project := read_project(path)):
            projects.append(project)
    return projects
