"""Merges the values of a helmfile's release.

helmfile reads `yes` as a string, unlike Helm, so it is used only for the files that need rendering.
"""

import re
from dataclasses import dataclass
from functools import reduce
from pathlib import Path
from typing import Any

from tenantry.errors import TenantryError
from tenantry.filesystem import read_limited
from tenantry.helm.values import format_value_path, merge_values, set_at_path
from tenantry.kube.manifests.yaml_parser import KEYWORD_VALUES
from tenantry.kube.model.json_values import list_strings, walk_values
from tenantry.migration.helmfile_build import HelmfileBuilder, HelmfileState
from tenantry.migration.model import ImportedRelease, ImportResult
from tenantry.migration.rules import parse_parameter, set_value
from tenantry.migration.source_files import SourceFiles
from tenantry.migration.spec_reader import SpecReader

STORE_REFERENCE_PATTERN = re.compile(r"ref\+\w+://")
SECRET_FUNCTION_PATTERN = re.compile(r"\{\{[^}]*\b(fetchSecretValue|expandSecretRefs|exec|envExec)\b")


@dataclass(frozen=True)
class HelmfileRelease:
    unit: ImportedRelease
    spec: SpecReader
    state: HelmfileState
    builder: HelmfileBuilder
    result: ImportResult

    def translate_values(self) -> None:
        """Set the values of `unit`."""
        unit, spec = self.unit, self.spec
        index = 0  # helmfile embeds nothing for a missing file
        for entry in spec.get_list("values"):
            with unit.block_on_error():
                trees = self._read_entry(index, entry)
                unit.values, index = reduce(merge_values, trees, unit.values), index + bool(trees)
        for name in spec.get_strings("secrets"):
            with unit.block_on_error():
                trees = list(map(SourceFiles(self.result).read_tree, self._find_files(name)))
                unit.values = reduce(merge_values, trees, unit.values)
                self.result.secrets.update(list_strings(trees))
        for key, is_typed in (("set", True), ("setString", False)):
            for entry in spec.get_children(key):
                items = [parse_parameter(text, is_typed=is_typed) for text in entry.get_strings("values")]
                value = items or parse_parameter(entry.get("value", ""), is_typed=is_typed)
                if file_name := entry.get("file", ""):
                    value = read_limited(self.state.directory / file_name).decode(errors="replace")
                set_value(unit, entry.get("name", ""), value)
        unit.blockers += (
            f"{format_value_path(path)} refers to a secret store. Make it a Pulumi secret"
            for path, value in walk_values(unit.values)
            if isinstance(value, str) and STORE_REFERENCE_PATTERN.search(value)
        )
        spec.reject_keys("env")

    def _read_entry(self, index: int, entry: Any) -> list[Any]:
        """Return the trees of `entry`, an item of `values`. `index` is among those that helmfile embeds."""
        if not isinstance(entry, str):
            return [entry]
        if "://" in entry or "::" in entry:
            return [self._render_entry(index)]
        return [self._read_file(index, path) for path in self._find_files(entry)]

    def _read_file(self, index: int, path: Path) -> Any:
        text = read_limited(path).decode(errors="replace")
        has_references = STORE_REFERENCE_PATTERN.search(text)
        if not has_references and path.suffix != ".gotmpl":
            return SourceFiles(self.result).read_tree(path)
        tree = _restore_booleans(self._render_entry(index), text)
        if has_references or SECRET_FUNCTION_PATTERN.search(text):
            self.result.secrets.update(value for value in list_strings(tree) if value not in text)
        return tree

    def _render_entry(self, index: int) -> Any:
        return self.builder.embed_values(self.state, self.spec.content)[index] or {}

    def _find_files(self, pattern: str) -> list[Path]:
        """Return the values files that match `pattern`. Raise TenantryError if a required one is missing."""
        paths = self.state.list_files(self.spec.get("valuesPathPrefix", "") + pattern)
        handler = self.spec.get("missingFileHandler", self.state.content.get("missingFileHandler") or "Error")
        if not paths and handler == "Error":
            raise TenantryError(f"its values file {pattern} does not exist")
        return paths


def _restore_booleans(tree: Any, template: str) -> Any:
    """Return `tree`, in which a string such as `yes` is a boolean if its line in `template` has no quotes."""
    for path, value in list(walk_values(tree)):
        if isinstance(value, str) and isinstance(boolean := KEYWORD_VALUES.get(value), bool):
            prefix = f"{re.escape(path[-1])}:" if isinstance(path[-1], str) else "-"
            if re.search(
                rf"(?m)(^|[\s{{,]){prefix} +({value}\b|\{{\{{(?![^}}]*(quote|to(Yaml|Json))))", template
            ):
                tree = set_at_path(tree, path, boolean)
    return tree
