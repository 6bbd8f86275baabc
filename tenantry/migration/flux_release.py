"""Translates a Flux HelmRelease."""

import re
from dataclasses import dataclass
from hashlib import sha256

from tenantry.errors import TenantryError
from tenantry.helm.chart_loader import ChartSource
from tenantry.helm.render_request import MAX_RELEASE_NAME_LENGTH
from tenantry.helm.values import merge_values, parse_set_value
from tenantry.kube.model.json_values import walk_values
from tenantry.kube.model.objects import Object, ObjectRef, get_nested
from tenantry.migration.charts import ChartResolver
from tenantry.migration.flux_sources import SOURCE_GROUP, FluxSources, resolve_ref
from tenantry.migration.model import ImportedRelease, ImportedUnit, ImportResult
from tenantry.migration.rules import add_ignore_rule, add_patch, set_value, translate_target
from tenantry.migration.secret_values import find_secret_paths
from tenantry.migration.source_files import SourceFiles, parse_tree
from tenantry.migration.spec_reader import SpecReader


@dataclass(frozen=True)
class HelmReleaseTranslator:
    ref: ObjectRef
    spec: SpecReader
    status: Object
    sources: FluxSources
    charts: ChartResolver
    result: ImportResult

    async def translate_release(self, unit: ImportedRelease) -> None:
        """Complete `unit`. What is missing from it is in its blockers."""
        spec, target_namespace = self.spec, self.spec.get("targetNamespace", "")
        name = spec.get("releaseName", "") or f"{target_namespace}-{self.ref.name}".removeprefix("-")
        if len(name) > MAX_RELEASE_NAME_LENGTH:
            name = f"{name[:40]}-{sha256(name.encode()).hexdigest()[:12]}"
        unit.release, unit.namespace = name, target_namespace or self.ref.namespace
        spec.skip_keys("storageNamespace")  # an adoption searches all namespaces
        for translate in (self._translate_chart, self._translate_values, self._translate_options):
            with unit.block_on_error():
                await translate(unit)

    async def _translate_chart(self, unit: ImportedRelease) -> None:
        chart, owner = self.spec.get_child("chart").get_child("spec"), self.ref
        reference = self.spec.get_child("chartRef")
        if reference.content and (ref := resolve_ref(reference, (SOURCE_GROUP, ""), owner)):
            if ref.kind not in ("HelmChart", "OCIRepository"):
                return await self.charts.set_local_chart(unit, await self.sources.resolve_path(ref, "."))
            chart, owner = await self.sources.read_spec(ref), ref
        # Flux appends the digest of an OCI artifact to the version.
        installed = get_nested((self.status.get("history") or [None])[0], "chartVersion")
        installed = re.sub(r"\+[0-9a-f]{12}$", "", installed or self.status.get("lastAppliedRevision", ""))
        if url := chart.get("url", ""):
            pin = chart.get_child("ref")
            digest, version = pin.get("digest", ""), pin.get("semver", "") or pin.get("tag", "")
            version = "" if digest else installed or version.replace("_", "+").removeprefix("latest")
            oci = f"{url}@{digest}" if digest else url
            return await self._set_remote_chart(
                unit, chart, ChartSource(oci=oci, version=version, plain_http=chart.get("insecure", False))
            )
        source, name = (
            resolve_ref(chart.get_child("sourceRef"), (SOURCE_GROUP, ""), owner),
            chart.get("chart", ""),
        )
        version, file_names = chart.get("version", ""), chart.get_strings("valuesFiles")
        if source.kind != "HelmRepository":
            await self.charts.set_local_chart(unit, await self.sources.resolve_path(source, name))
            for file_name in file_names:
                tree = SourceFiles(self.result).read_tree(await self.sources.resolve_path(source, file_name))
                unit.values = merge_values(unit.values, tree)
            return None
        repository, version = await self.sources.read_spec(source), installed or version
        url, is_plain = repository.get("url", "").rstrip("/"), repository.get("insecure", False)
        remote = ChartSource(oci=f"{url}/{name}", version=version, plain_http=is_plain)
        await self._set_remote_chart(
            unit,
            repository,
            remote if url.startswith("oci://") else ChartSource(repo=url, name=name, version=version),
        )
        for file_name in file_names:
            if (content := await self.charts.read_chart_file(unit.chart, file_name)) is None:
                raise TenantryError(f"its chart has no values file {file_name}")
            unit.values = merge_values(unit.values, parse_tree(content, file_name))
        return None

    async def _set_remote_chart(
        self, unit: ImportedRelease, repository: SpecReader, source: ChartSource
    ) -> None:
        if repository.get_map("secretRef") or repository.get("provider", "generic") != "generic":
            self.result.add_omission(
                unit.origin, "the chart's credentials (use `helm repo add` or `helm registry login`)"
            )
        await self.charts.set_remote_chart(unit, source)

    async def _translate_values(self, unit: ImportedRelease) -> None:
        assignments, secrets = [], set(self.result.secrets)
        for entry in self.spec.get_children("valuesFrom"):
            key, target_path = entry.get("valuesKey", "values.yaml"), entry.get("targetPath", "")
            origin, is_literal = (
                f"{entry.get('kind', '')} {entry.get('name', '')}",
                entry.get("literal", False),
            )
            with unit.block_on_error():
                if (data := await self.sources.read_data(entry, self.ref)) is None:
                    self.result.add_omission(unit.origin, f"the optional {origin}, which is not found")
                    continue
                if key not in data:
                    raise TenantryError(f"{origin} has no key {key}")
                if target_path:
                    value = data[key] if is_literal else _parse_assigned_value(data[key])
                    assignments.append((target_path, value))
                else:
                    unit.values = merge_values(unit.values, value := parse_tree(data[key].encode(), origin))
                if entry.get("kind", "") == "Secret":
                    secrets |= {
                        str(leaf) for _, leaf in walk_values(value) if type(leaf) in (str, int, float)
                    }
        unit.values = merge_values(unit.values, self.spec.get_map("values"))
        for target_path, value in assignments:
            set_value(unit, target_path, value)
        unit.secret_paths = find_secret_paths(unit.values, secrets)

    async def _translate_options(self, unit: ImportedRelease) -> None:
        spec, install, upgrade = self.spec, self.spec.get_child("install"), self.spec.get_child("upgrade")
        translate_shared_options(unit, spec, spec.get_child("driftDetection").get_children("ignore"))
        install.skip_keys("createNamespace")  # an app always creates it
        if install.get("disableWait", False) | upgrade.get("disableWait", False):
            unit.settings["wait"] = False
        remediation = upgrade.get_child("remediation")
        if remediation.get("remediateLastFailure", bool(get_nested(remediation.content, "retries"))):
            unit.settings["onFailure"] = "rollback"
        if (history_limit := spec.get("maxHistory", 0)) > 0:
            unit.settings["revisionHistoryLimit"] = history_limit
        renderers = [renderer.get_child("kustomize") for renderer in spec.get_children("postRenderers")]
        for renderer in renderers:
            for content in renderer.get_list("patchesStrategicMerge"):
                add_patch(unit, content)
            for patch in (*renderer.get_children("patches"), *renderer.get_children("patchesJson6902")):
                add_patch(unit, patch.get_value("patch"), patch.get_child("target"))
        if metadata := spec.get_map("commonMetadata"):
            add_patch(unit, {"metadata": metadata})
        for renderer in renderers:
            renderer.reject_keys("images")
        for action in (install, upgrade):
            action.reject_keys("disableHooks", "skipCRDs")
        if install.get("crds", "") == "Skip":
            raise TenantryError("spec.install.crds is Skip, but an app applies its chart's crds/")


