"""Finds the source and the exact version of an imported release's chart."""

import asyncio
import re
from base64 import b64decode
from collections import defaultdict
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import orjson
import yaml
from msgspec.structs import replace

from tenantry.errors import TenantryError
from tenantry.helm.chart import VALUES_FILE, Chart, build_archive
from tenantry.helm.chart_loader import EXACT_VERSION_PATTERN, ChartLoader, ChartSource
from tenantry.helm.command import run_helm
from tenantry.kube.manifests.yaml_writer import format_yaml
from tenantry.kube.model.objects import Object
from tenantry.migration.model import ImportedRelease, ImportResult
from tenantry.urls import redact_url


@dataclass
class ChartResolver:
    result: ImportResult
    loader: ChartLoader = field(default_factory=ChartLoader)
    _version_tasks: dict[ChartSource, asyncio.Future[bytes]] = field(default_factory=dict)

    async def set_remote_chart(self, unit: ImportedRelease, source: ChartSource) -> None:
        """Set the chart of `unit` to `source`, whose version can be a range, or empty for the newest."""
        url = source.oci or source.repo
        if re.search(r"://[^/]*@|\?", url):
            unit.chart = replace(source, **{"oci" if source.oci else "repo": redact_url(url)})
            raise TenantryError(
                "its chart's URL has credentials. Use `helm repo add` or `helm registry login`"
            )
        unit.chart = source
        if re.fullmatch(EXACT_VERSION_PATTERN, source.version) or "@sha256:" in source.oci:
            return
        if source not in self._version_tasks:
            command = run_helm("show", "chart", *source.build_pull_arguments())
            self._version_tasks[source] = asyncio.ensure_future(command)
        constraint = source.version or "*"
        try:
            metadata = yaml.load(await self._version_tasks[source], yaml.BaseLoader)
        except TenantryError as error:
            unit.chart = replace(source, version=constraint)
            raise TenantryError(f"chart.version needs one exact version for {constraint}: {error}") from None
        unit.chart = replace(source, version=metadata["version"])
        note = f"version {constraint} is pinned as {unit.chart.version}, which may not be the installed one"
        self.result.add_note(unit.origin, note)

    async def set_local_chart(self, unit: ImportedRelease, path: Path) -> None:
        """Set the chart of `unit` to the one at `path`. Raise TenantryError if it is invalid."""
        unit.chart = ChartSource(path=str(path))
        await self.loader.start_load(unit.chart)

    async def read_chart_file(self, source: ChartSource, path: str) -> bytes | None:
        """Return the file `path` of the chart at `source`, or None."""
        return (await self.loader.start_load(source)).files.get(path.removeprefix("./"))

    async def match_stored_chart(self, stored_chart: Object) -> tuple[ChartSource, Chart] | None:
        """Return the chart in the user's repositories that has the version and templates of `stored_chart`.

        That is the `chart` of a Helm release record.
        """
        name, version = (stored_chart["metadata"][key] for key in ("name", "version"))
        templates = _decode_files(stored_chart, "templates")
        for alias in (await self._aliases_by_chart)[name, version]:
            url = (await self.loader.url_by_alias)[alias]
            # A URL also works on other machines, but only the alias has the repository's credentials.
            for repo in (alias,) if re.search("[@?]", url) else (url, alias):
                source = ChartSource(repo=repo, name=name, version=version)
                with suppress(TenantryError):
                    chart = await self.loader.start_load(source)
                    if templates == {
                        path: data for path, data in chart.files.items() if path.startswith("templates/")
                    }:
                        return source, chart
                    break
        return None

    @cached_property
    def _aliases_by_chart(self) -> asyncio.Future[defaultdict[tuple[str, str], list[str]]]:
        async def search_repositories() -> defaultdict[tuple[str, str], list[str]]:
            aliases: defaultdict[tuple[str, str], list[str]] = defaultdict(list)
            if await self.loader.url_by_alias:
                output = await run_helm("search", "repo", "--versions", "--devel", "--output=json")
                for entry in orjson.loads(output):
                    alias, _, name = entry["name"].rpartition("/")
                    aliases[name, entry["version"]].append(alias)
            return aliases

        return asyncio.ensure_future(search_repositories())


def rebuild_archive(stored_chart: Object, defaults: dict[str, Any], credentials: Collection[str]) -> bytes:
    """Return the archive of `stored_chart`, from a Helm release record, with the values `defaults`.

    Raise TenantryError if one of its files contains one of `credentials`.
    """
    files = _decode_files(stored_chart, "templates") | _decode_files(stored_chart, "files")
    for path, content in files.items():
        if any(credential.encode() in content for credential in credentials):
            raise TenantryError(f"its file {path} contains a secret")
    files |= {"values.schema.json": b64decode(schema)} if (schema := stored_chart.get("schema")) else {}
    documents = {"Chart.yaml": stored_chart["metadata"], VALUES_FILE: defaults}
    return build_archive({path: format_yaml(value).encode() for path, value in documents.items()} | files)


def _decode_files(stored_chart: Object, key: str) -> dict[str, bytes]:
    return {file["name"]: b64decode(file["data"] or "") for file in stored_chart.get(key) or ()}
