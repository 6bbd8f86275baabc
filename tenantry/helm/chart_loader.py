"""Loads each chart once, from a path, a repository or a registry."""

import asyncio
from collections.abc import Awaitable
from functools import cached_property
from pathlib import Path

import msgspec
import orjson

from tenantry.errors import TenantryError
from tenantry.helm.chart import Chart, load_chart, pull_chart
from tenantry.helm.command import run_helm

EXACT_VERSION_PATTERN = r"v?\d+\.\d+\.\d+([-+][\w.+-]+)?"


class ChartSource(msgspec.Struct, frozen=True, omit_defaults=True, rename="camel"):
    """It encodes as an app's `chart` in the stack file."""

    path: str = ""
    repo: str = ""  # a URL, or the alias that `helm repo add` gave it
    name: str = ""
    oci: str = ""
    version: str = ""
    sha256: str = ""
    plain_http: bool = False

    @property
    def uses_alias(self) -> bool:
        return bool(self.repo) and "://" not in self.repo

    def build_pull_arguments(self) -> list[str]:
        """Return the arguments that name this remote chart to `helm pull`."""
        if self.oci:
            arguments = [self.oci, f"--plain-http={self.plain_http}"]
        else:
            arguments = (
                [f"{self.repo}/{self.name}"] if self.uses_alias else [f"--repo={self.repo}", self.name]
            )
        return [*arguments, *([f"--version={self.version}"] if self.version else [])]


class ChartLoader:
    def __init__(self) -> None:
        self._tasks: dict[ChartSource, asyncio.Future[Chart]] = {}

    def start_load(self, source: ChartSource) -> Awaitable[Chart]:
        """Return an awaitable of the chart at `source`. An error is raised only when that is awaited."""
        if source not in self._tasks:
            self._tasks[source] = asyncio.ensure_future(self._fetch_chart(source))
            self._tasks[source].add_done_callback(
                lambda completed: completed.cancelled() or completed.exception()
            )
        return self._tasks[source]

    @cached_property
    def url_by_alias(self) -> asyncio.Future[dict[str, str]]:
        """The repositories that `helm repo add` has added."""

        async def list_repositories() -> dict[str, str]:
            entries = orjson.loads(await run_helm("repo", "list", "--output=json"))
            return {entry["name"]: entry["url"] for entry in entries}

        return asyncio.ensure_future(list_repositories())

    async def _fetch_chart(self, source: ChartSource) -> Chart:
        if source.path:
            return await load_chart(Path(source.path).expanduser(), source.sha256)
        alias_url = ""
        if source.uses_alias and not (alias_url := (await self.url_by_alias).get(source.repo, "")):
            raise TenantryError(f"Helm has no repository {source.repo}. Run `helm repo add`, or use its URL")
        return await pull_chart(source.build_pull_arguments(), source.sha256 or None, alias_url)
