"""Renders a chart for one release with the Helm binary, against a live cluster.

It is a dry run of `helm install` or `helm upgrade`. `helm template` cannot set the revision, has no notes,
and trims the last object.
"""

import asyncio
import os
import re
import tempfile
from collections.abc import AsyncIterator, Callable, Collection, Sequence
from contextlib import asynccontextmanager
from pathlib import Path
from typing import NamedTuple

import orjson

from tenantry.errors import HelmError, TenantryError
from tenantry.helm.api_proxy import ReadOnlyApiProxy
from tenantry.helm.chart import Chart, build_archive
from tenantry.helm.command import run_helm
from tenantry.helm.output import list_defined_resources
from tenantry.helm.render_request import RenderRequest
from tenantry.helm.values import Values
from tenantry.kube.client.discovery import Discovery
from tenantry.kube.client.http import Client
from tenantry.kube.manifests import yaml_parser
from tenantry.kube.model.objects import ApiResource, Object

# The files from which Helm decides which subcharts are enabled.
DEPENDENCY_FILE_PATTERN = re.compile(r"(charts/[^/]+/)*(Chart|values|requirements)\.yaml")


class DryRun(NamedTuple):
    release: Object  # in the format of Helm's release records
    crd_paths: list[str]  # the files of crds/ directories that apply, in Helm's order
    fingerprint_by_path: dict[str, str]  # of each API path that the chart has read


class Renderer:
    def __init__(
        self,
        chart: Chart,
        proxy: ReadOnlyApiProxy,
        temp_directory: Path,
        pending_resources: Sequence[ApiResource],
    ) -> None:
        self._chart, self._proxy, self._directory = chart, proxy, temp_directory
        self._pending_resources = pending_resources
        self._crd_tasks: dict[bytes, asyncio.Future[list[str]]] = {}
        (temp_directory / "chart.tgz").write_bytes(chart.archive)

    async def dry_run_release(
        self,
        request: RenderRequest,
        *,
        is_upgrade: bool,
        hidden_paths: Collection[str] = (),
        probe: Callable[[Object], Object] | None = None,
    ) -> DryRun:
        """Dry-run the install of `request` or, if `is_upgrade`, its upgrade. Raise `HelmError` on failure.

        A lookup of one of `hidden_paths` finds nothing. With `probe`, the values are not validated, and the
        result of each lookup passes through it.
        """
        crd_paths = await self._list_crd_paths(request.values)
        resources = [*self._pending_resources, *list_defined_resources(self._chart.select_crds(crd_paths))]
        previous = {"name": request.release, "namespace": request.namespace, "version": request.revision - 1}
        with (
            self._proxy.open_session(resources, request.key, hidden_paths) as session,
            tempfile.NamedTemporaryFile(dir=self._directory, buffering=0) as history_file,
        ):
            session.transform = probe
            history_file.write(orjson.dumps([previous | {"info": {"status": "deployed"}}] * is_upgrade))
            output = await self._run_helm(
                [
                    *(["upgrade", "--reset-values"] if is_upgrade else ["install"]),
                    request.release,
                    str(self._directory / "chart.tgz"),
                    f"--namespace={request.namespace}",
                    f"--skip-schema-validation={probe is not None}",
                    "--dry-run=server",  # for real capabilities and `lookup`
                    "--output=json",
                ],
                request.values,
                HELM_KUBEAPISERVER=session.url,
                # With this driver Helm also validates no object, which the engine does.
                HELM_DRIVER="memory",
                HELM_MEMORY_DRIVER_DATA=history_file.name,
            )
        return DryRun(orjson.loads(output), crd_paths, session.fingerprint_by_path)

    async def _list_crd_paths(self, values: Values) -> list[str]:
        """Return the files of the chart's crds/, and of those of the subcharts that `values` enable."""
        if not any(path.startswith("charts/") for path in self._chart.crd_paths):
            return self._chart.crd_paths
        if (key := orjson.dumps(values.tree)) not in self._crd_tasks:
            self._crd_tasks[key] = asyncio.ensure_future(self._find_enabled_crd_paths(values))
        return await asyncio.shield(self._crd_tasks[key])

    async def _find_enabled_crd_paths(self, values: Values) -> list[str]:
        """Render a copy of the chart that has no templates, and in which a CRD file contains its index."""
        paths, files = self._chart.crd_paths, self._chart.files
        files = {path: content for path, content in files.items() if DEPENDENCY_FILE_PATTERN.fullmatch(path)}
        files |= {path: b"index: %d" % index for index, path in enumerate(paths)}
        with tempfile.NamedTemporaryFile(dir=self._directory, buffering=0) as archive:
            archive.write(build_archive(files))
            version_option = f"--kube-version={self._proxy.version['gitVersion']}"
            output = await self._run_helm(
                ["template", archive.name, "--include-crds", version_option], values
            )
        return list(dict.fromkeys(paths[int(index)] for index in re.findall(rb"(?m)^index: (\d+)", output)))

    async def _run_helm(self, arguments: Sequence[str], values: Values, **env: str) -> bytes:
        env |= {"HOME": str(self._directory), "KUBECACHEDIR": os.devnull, "PATH": os.environ.get("PATH", "")}
        assignments = (f"--set={assignment}" for assignment in values.integer_assignments)
        stdin = yaml_parser.encode_json(values.tree)
        try:
            return await run_helm(*arguments, "--values=-", *assignments, stdin=stdin, env=env)
        except TenantryError as error:
            raise HelmError(re.sub(r"^(INSTALLATION|UPGRADE) FAILED: ", "", str(error))) from None


@asynccontextmanager
async def open_renderer(
    chart: Chart,
    client: Client,
    discovery: Discovery,
    version: Object,
    pending_resources: Sequence[ApiResource],
) -> AsyncIterator[Renderer]:
    """Yield a renderer of `chart` for the cluster of `client`, which has `discovery` and `version`.

    `pending_resources` has the kinds that other components install in this run.
    """
    proxy = ReadOnlyApiProxy(client, discovery, version)
    with tempfile.TemporaryDirectory() as temp_directory:
        async with proxy.start_server():
            yield Renderer(chart, proxy, Path(temp_directory), pending_resources)
