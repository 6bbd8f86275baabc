"""Imports the releases of a helmfile, for one environment."""

import os
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

from tenantry.errors import TenantryError
from tenantry.helm.chart_loader import ChartSource
from tenantry.kube.client.tasks import run_for_each
from tenantry.kube.model.json_values import list_strings
from tenantry.kube.model.objects import Object, get_nested
from tenantry.migration.charts import ChartResolver
from tenantry.migration.helmfile_build import HelmfileBuilder, HelmfileState
from tenantry.migration.helmfile_values import HelmfileRelease
from tenantry.migration.model import ImportedRelease, ImportResult
from tenantry.migration.rules import add_patch
from tenantry.migration.secret_values import is_credential_key
from tenantry.migration.source_files import SourceFiles
from tenantry.migration.spec_reader import SpecReader

# These are applied by `helmfile build`, or only select releases.
RESOLVED_KEYS = (
    *("chartPath", "labels", "inherit", "missingFileHandler", "createNamespace", "skipDeps"),
    *(f"{key}Template" for key in ("values", "set", "wait", "installed", "verify")),
)


@dataclass
class HelmfileImporter:
    builder: HelmfileBuilder
    default_context: str
    add_cluster: Callable[[str], str]  # returns the key for a context
    charts: ChartResolver
    result: ImportResult
    _releases: list[HelmfileRelease] = field(default_factory=list)

    async def import_releases(self) -> None:
        # A template can read a password from the environment.
        self.result.secrets.update(
            value
            for name, value in os.environ.items()
            if is_credential_key(name) and not name.endswith("PWD")
        )
        for state in self.builder.build_states():
            environment = get_nested(state.content, "environments", self.builder.environment) or {}
            for name in environment.get("secrets") or ():
                for path in state.list_files(name):
                    self.result.secrets.update(list_strings(SourceFiles(self.result).read_tree(path)))
            if state.content.get("hooks"):
                self.result.add_omission(str(state.content.get("filepath")), "hooks")
            for content in state.content.get("releases") or ():
                self._add_release(state, content, environment)
        await run_for_each(self._releases, self._translate_release)
        self.result.units += (release.unit for release in self._releases)

    def _add_release(self, state: HelmfileState, content: Object, environment: Object) -> None:
        defaults = {key: value for key, value in (state.content.get("helmDefaults") or {}).items() if value}
        spec = SpecReader(
            defaults
            | ({"kubeContext": context} if (context := environment.get("kubeContext")) else {})
            | content
        )
        name, namespace = spec.get("name", ""), spec.get("namespace", "")
        namespace = state.content.get("namespace") or namespace
        origin = f"release {namespace}/{name}".replace(" /", " ")
        condition = spec.get("condition", "")
        if not spec.get("installed", True) or (
            condition and get_nested(state.content, "renderedvalues", *condition.split(".")) is not True
        ):
            omission = f"a release that is not installed in environment {self.builder.environment}"
            self.result.add_omission(origin, omission)
            return
        context = spec.get("kubeContext", "")
        if not (context := state.content.get("kubeContext") or context or self.default_context):
            raise TenantryError(f"{origin} has no kubeContext. Name its cluster with --context.")
        if not namespace:
            self.result.add_note(origin, "it has no namespace, so `default` is assumed")
        unit = ImportedRelease(
            origin, name, self.add_cluster(context), release=name, namespace=namespace or "default"
        )
        self._releases.append(HelmfileRelease(unit, spec, state, self.builder, self.result))

    async def _translate_release(self, release: HelmfileRelease) -> None:
        unit, spec = release.unit, release.spec
        with unit.block_on_error():
            await self._translate_chart(release)
        for translate in (HelmfileRelease.translate_values, self._translate_options, self._translate_needs):
            with unit.block_on_error():
                translate(release)
        spec.skip_keys(*RESOLVED_KEYS)
        self.result.add_unread_fields(unit.origin, spec)

    async def _translate_chart(self, release: HelmfileRelease) -> None:
        unit, spec, state = release.unit, release.spec, release.state
        name, version = spec.get("chart", "") or spec.get("directory", ""), spec.get("version", "")
        alias, _, chart_name = name.partition("/")
        repository: Object = next(
            (item for item in state.content.get("repositories") or () if item.get("name") == alias), {}
        )
        is_plain = spec.get("plainHttp", bool(repository.get("plainHttp")))
        if name.startswith("oci://") or repository.get("oci"):
            url = (
                f"oci://{repository['url'].removeprefix('oci://').rstrip('/')}/{chart_name}"
                if repository
                else name
            )
            url, tag = (
                match.groups() if (match := re.fullmatch(r"([^@]+/[^/:@]+):([^/]+)", url)) else (url, "")
            )
            source = ChartSource(oci=url, version=tag or version, plain_http=is_plain)
        elif not repository and (state.directory / name).exists():
            if (path := (state.directory / name).resolve()).is_dir() and not (path / "Chart.yaml").is_file():
                unit.chart = ChartSource(path=str(path))
                raise TenantryError(f"{name} is not a chart. Declare it in `manifests` or `kustomize`")
            return await self.charts.set_local_chart(unit, path)
        elif re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", name):
            # Only the alias has a repository's credentials, and its plugin for another scheme.
            is_public = repository.get("url", "").startswith("http") and not repository.keys() & {
                "username",
                "certFile",
                "caFile",
            }
            source = ChartSource(
                repo=repository["url"] if is_public else alias, name=chart_name, version=version
            )
            if not is_public:
                self.result.add_note(unit.origin, f"it needs the repository {alias} from `helm repo add`")
        else:
            raise TenantryError("its chart is neither a local path, nor in a repository or a registry")
        return await self.charts.set_remote_chart(unit, source)

    def _translate_options(self, release: HelmfileRelease) -> None:
        unit, spec = release.unit, release.spec
        unit.settings |= {} if spec.get("wait", True) else {"wait": False}
        spec.skip_keys("waitForJobs")  # a release always waits for its Jobs
        unit.settings |= (
            {"onFailure": "rollback"}
            if spec.get("atomic", False) | spec.get("rollbackOnFailure", False)
            else {}
        )
        for key, own_key in (("timeout", "timeout"), ("historyMax", "revisionHistoryLimit")):
            unit.settings |= {own_key: number} if (number := spec.get(key, 0)) > 0 else {}
        for content in self._read_patches(release, "strategicMergePatches"):
            add_patch(unit, content)
        for content in self._read_patches(release, "jsonPatches"):
            patch = SpecReader(content, "jsonPatches[]")
            patch.reject_keys("path")
            add_patch(unit, patch.get_value("patch"), patch.get_child("target"))
        spec.reject_keys("transformers", "dependencies", "postRenderer", "forceNamespace", "skipCRDs")

    def _read_patches(self, release: HelmfileRelease, key: str) -> Iterator[Any]:
        for entry in release.spec.get_list(key):
            if not isinstance(entry, str):
                yield entry
            elif entry.endswith(".gotmpl"):
                raise TenantryError(f"the patch template {entry} cannot be rendered")
            else:
                documents = SourceFiles(self.result).read_documents([release.state.directory / entry])
                yield from (body for body, _ in documents)

    def _translate_needs(self, release: HelmfileRelease) -> None:
        """A need is `[[context/]namespace/]name`. helmfile adds the dependent's context and namespace."""
        unit = release.unit
        for need in release.spec.get_strings("needs"):
            *_, namespace, name = f"/{need}".split("/")
            context = need.rsplit("/", 2)[0] if need.count("/") > 1 else ""
            cluster = self.add_cluster(context) if context else unit.cluster
            candidates = [
                other.unit for other in self._releases if other.unit.release == name and other is not release
            ]
            if not candidates:
                self.result.add_omission(unit.origin, f"the need of {need}, which is not installed")
                continue
            unit.dependencies.append(
                min(candidates, key=lambda other: (other.namespace != namespace, other.cluster != cluster))
            )
