"""Reads a stack's existing keys, and writes the imported secrets to its file, with the Pulumi CLI."""

import json
import os
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from tenantry.errors import TenantryError
from tenantry.filesystem import read_limited
from tenantry.kube.manifests.documents import list_manifest_files, parse_values
from tenantry.kube.model.json_values import KeyPath
from tenantry.kube.model.objects import Object, get_nested
from tenantry.migration.model import build_key
from tenantry.project_file import find_project_file
from tenantry.state.reader import run_pulumi

PREFIX = "tenantry:"


@dataclass
class StackConfig:
    """The stack `name`, or the selected one. An import without secrets also works if there is none."""

    name: str | None
    root: Path  # of the project
    read_error: str = ""
    includes: list[str] = field(default_factory=list)
    documents: list[Object] = field(default_factory=list, repr=False)  # its sections, and each included file
    new_clusters: dict[str, str] = field(default_factory=dict)  # the context of each key that it lacks

    @classmethod
    def read_stack(cls, name: str | None) -> "StackConfig":
        project_file = find_project_file(Path.cwd())
        config = cls(name, project_file.parent if project_file else Path.cwd())
        try:
            failure = "the stack's config cannot be read"
            entries = json.loads(
                run_pulumi("config", "--json", "--show-secrets", stack=name, failure=failure)
            )
        except (TenantryError, OSError) as error:
            if name:
                raise
            config.read_error = str(error)
            return config
        sections = {}
        for key, entry in entries.items():
            with suppress(ValueError):  # a section can be one secret, as JSON
                sections[key.removeprefix(PREFIX)] = entry.get("objectValue") or json.loads(
                    entry.get("value", "")
                )
        config.documents, config.includes = [sections], list(map(str, sections.get("include") or ()))
        for include in filter(Path.exists, (config.root / path for path in config.includes)):
            for file in list_manifest_files(include, recursive=False):
                config.documents += (value for _, value in parse_values(read_limited(file), str(file)))
        return config

    def list_entries(self, section: str) -> Object:
        """Return the entries of `section`, by key. The stack file overrides the included files."""
        return {
            key: entry for entries in reversed(self._list_maps(section)) for key, entry in entries.items()
        }

    def list_units(self, section: str) -> list[tuple[str, Object]]:
        """Return the key and the entry of each unit in `section`. An entry with only secrets is none."""
        return [
            (key, entry)
            for entries in self._list_maps(section)
            for key, entry in entries.items()
            if get_nested(entry, "targets") or get_nested(entry, "clusters")
        ]

    def _list_maps(self, section: str) -> list[Object]:
        values = (get_nested(document, section) for document in self.documents)
        return [value for value in values if isinstance(value, dict)]

    def list_answer_scopes(self, app: str) -> list[object]:
        """Return the scope of each answer that the stack file has for `app`: a cluster, "", or None."""
        answers = get_nested(self.documents[0], "apps", app, "answers") if self.documents else None
        return [
            None
            if get_nested(answer, "clusters") is not None or get_nested(answer, "project")
            else get_nested(answer, "cluster") or ""
            for answer in answers or ()
        ]

    def find_cluster(self, context: str) -> str | None:
        """Return the key of the stack's cluster that has `context`, or None."""
        contexts = {key: get_nested(entry, "context") for key, entry in self.list_entries("clusters").items()}
        return next((key for key, value in (contexts | self.new_clusters).items() if value == context), None)

    def add_cluster(self, context: str) -> str:
        """Return the key of the cluster with `context`, which is added to `new_clusters` if there is none."""
        if not (key := self.find_cluster(context)):
            key = build_key(context)
            while key in self.new_clusters or key in self.list_entries("clusters"):
                key += "-2"
            self.new_clusters[key] = context
        return key

    def is_included(self, file: Path) -> bool:
        """Return whether the stack includes the absolute path `file`, or its directory."""
        paths = {Path(os.path.normpath(self.root / path)) for path in self.includes}
        return not paths.isdisjoint([file, file.parent])

    def write_values(self, plaintexts: Mapping[KeyPath, str], secrets: Mapping[KeyPath, str]) -> None:
        """Set `plaintexts` and then `secrets` in the stack file. A list's items must be in order."""
        failure = "the stack file cannot be written"
        if assignments := [f"--plaintext={_format_key(path)}={value}" for path, value in plaintexts.items()]:
            run_pulumi("config", "set-all", "--path", *assignments, stack=self.name, failure=failure)
        # `set-all` takes only arguments, which other users can read. `set` strips one line break from stdin.
        for path, value in secrets.items():
            arguments = ("config", "set", "--secret", "--path", _format_key(path))
            run_pulumi(*arguments, stack=self.name, failure=failure, stdin=f"{value}\n".encode())


def _format_key(path: KeyPath) -> str:
    quoted_keys = (key if isinstance(key, int) else '"' + key.replace('"', '\\"') + '"' for key in path[1:])
    return f"{PREFIX}{path[0]}" + "".join(f"[{key}]" for key in quoted_keys)
