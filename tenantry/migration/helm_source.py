"""Imports the releases that Helm has installed on a cluster."""

import re
from base64 import b64encode
from collections.abc import Collection
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

from tenantry.errors import TenantryError
from tenantry.helm.chart import VALUES_FILE, Chart
from tenantry.helm.chart_loader import ChartSource
from tenantry.helm.output import parse_release
from tenantry.helm.release_history import HelmHistory, list_histories
from tenantry.helm.values import merge_values, set_at_path, walk_leaves
from tenantry.kube.client.http import Client
from tenantry.kube.client.tasks import run_for_each
from tenantry.kube.diff.secret_index import MIN_FRAGMENT_LENGTH
from tenantry.kube.model.json_values import list_strings, walk_values
from tenantry.kube.model.objects import Object, get_nested
from tenantry.kube.model.tool_metadata import FLUX_RELEASE_LABEL
from tenantry.migration.charts import ChartResolver, rebuild_archive
from tenantry.migration.factoring import extract_paths
from tenantry.migration.model import ImportedRelease, ImportResult
from tenantry.migration.secret_values import find_secret_paths, is_credential_key, list_secret_data, read_data
from tenantry.migration.source_files import parse_tree

MIN_EXPONENT_INTEGER = 1_000_000  # Go prints a float from this size with an exponent


@dataclass(frozen=True)
class HelmImporter:
    client: Client
    result: ImportResult
    charts: ChartResolver

    async def import_releases(self, names: Collection[str], namespaces: Collection[str]) -> None:
        """Import the releases with one of `names`, stored in one of `namespaces`. Empty means any."""
        histories = await list_histories(self.client, names, namespaces)
        selected = [item for item in histories if not namespaces or item.storage_namespace in namespaces]
        await run_for_each(selected, self._import_release)

    async def _import_release(self, history: HelmHistory) -> None:
        origin = f"release {history.storage_namespace}/{history.name}"
        if history.newest_status == "uninstalled":
            self.result.add_omission(origin, "an uninstalled release")
            return
        unit = ImportedRelease(
            origin,
            history.name,
            self.client.cluster,
            release=history.name,
            namespace=history.storage_namespace,
        )
        self.result.units.append(unit)
        if history.newest_status != "deployed":
            note = f"revision {history.newest_revision} is {history.newest_status}"
            self.result.add_note(
                origin, f"{note}, and the values are those of revision {history.base_revision}"
            )
        with unit.block_on_error():
            release = await history.read_release(self.client, history.base_revision)
            unit.namespace = release.namespace
            if not get_nested(release.content, "chart", "metadata", "name"):
                raise TenantryError("its record has no chart")
            await self._translate_release(unit, release.content)

    async def _translate_release(self, unit: ImportedRelease, content: Object) -> None:
        documents, stored_chart = parse_release(content), content["chart"]
        bodies = [body for body, _ in documents if isinstance(body, dict)]
        secret_data, defaults = list_secret_data(bodies), stored_chart.get("values") or {}
        public_text = "\n".join(list_strings([body for body in bodies if body.get("kind") != "Secret"]))
        unit.values = content.get("config") or {}
        if any(get_nested(body, "metadata", "labels", FLUX_RELEASE_LABEL) for body in bodies):
            unit.blockers.append(
                "Flux manages it. Use `tenantry import flux`, which also says how to stop Flux"
            )

        if match := await self.charts.match_stored_chart(stored_chart):
            unit.chart = match[0]
            unit.values = merge_values(_find_reused_values(stored_chart, match[1]), unit.values)
        else:
            name, version = (stored_chart["metadata"].get(key, "") for key in ("name", "version"))
            unit.chart = ChartSource(name=name, version=version)
            secret_defaults: dict[Any, Any] = {}
            defaults = extract_paths(
                defaults, find_secret_paths(defaults, (), secret_data, public_text), secret_defaults
            )
            try:
                if stored_chart["metadata"].get("dependencies") or any(
                    "/charts/" in path for _, path in documents
                ):
                    raise TenantryError("a record lacks the subcharts")
                unit.archive = rebuild_archive(stored_chart, defaults, _list_credentials(bodies))
                self.result.add_note(
                    unit.origin, "no Helm repository has the chart, so it is rebuilt from the record"
                )
                unit.values = merge_values(
                    _select_values(stored_chart.get("values"), secret_defaults), unit.values
                )
            except TenantryError as error:
                unit.blockers.append(
                    f"chart {name} {version} is in none of your Helm repositories, and cannot be rebuilt, as "
                    f"{error}. Add its `repo`, or replace `chart` with its `oci` URL or its `path`"
                )
        unit.secret_paths = find_secret_paths(unit.values, (), secret_data, public_text)
        rendered_text = "\n".join([content["manifest"], *secret_data])
        unit.integer_paths = {
            path
            for path, value in walk_values(unit.values)
            if type(value) is int
            and abs(value) >= MIN_EXPONENT_INTEGER
            and _format_float(value) not in rendered_text
        }


def _format_float(number: int) -> str:
    """Return `number` as a template prints it if it came from a values file, and not from `--set`."""
    return re.sub(r"\+(\d)$", r"+0\1", f"{Decimal(number).normalize():e}")


def _select_values(tree: Any, paths: Collection[Any]) -> dict[str, Any]:
    """Return the leaves of `tree` that are, or that contain, one of `paths`."""
    selected: dict[str, Any] = {}
    for leaf_path, value in walk_leaves(tree or {}):
        if any(path[: len(leaf_path)] == leaf_path for path in paths):
            selected = set_at_path(selected, leaf_path, value)
    return selected


def _find_reused_values(stored_chart: Object, chart: Chart) -> dict[str, Any]:
    """Return the defaults of `stored_chart` that differ from those of `chart`, as after `--reuse-values`."""
    own_leaves = dict(walk_leaves(parse_tree(chart.files.get(VALUES_FILE, b""), VALUES_FILE)))
    dependencies = stored_chart["metadata"].get("dependencies") or ()
    # Helm adds the defaults of subcharts to the stored ones.
    subchart_keys = {item.get("alias") or item["name"] for item in dependencies} | {"global"}
    changed_paths = [
        path
        for path, value in walk_leaves(stored_chart.get("values") or {})
        if value != own_leaves.get(path) and (path in own_leaves or path[0] not in subchart_keys)
    ]
    return _select_values(stored_chart.get("values"), changed_paths)


def _list_credentials(bodies: Collection[Object]) -> list[str]:
    """Return the data of the Secrets among `bodies` that is a credential, as text and in base64."""
    values = [
        value.strip()
        for body in bodies
        for key, value in (read_data(body).items() if body.get("kind") == "Secret" else ())
        if len(value) >= MIN_FRAGMENT_LENGTH and (is_credential_key(key) or "PRIVATE KEY" in value)
    ]
    return [*values, *(b64encode(value.encode()).decode() for value in values)]
