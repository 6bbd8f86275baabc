"""Builds an import's output: the include file, the files beside it, and the secrets for the stack file."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from hashlib import sha256
from os.path import relpath
from pathlib import Path
from typing import Any

import msgspec

from tenantry.helm.values import format_value_path
from tenantry.kube.manifests.yaml_writer import format_yaml
from tenantry.kube.model.json_values import KeyPath, walk_values
from tenantry.kube.model.objects import Object
from tenantry.migration.factoring import extract_paths, factor_values
from tenantry.migration.grouping import UnitGroup
from tenantry.migration.model import ImportedRelease, ImportedSet, ImportResult, build_key
from tenantry.migration.overlay import KUSTOMIZATION_FILE
from tenantry.migration.secret_values import find_secret_paths
from tenantry.migration.stack_config import StackConfig


@dataclass
class IncludeFile:
    path: Path  # absolute
    stack: StackConfig
    result: ImportResult
    sections: dict[str, Object] = field(default_factory=dict)
    files: dict[Path, bytes] = field(default_factory=dict)
    # For the stack file, by key path. The plaintexts are the scopes of the answers that have secrets.
    plaintexts: dict[KeyPath, str] = field(default_factory=dict)
    secrets: dict[KeyPath, str] = field(default_factory=dict, repr=False)

    @property
    def directory(self) -> Path:
        """For the other files. If the stack includes its parent, it does not read this subdirectory."""
        return self.path.with_suffix("")

    def add_group(self, group: UnitGroup) -> None:
        """Add the entry of `group`, with its files and secrets. This can add blockers to its first unit."""
        unit, settings = group.units[0], dict(group.units[0].settings)
        if find_secret_paths({"patches": settings.get("patches")}, self.result.secrets):
            del settings["patches"]
            unit.blockers.append(
                "its patches have a secret, so they are omitted. Write them in the stack file"
            )
        releases = [item for item in group.units if isinstance(item, ImportedRelease)]
        entry = (
            self._build_set(group, unit)
            if isinstance(unit, ImportedSet)
            else self._build_app(group, releases)
        )
        entry |= settings | {"dependsOn": sorted(item.address for item in group.dependencies), "adopt": True}
        entry |= {"suspend": True} if unit.blockers else {}
        self.sections.setdefault(group.section, {})[group.key] = {
            key: value for key, value in entry.items() if value not in ([], {}, "")
        }

    def _add_file(self, name: str, content: bytes) -> str:
        self.files[self.directory / name] = content
        return relpath(self.directory / name, self.stack.root)

    def _build_set(self, group: UnitGroup, unit: ImportedSet) -> Object:
        path = unit.path
        if unit.overlay:
            path = self.directory / "kustomize" / group.key
            self.files[path / KUSTOMIZATION_FILE] = unit.overlay.format_file(path).encode()
        secrets: dict[KeyPath, Any] = {}
        variables = extract_paths(
            unit.variables, find_secret_paths(unit.variables, self.result.secrets), secrets
        )
        self.secrets |= {
            (group.section, group.key, "envsubst", *key): value for key, value in secrets.items()
        }
        return {
            "clusters": group.clusters,
            "path": relpath(path, self.stack.root) if path else "",
            "files": [relpath(file, self.stack.root) for file in unit.files],
            "envsubst": variables,
        }

    def _build_app(self, group: UnitGroup, units: Sequence[ImportedRelease]) -> Object:
        unit, chart = units[0], msgspec.to_builtins(units[0].chart)
        if unit.archive:
            name = f"{build_key(unit.chart.name)}-{sha256(unit.archive).hexdigest()[:8]}.tgz"
            chart = {"path": self._add_file(f"charts/{name}", unit.archive)}
        elif unit.chart.path:
            chart = {"path": relpath(unit.chart.path, self.stack.root)}
        secret_paths = {
            path
            for item in units
            for path in (*item.secret_paths, *find_secret_paths(item.values, self.result.secrets))
        }
        integer_paths = {path for item in units for path in item.integer_paths}
        common, remainders = factor_values([item.values for item in units])
        answers, scopes = [], self.stack.list_answer_scopes(group.key)
        for cluster, tree in zip(["", *group.clusters], [common, *remainders], strict=True):
            secrets: dict[KeyPath, Any] = {}
            if tree := extract_paths(tree, secret_paths, secrets):
                answers.append(self._build_answer(group, cluster, tree, integer_paths))
            if flat_secrets := self._flatten_secrets(unit, secrets):
                scopes += [] if cluster in scopes else [cluster]
                prefix = ("apps", group.key, "answers", scopes.index(cluster))
                self.plaintexts |= {(*prefix, "cluster"): cluster} if cluster else {}
                self.secrets |= {(*prefix, "values", key): value for key, value in flat_secrets.items()}
        target = {"clusters": group.clusters, "release": unit.release, "namespace": unit.namespace}
        return {"chart": chart, "targets": [target], "answers": answers}

    def _build_answer(
        self, group: UnitGroup, cluster: str, tree: Object, integer_paths: set[KeyPath]
    ) -> Object:
        """Return the answer of `group` with the values `tree`. It is global if `cluster` is empty."""
        name = ".".join(filter(None, [group.key, cluster, "yaml"]))
        answer: Object = {"cluster": cluster} if cluster else {}
        answer["valuesFiles"] = [self._add_file(f"values/{name}", format_yaml(tree).encode())]
        for path, value in walk_values(tree):
            if path in integer_paths and type(value) is int:
                answer.setdefault("values", {})[format_value_path(path)] = value
            if type(value) in (int, float) and str(value) in self.result.secrets:
                note = f"the number {format_value_path(path)} was encrypted, but is in the values file"
                self.result.add_note(group.units[0].origin, note)
        return answer

    def _flatten_secrets(self, unit: ImportedRelease, secrets: dict[KeyPath, Any]) -> dict[str, str]:
        flat_secrets = {}
        for path, value in secrets.items():
            if ":" in (key := format_value_path(path)) or "" in path:
                unit.blockers.append(
                    f"Pulumi cannot set the secret {key}. Put it in a values file that SOPS encrypts"
                )
                continue
            if not isinstance(value, str):
                self.result.add_note(unit.origin, f"the number {key} is a Pulumi secret, and so now a string")
            flat_secrets[key] = str(value)
        return flat_secrets
