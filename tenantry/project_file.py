"""Finds a Pulumi project file as the Pulumi CLI does."""

import os
from pathlib import Path

PROJECT_FILE_NAMES = ("Pulumi.json", "Pulumi.yaml", "Pulumi.yml")  # in Pulumi's order of precedence


def find_project_file(directory: Path) -> Path | None:
    """Return the project file in the absolute path `directory` or in its nearest ancestor, or None."""
    for ancestor in (directory, *directory.parents):
        for name in PROJECT_FILE_NAMES:
            # Path.is_file raises PermissionError in a directory that cannot be searched.
            if os.path.isfile(ancestor / name):  # noqa: PTH113
                return ancestor / name
    return None