def translate_shared_options(unit: ImportedUnit, spec: SpecReader, ignore_rules: list[SpecReader]) -> None:
    """Translate `ignore_rules`, and the fields of `spec` that a HelmRelease and a Kustomization both have."""
    unit.settings |= {"timeout": seconds} if (seconds := spec.get_seconds("timeout")) else {}
    unit.settings |= {"suspend": True} if spec.get("suspend", False) else {}
    for check in spec.get_children("healthCheckExprs"):
        expressions = {
            key: text for key in ("current", "inProgress", "failed") if (text := check.get(key, ""))
        }
        selector = {"group": check.get("apiVersion", "").rpartition("/")[0], "kind": check.get("kind", "")}
        unit.settings.setdefault("healthChecks", []).append(selector | expressions)
    for rule in ignore_rules:
        with unit.block_on_error():
            add_ignore_rule(unit, translate_target(rule.get_child("target")), rule.get_strings("paths"))
    with unit.block_on_error():
        spec.reject_keys("kubeConfig")


def _parse_assigned_value(text: str) -> object:
    """Return the value for a `targetPath`: a string if `text` is in quotes, or else typed as by `--set`."""
    return text[1:-1] if re.fullmatch(r"""(?s)".*"|'.*'""", text) else parse_set_value(text)
