"""Reads an app's releases from the stack's state and its clusters, and has Helm render them again."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass
from functools import partial

from tenantry.errors import TenantryError
from tenantry.helm.chart import Chart
from tenantry.helm.render import open_renderer
from tenantry.helm.render_request import RenderRequest
from tenantry.helm.values import Values
from tenantry.kube.client.discovery import Discovery, discover_resources, read_cluster_identity
from tenantry.kube.client.http import Client
from tenantry.kube.client.listing import get_objects
from tenantry.kube.client.tasks import gather_all_errors
from tenantry.kube.model import ownership
from tenantry.kube.model.objects import SECRETS, Object
from tenantry.rollout.release_inputs import ReleaseInputs
from tenantry.rollout.release_record import ReleaseRecord, decode_release_record, get_record_ref
from tenantry.rollout.revisions import RevisionHistory, find_app
from tenantry.state.encoding import decode_as
from tenantry.state.parser import StoredComponent
from tenantry.state.reader import Deployment, read_deployment
from tenantry.state.records import format_resource_name


@dataclass(frozen=True)
class DeployedRelease:
    record: ReleaseRecord
    record_uid: str
    helm_release: Object  # a dry run of its chart and values, in the format of Helm's records


@dataclass(frozen=True)
class AppOnCluster:
    stored: StoredComponent
    client: Client
    discovery: Discovery
    releases: list[DeployedRelease]  # excludes those whose record the app does not have


def run_on_app(
    app: str, stack: str | None, action: Callable[[Sequence[AppOnCluster]], Awaitable[list[str]]]
) -> str:
    """Await `action` for the releases of `app` in `stack`. Return its lines, redacted."""
    deployment = read_deployment(stack)

    async def run_action() -> list[str]:
        async with _open_app(deployment, app) as clusters:
            return await action(clusters)

    try:
        return deployment.redactor.redact_text("\n".join(asyncio.run(run_action())))
    except TenantryError as error:
        raise TenantryError(deployment.redactor.redact_text(str(error))) from None


async def format_notes(clusters: Sequence[AppOnCluster]) -> list[str]:
    """Return a heading and the chart's notes for each release on `clusters`."""
    return [
        f"cluster {cluster.client.cluster}, release {release.record.key}:\n"
        + (release.helm_release["info"].get("notes", "").strip() or "The chart has no notes.")
        for cluster in clusters
        for release in cluster.releases
    ]


@asynccontextmanager
async def _open_app(deployment: Deployment, app: str) -> AsyncIterator[list[AppOnCluster]]:
    """Yield the releases of `app` on each of its clusters. Raise TenantryError if one is not rolled out."""
    state = deployment.state
    components, history = find_app(state, app)
    encoded_inputs = state.fleet.release_inputs
    inputs = decode_as(encoded_inputs, dict[str, dict[str, ReleaseInputs]]) if encoded_inputs else {}

    async def read_cluster(stored: StoredComponent) -> AppOnCluster:
        if not (inputs_by_release := inputs.get(format_resource_name(stored.component, stored.identity))):
            raise TenantryError(
                f"the state has no values of app {app} on {stored.cluster}. Run pulumi up first."
            )
        client = await exit_stack.enter_async_context(Client(stored.connection))
        client.on_read = deployment.redactor.add_objects
        with client.translate_api_errors():
            await read_cluster_identity(client, stored.identity)
            discovery = await discover_resources(client)
            releases = await _read_releases(client, discovery, stored.owner, inputs_by_release, history)
        return AppOnCluster(stored, client, discovery, releases)

    async with AsyncExitStack() as exit_stack:
        clusters = await gather_all_errors(map(read_cluster, components))
        if not any(cluster.releases for cluster in clusters):
            raise TenantryError(
                f"app {app} has no release record. If it is exported, remove it from the stack file. "
                "Otherwise run pulumi up."
            )
        yield clusters


async def _read_releases(
    client: Client,
    discovery: Discovery,
    owner: str,
    inputs_by_release: Mapping[str, ReleaseInputs],
    history: RevisionHistory,
) -> list[DeployedRelease]:
    refs = {get_record_ref(*key.split("/")): SECRETS for key in inputs_by_release}
    live_records = [
        (decode_release_record(live), live["metadata"]["uid"])
        for ref, live in sorted((await get_objects(client, refs)).items())
        if ownership.get_owner(ref, live) == owner
    ]
    revision_by_digest = {revision.chart_digest: revision for revision in history.revisions}
    chart: Chart | None = None
    for record, _ in live_records:
        inputs = inputs_by_release[record.key]
        is_rolled_out = inputs.digest == record.current.inputs_digest and not record.pending_event
        if not is_rolled_out or inputs.chart_digest not in revision_by_digest:
            raise TenantryError(
                f"the last rollout of release {record.key} on {client.cluster} has not finished on all "
                "targets. Run pulumi up, with the previous spec if the new one fails."
            )
        chart = chart or history.get_chart(revision_by_digest[inputs.chart_digest])
    if not chart:
        return []
    version = await client.send_request("GET", "/version")
    async with open_renderer(chart, client, discovery, version, ()) as renderer:

        async def render_release(record: ReleaseRecord, uid: str) -> DeployedRelease:
            inputs = inputs_by_release[record.key]
            values = Values(inputs.tree, inputs.integer_assignments)
            request = RenderRequest(
                record.release, record.namespace, values, revision=record.current.revision
            )
            run_once = partial(renderer.dry_run_release, request, is_upgrade=record.current.is_upgrade)
            release = (await run_once()).release
            if notes := release["info"].get("notes"):
                release["info"]["notes"] = _mask_generated_lines(
                    notes, (await run_once()).release["info"].get("notes", "")
                )
            return DeployedRelease(record, uid, release)

        return await gather_all_errors(render_release(*item) for item in live_records)


def _mask_generated_lines(notes: str, other_notes: str) -> str:
    """Mask the lines of `notes` that `other_notes`, a second render, lacks: they differ from the release."""
    stable_lines = set(other_notes.split("\n"))
    return "\n".join(
        line if line in stable_lines else "(a line with a generated value)" for line in notes.split("\n")
    )
