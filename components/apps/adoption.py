"""Transfers a release from Helm, from another tool, from another stack or from another app."""

import asyncio
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field

from components.framework.declare import DeclareContext
from tenantry.errors import TenantryError
from tenantry.helm.output import RenderOutput, build_render_output, parse_release
from tenantry.helm.release_history import EXPORT_DESCRIPTION, HelmHistory, find_base_release, list_histories
from tenantry.helm.release_storage import HelmRelease
from tenantry.helm.render_cache import Render, RenderCache
from tenantry.helm.render_request import RenderRequest
from tenantry.kube.client.http import Client
from tenantry.kube.client.listing import get_objects
from tenantry.kube.manifests.documents import Document, normalize_documents
from tenantry.kube.model import ownership
from tenantry.kube.model.change import Change
from tenantry.kube.model.declaration import ApplyOptions
from tenantry.kube.model.objects import ApiResource, Object, ObjectRef
from tenantry.kube.model.operations import Patch
from tenantry.kube.model.tool_metadata import strip_tool_metadata
from tenantry.rollout.release_record import ReleaseRecord


@dataclass(frozen=True)
class HelmHistoryIndex:
    """Lists Helm's records once for each cluster, for all apps."""

    releases_by_cluster: Mapping[str, Collection[str]]  # as namespace/release; complete once planning starts
    _tasks: dict[str, asyncio.Future[dict[str, list[HelmHistory]]]] = field(default_factory=dict)

    async def list_histories(self, client: Client, name: str) -> list[HelmHistory]:
        """Return the histories of the Helm releases `name`, in any namespace of the cluster of `client`."""
        if client.cluster not in self._tasks:
            self._tasks[client.cluster] = asyncio.ensure_future(self._index_by_name(client))
        return (await asyncio.shield(self._tasks[client.cluster])).get(name, [])

    async def _index_by_name(self, client: Client) -> dict[str, list[HelmHistory]]:
        keys = [key.split("/") for key in self.releases_by_cluster[client.cluster]]
        names, namespaces = {name for _, name in keys}, {namespace for namespace, _ in keys}
        histories_by_name: dict[str, list[HelmHistory]] = {}
        for history in await list_histories(client, names, namespaces):
            histories_by_name.setdefault(history.name, []).append(history)
        return histories_by_name


