"""Finds the files that a Kustomize build reads."""

import os
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from tenantry.errors import TenantryError
from tenantry.filesystem import read_limited
from tenantry.kube.manifests.documents import parse_values
from tenantry.kube.model.json_values import list_strings

KUSTOMIZATION_FILE_NAMES = ("kustomization.yaml", "kustomization.yml", "Kustomization")
PLUGIN_KEYS = ("generators", "transformers", "validators")  # their files can name further files
RESOURCE_KEYS = ("resources", "bases", "components")
HELM_KEYS = ("helmCharts", "helmChartInflationGenerator")


@dataclass
class BuildInputs:
    files: set[Path] = field(default_factory=set)
    resource_files: set[Path] = field(default_factory=set)  # those of `files` that declare objects
    uses_helm: bool = False
    is_complete: bool = (
        True  # nothing else can affect the build: no remote base, chart, plugin or absolute path
    )


def find_kustomization(directory: Path) -> Path | None:
    """Return the kustomization file in `directory`, or None."""
    return next(filter(os.path.isfile, (directory / name for name in KUSTOMIZATION_FILE_NAMES)), None)


def find_inputs(directory: Path) -> BuildInputs:
    """Return the local files that a build of `directory` can read.

    Any string of a kustomization that names a file counts, so the result does not depend on its schema.
    """
    _add_directory(inputs := BuildInputs(), directory, ())
    return inputs


def _add_directory(inputs: BuildInputs, directory: Path, ancestors: tuple[Path, ...]) -> None:
    if not (file := find_kustomization(directory)) or directory.resolve() in ancestors:
        inputs.is_complete = False
        return
    inputs.files.add(file)
    maps = _read_maps(file)
    inputs.is_complete &= len(maps) == 1
    _add_named_files(inputs, directory, maps)
    # Kustomize matches keys without regard to case.
    settings = {key.lower(): value for item in maps for key, value in item.items()}
    for key in (*RESOURCE_KEYS, *PLUGIN_KEYS):
        for path in (directory / name for name in list_strings(settings.get(key))):
            inputs.is_complete &= key in RESOURCE_KEYS
            if not os.path.isfile(path):  # noqa: PTH113 (Path.is_file raises for a long inline plugin)
                _add_directory(inputs, path, (*ancestors, directory.resolve()))
            elif key in PLUGIN_KEYS:
                _add_named_files(inputs, directory, _read_maps(path))
            else:
                inputs.resource_files.add(path)
    if any(settings.get(key.lower()) for key in HELM_KEYS):
        inputs.uses_helm, inputs.is_complete = True, False
        for name in ("charts", *list_strings(settings.get("helmglobals"))):
            inputs.files.update(filter(Path.is_file, (directory / name).rglob("*")))


def _read_maps(file: Path) -> list[dict[str, Any]]:
    with suppress(OSError, TenantryError):  # the build reports the error
        return [value for _, value in parse_values(read_limited(file), str(file)) if isinstance(value, dict)]
    return []


def _add_named_files(inputs: BuildInputs, directory: Path, settings: Any) -> None:
    for name in (name for text in list_strings(settings) for name in {text, text.partition("=")[2]}):
        inputs.is_complete &= not name.startswith(
            ("http://", "https://")
        )  # Kustomize can load any file by URL
        if os.path.isfile(directory / name):  # noqa: PTH113
            if name.startswith("/"):  # possibly a value, such as a mount path, so it is not read
                inputs.is_complete = False
            else:
                inputs.files.add(directory / name)
