"""Renders a release again only if one of its inputs has changed, so that generated values are preserved."""

import asyncio
import re
from collections.abc import Callable, Collection, Iterable, Sequence
from contextlib import AsyncExitStack
from dataclasses import dataclass
from dataclasses import replace as replace_fields
from functools import cached_property
from hashlib import sha256
from typing import TYPE_CHECKING, Any

import msgspec
import orjson
from msgspec.structs import replace

from tenantry.helm.chart import Chart
from tenantry.helm.generated_values import preserve_generated_values
from tenantry.helm.lookups import compute_lookup_fingerprint
from tenantry.helm.output import RenderOutput, build_render_output, list_defined_resources, parse_release
from tenantry.helm.release_storage import STORAGE_RESOURCES
from tenantry.helm.render_request import RenderRequest
from tenantry.kube.client.discovery import Discovery
from tenantry.kube.client.http import Client
from tenantry.kube.client.tasks import gather_or_cancel
from tenantry.kube.manifests.documents import Document
from tenantry.kube.model.objects import NAMESPACES, ApiResource, Object, ObjectRef
from tenantry.render.pipeline import Pipeline, Transform
from tenantry.render.strategic_merge import StrategicMerger

if TYPE_CHECKING:
    from tenantry.helm.render import Renderer


class Render(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """A render and its inputs. This is a stored format, as release records contain it."""

    output: RenderOutput = msgspec.field(name="output")
    inputs_digest: str = msgspec.field(name="inputs", default="")  # of the chart, values and transform
    # The argument of `Chart.select_crds`. CRD manifests are large, and the chart contains them.
    crd_paths: list[str] = msgspec.field(name="crds", default_factory=list)
    is_upgrade: bool = msgspec.field(name="upgrade", default=False)
    # A digest of the capabilities that the chart references.
    capabilities: str = msgspec.field(name="capabilities", default="")
    # The fingerprint, by path, of each object outside the release that the chart read.
    lookups: dict[str, str] = msgspec.field(name="lookups", default_factory=dict)
    # The paths of the release's own objects that the chart looked up before they existed.
    missing_paths: list[str] = msgspec.field(name="missed", default_factory=list)
    revision: int = msgspec.field(name="revision", default=1)  # `.Release.Revision`


@dataclass
class RenderCache:
    """Renders one chart on one cluster, reusing stored renders that are still valid."""

    chart: Chart
    client: Client
    discovery: Discovery
    version: Object
    pending_resources: Sequence[ApiResource]  # the kinds that other components install in this run
    merger: StrategicMerger
    exit_stack: AsyncExitStack
    as_deployed: bool  # ignore changed lookups and capabilities, which only a manual update applies

    async def get_render(
        self, request: RenderRequest, stored_renders: Iterable[Render], *, is_upgrade: bool
    ) -> Render:
        """Return the one of `stored_renders` that is still valid for `request`, or else a new render.

        `is_upgrade` and `request.revision` apply only if no stored render has the same chart and values.
        """
        inputs_digest = self._compute_inputs_digest(request)
        if not (
            old := next((render for render in stored_renders if render.inputs_digest == inputs_digest), None)
        ):
            return await self.render_fresh(request, is_upgrade)
        edited_paths = await self._find_edited_paths(request, old)
        if not edited_paths and (self.as_deployed or await self._has_same_cluster_inputs(request, old)):
            return old
        new = await self.rerender_release(
            request,
            replace(old, missing_paths=[path for path in old.missing_paths if path not in edited_paths]),
        )
        old_crds, new_crds = (sorted(self.chart.select_crds(r.crd_paths), key=str) for r in (old, new))
        if (new.output, new_crds) == (old.output, old_crds):
            return old
        if is_upgrade and b".Revision" in self.chart.template_source:
            return await self.rerender_as_upgrade(request, new)
        return new

    async def rerender_as_upgrade(self, request: RenderRequest, old: Render) -> Render:
        """Render the upgrade to the revision of `request`, and preserve the generated values of `old`."""
        conditions = replace(old, is_upgrade=True, missing_paths=[], revision=request.revision)
        return await self.rerender_release(request, conditions)

    async def rerender_release(
        self, request: RenderRequest, old: Render, newer_outputs: Sequence[RenderOutput] = ()
    ) -> Render:
        """Render `request` under the conditions of `old`, and preserve the generated values of `old`.

        The generated values of `newer_outputs` override those.
        """
        request = replace_fields(request, revision=old.revision)
        first = await self.render_fresh(request, old.is_upgrade, old.missing_paths)
        if first.output == old.output:
            return first
        await self.wait_for_new_timestamp()
        second, output = await self.render_fresh(request, old.is_upgrade, old.missing_paths), first.output
        for source in (old.output, *newer_outputs):
            output = preserve_generated_values(source, output, second.output)
        return replace(first, output=output)

    async def render_like(
        self, request: RenderRequest, render: Render, *, probe: Callable[[Object], Object] | None = None
    ) -> RenderOutput:
        """Render `request` under the conditions of `render`. `probe` is as for `Renderer.dry_run_release`."""
        dry_run = await (await self._renderer).dry_run_release(
            replace_fields(request, revision=render.revision),
            is_upgrade=render.is_upgrade,
            hidden_paths=render.missing_paths,
            probe=probe,
        )
        transform = replace_fields(request.transform, requires_matches=False)
        return await self._build_output(dry_run.release, request, transform)

    async def wait_for_new_timestamp(self) -> None:
        """Wait until the template function `now`, if the chart uses it, returns a new value."""
        await asyncio.sleep(1 if re.search(rb"\bnow\b", self.chart.template_source) else 0)

    async def _has_same_cluster_inputs(self, request: RenderRequest, old: Render) -> bool:
        """Return whether the capabilities and the lookup results are the same as for `old`."""
        results = await gather_or_cancel(map(self.client.get_by_path, old.lookups))
        fingerprints = [compute_lookup_fingerprint(result, request.key) for result in results]
        return old.capabilities == self._compute_capabilities_digest(old.output) and fingerprints == [
            *old.lookups.values()
        ]

    async def _find_edited_paths(self, request: RenderRequest, old: Render) -> set[str]:
        """Return the paths of edited Secrets and ConfigMaps, where the chart may find a rotated password."""
        storage_apis = (
            {api.kind: api for api in STORAGE_RESOURCES} if b"lookup" in self.chart.template_source else {}
        )
        rendered_data = {
            storage_apis[ref.kind].build_path(ref.namespace or request.namespace, ref.name): body.get("data")
            or {}
            for body, _ in old.output.objects
            if not (ref := ObjectRef.from_object(body)).group and ref.kind in storage_apis
        }
        live_by_path = zip(
            rendered_data, await gather_or_cancel(map(self.client.get_by_path, rendered_data)), strict=True
        )
        return {
            path
            for path, live in live_by_path
            if live
            and any(
                (live.get("data") or {}).get(key, value) != (value or "")
                for key, value in rendered_data[path].items()
            )
        }

    async def render_fresh(
        self, request: RenderRequest, is_upgrade: bool, hidden_paths: Collection[str] = ()
    ) -> Render:
        """Render `request` with Helm, as an upgrade if `is_upgrade`. Lookups of `hidden_paths` get 404."""
        release, crd_paths, fingerprints = await (await self._renderer).dry_run_release(
            request, is_upgrade=is_upgrade, hidden_paths=hidden_paths
        )
        output = await self._build_output(release, request, request.transform)
        own_paths = self.list_own_paths(
            request, [*output.objects, *output.hooks, *self.chart.select_crds(crd_paths)]
        )
        return Render(
            output,
            self._compute_inputs_digest(request),
            crd_paths,
            is_upgrade,
            self._compute_capabilities_digest(output),
            {path: fingerprint for path, fingerprint in fingerprints.items() if path not in own_paths},
            sorted(path for path in own_paths if fingerprints.get(path) == ""),
            release["version"],
        )

    async def _build_output(
        self, release: Object, request: RenderRequest, transform: Transform
    ) -> RenderOutput:
        pipeline = Pipeline(transform, request.namespace, self.discovery, self.merger)
        return build_render_output(await pipeline.process_documents(parse_release(release)))

    @cached_property
    def _renderer(self) -> "asyncio.Future[Renderer]":
        # The import is slow, and a run with no changes never renders.
        from tenantry.helm.render import open_renderer

        manager = open_renderer(self.chart, self.client, self.discovery, self.version, self.pending_resources)
        return asyncio.ensure_future(self.exit_stack.enter_async_context(manager))

    @cached_property
    def _apis(self) -> set[ApiResource]:
        served_apis = (api for apis in self.discovery.resources_by_kind.values() for api in apis)
        return {*served_apis, *self.pending_resources, *list_defined_resources(self.chart.all_crds)}

    @cached_property
    def _checked_groups(self) -> set[str]:
        return set(filter(self.chart.checks_api_group, {api.group for api in self._apis}))

    def _compute_capabilities_digest(self, output: RenderOutput) -> str:
        """Hash the API groups and the Kubernetes version, as far as the chart references them.

        The CRDs in `output` count as served, so that installing them does not invalidate the render.
        """
        apis = [api for api in self._apis if api.group in self._checked_groups]
        apis += (
            api for api in list_defined_resources(output.objects) if self.chart.checks_api_group(api.group)
        )
        uses_version = self.chart.checks_api_group("") and b"KubeVersion" in self.chart.template_source
        return _compute_digest(
            [
                sorted({f"{api.api_version}/{api.kind}" for api in apis}),
                uses_version and self.version["gitVersion"],
            ]
        )

    def _compute_inputs_digest(self, request: RenderRequest) -> str:
        inputs: list[Any] = [self.chart.digest, request.values.tree, request.values.integer_assignments]
        variables, patches = request.transform.variables, request.transform.patches
        if variables or patches:  # the digest of other stored renders must stay the same
            names = variables.only_names if variables else None
            values = variables and {name: variables.value_by_name.get(name) for name in names or ()}
            inputs += [values, msgspec.to_builtins(list(patches))]
        return _compute_digest(inputs)

    def list_own_paths(self, request: RenderRequest, documents: Iterable[Document]) -> set[str]:
        """Return the API paths of the objects in `documents`, and of the Namespace of `request`.

        Their creation by the install does not count as a changed lookup.
        """
        refs = [ObjectRef.from_object(body) for body, _ in documents]
        return {NAMESPACES.build_path(name=request.namespace)} | {
            api.build_path((ref.namespace or request.namespace) if api.namespaced else "", ref.name)
            for ref in refs
            for api in self._apis
            if api.kind == ref.kind and api.group == ref.group
        }


def _compute_digest(value: Any) -> str:
    return sha256(orjson.dumps(value, option=orjson.OPT_SORT_KEYS)).hexdigest()[:32]