@dataclass(frozen=True)
class HelmHandover:
    """A Helm release with the name and namespace of one of the app's."""

    context: DeclareContext
    history: HelmHistory
    base: HelmRelease  # the last deployed revision, or else the newest
    outputs: list[RenderOutput]  # of `base` and of each later revision

    @classmethod
    async def find_release(
        cls, context: DeclareContext, histories: Iterable[HelmHistory], namespace: str
    ) -> "HelmHandover | None":
        """Return the handover of the one of `histories` whose release is in `namespace`, or None."""
        if not (match := await find_base_release(context.client, histories, namespace)):
            return None
        history, base = match
        later_revisions = (number for number in history.status_by_revision if number > history.base_revision)
        releases = [base, *[await history.read_release(context.client, number) for number in later_revisions]]
        return cls(context, history, base, list(map(_parse_output, releases)))

    @property
    def is_installed(self) -> bool:
        return self.history.newest_status != "uninstalled"

    @property
    def is_deployed(self) -> bool:
        return self.history.status_by_revision[self.history.base_revision] == "deployed"

    @property
    def is_exported(self) -> bool:
        return bool(self.base.content["info"].get("description") == EXPORT_DESCRIPTION)

    def reject_pending_operation(self) -> None:
        """Raise TenantryError if a Helm command on the release has not finished."""
        history = self.history
        if history.newest_status.startswith("pending") or history.newest_status == "uninstalling":
            raise TenantryError(
                f"Helm revision {history.newest_revision} of release {history.name} is "
                f"{history.newest_status}. Wait for that Helm command to finish. If it was interrupted, run "
                f"`helm rollback {history.name} {history.base_revision} -n {history.storage_namespace}`"
            )

    async def build_render(self, render_cache: RenderCache, request: RenderRequest) -> Render:
        """Return the manifest and hooks of the base revision as a render of `request`."""
        revision, output = (
            await self.history.find_rendered_revision(self.context.client, self.base),
            self.outputs[0],
        )
        own_paths = render_cache.list_own_paths(request, [*output.objects, *output.hooks])
        return Render(
            output,
            is_upgrade=revision > 1,
            missing_paths=[] if revision > 1 else sorted(own_paths),
            revision=revision,
        )

    def shares_objects(self, record: ReleaseRecord) -> bool:
        """Return whether Helm has an object that `record` has too."""
        return not self._index_helm_objects().keys().isdisjoint(self._index_record_objects(record))

    async def list_notes(self, record: ReleaseRecord, *, is_adopting: bool) -> list[str]:
        """Return the plan's notes for hiding the Helm release, whose objects are now those of `record`."""
        history, subject = self.history, f"release {record.key} on {self.context.client.cluster}"
        notes = []
        if not is_adopting:
            notes.append(
                f"Helm has revision {history.newest_revision} of {subject}, and could delete its objects. "
                "Stop any job or controller that still runs Helm for it"
            )
        elif history.base_revision < history.newest_revision:
            notes.append(
                f"{subject} is adopted from Helm revision {history.base_revision}, as revision "
                f"{history.newest_revision} is {history.newest_status}"
            )
        return notes + [
            f"{ref} is in the Helm {subject}, but is not rendered now. It is neither adopted nor deleted"
            for ref in await self._list_leftovers(record)
        ]

    async def _list_leftovers(self, record: ReleaseRecord) -> list[ObjectRef]:
        """Return the live objects of the Helm release that `record` lacks."""
        api_by_ref, record_refs = self._index_helm_objects(), self._index_record_objects(record)
        other_apis = {ref: api for ref, api in api_by_ref.items() if ref not in record_refs}
        live_objects = await get_objects(self.context.client, other_apis)
        return sorted(ref for ref, live in live_objects.items() if not ownership.get_owner(ref, live))

    def _index_helm_objects(self) -> dict[ObjectRef, ApiResource]:
        documents = (document for output in self.outputs for document in output.objects)
        return resolve_refs(self.context, documents, self.base.namespace)

    def _index_record_objects(self, record: ReleaseRecord) -> dict[ObjectRef, ApiResource]:
        return resolve_refs(self.context, record.current.output.objects, record.namespace)


def resolve_refs(
    context: DeclareContext, documents: Iterable[Document], namespace: str
) -> dict[ObjectRef, ApiResource]:
    """Return the resource of each of `documents` whose kind is served, by ref. `namespace` is the default."""
    api_by_ref = {}
    for body, _ in documents:
        if api := context.discovery.get_preferred_resource((ref := ObjectRef.from_object(body)).group_kind):
            api_by_ref[ref._replace(namespace=(ref.namespace or namespace) * api.namespaced)] = api
    return api_by_ref


async def plan_hook_adoption(
    context: DeclareContext, record: ReleaseRecord, options: ApplyOptions
) -> list[Change]:
    """Return patches that adopt the live objects that the hooks of `record` created.

    An object qualifies if `options` allow it, an owner in `context` owns it, or this release orphaned it.
    """
    hooks = (*record.current.output.hooks, *(record.previous or record.current).output.hooks)
    api_by_ref = resolve_refs(context, hooks, record.namespace)
    patch = {
        "metadata": {
            "labels": {ownership.APP_LABEL: record.app},
            "annotations": {ownership.RELEASE_ANNOTATION: record.key},
        }
    }
    return [
        Change.from_live_object(
            Patch(patch, ownership.compute_digest(ref, {})),
            api_by_ref[ref],
            live,
            reason="adopts an object that a hook created",
        )
        for ref, live in (await get_objects(context.client, api_by_ref)).items()
        if options.allows_adoption(ref)
        or ownership.get_owner(ref, live) in context.owners
        or ownership.is_orphaned_by_release(record.key, live)
    ]


def index_objects(render: Render) -> dict[ObjectRef, Object]:
    """Return the objects of `render` by ref, excluding its hooks and other tools' tracking metadata."""
    return {ObjectRef.from_object(body): strip_tool_metadata(body) for body, _ in render.output.objects}


def _parse_output(release: HelmRelease) -> RenderOutput:
    documents = normalize_documents(parse_release(release.content))
    return build_render_output(Document(strip_tool_metadata(body), origin) for body, origin in documents)
