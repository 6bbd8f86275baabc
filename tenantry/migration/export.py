"""Transfers an app's releases to Helm: it writes Helm's records, and gives Helm the objects and their fields.

Tenantry's records are deleted last, so an interrupted export can be repeated, or reverted by `pulumi up`.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import partial

from tenantry.errors import TenantryError
from tenantry.helm.output import parse_release
from tenantry.helm.release_history import (
    EXPORT_DESCRIPTION,
    HELM_OWNER,
    HIDDEN_OWNER,
    RECORD_NAME_PREFIX,
    HelmHistory,
    list_histories,
)
from tenantry.helm.release_storage import encode_release
from tenantry.kube.client.http import MERGE_PATCH_CONTENT_TYPE, ApiError, Client
from tenantry.kube.client.listing import list_in_namespaces
from tenantry.kube.client.retry import retry_on_conflict
from tenantry.kube.client.tasks import gather_all_errors, gather_or_cancel, run_for_each
from tenantry.kube.manifests.yaml_writer import format_yaml
from tenantry.kube.model import ownership
from tenantry.kube.model.field_managers import UPDATE_MANAGER, list_entries
from tenantry.kube.model.field_sets import unite_entries
from tenantry.kube.model.objects import (
    HOOK_ANNOTATION,
    SECRETS,
    ApiResource,
    Object,
    ObjectRef,
    get_annotations,
)
from tenantry.kube.model.tool_metadata import (
    HELM_NAME_ANNOTATION,
    HELM_NAMESPACE_ANNOTATION,
    MANAGED_BY_LABEL,
)
from tenantry.migration.deployed_releases import AppOnCluster, DeployedRelease
from tenantry.rollout.release_record import get_record_ref, get_release_key, is_release_record

HELM_MANAGER = "helm"


@dataclass(frozen=True)
class _ReleaseExport:
    release: DeployedRelease
    histories: list[HelmHistory]  # its earlier revisions, hidden or not
    helm_record: Object


async def export_releases(clusters: Sequence[AppOnCluster]) -> list[str]:
    """Transfer the releases on `clusters` to Helm, and return one line for each.

    Nothing is written unless every API server accepts every record.
    """
    plans = await gather_all_errors(map(_plan_cluster, clusters))
    await gather_all_errors(_export_cluster(*pair) for pair in zip(clusters, plans, strict=True))
    return [
        f"cluster {cluster.client.cluster}: release {export.release.record.key} is Helm revision "
        f"{export.helm_record['metadata']['labels']['version']}"
        for cluster, exports in zip(clusters, plans, strict=True)
        for export in exports
    ]


async def _plan_cluster(cluster: AppOnCluster) -> list[_ReleaseExport]:
    client, records = cluster.client, [release.record for release in cluster.releases]
    names, namespaces = {record.release for record in records}, {record.namespace for record in records}

    async def plan_release(release: DeployedRelease) -> _ReleaseExport:
        key = (SECRETS, release.record.namespace, release.record.release)
        own = [item for item in histories if (item.storage_api, item.storage_namespace, item.name) == key]
        revision = max([release.record.revision, *(item.newest_revision + 1 for item in own)])
        export = _ReleaseExport(release, own, _build_helm_record(release, revision))
        await _create_record(client, export, dry_run=True)
        return export

    with client.translate_api_errors():
        owners = (HELM_OWNER, HIDDEN_OWNER) if records else ()
        lists = await gather_or_cancel(list_histories(client, names, namespaces, owner) for owner in owners)
        histories = [history for items in lists for history in items]
        return await gather_all_errors(map(plan_release, cluster.releases))


def _build_helm_record(release: DeployedRelease, revision: int) -> Object:
    """Return the Secret that stores `release` as `revision`, with the objects as Tenantry applied them."""
    record, now = release.record, datetime.now(UTC)
    stored_hooks = {ObjectRef.from_object(body): body for body, _ in record.current.output.hooks}
    hooks = []
    for hook in release.helm_release.get("hooks") or ():
        bodies = (
            stored_hooks.get(ObjectRef.from_object(body)) for body, _ in parse_release({"hooks": [hook]})
        )
        hooks.append(hook | {"manifest": format_yaml(body)} if (body := next(bodies, None)) else hook)
    times = dict.fromkeys(("first_deployed", "last_deployed"), now.isoformat())
    info = {"status": "deployed", "description": EXPORT_DESCRIPTION, **times}
    documents, _ = record.split_duplicates()
    content = release.helm_release | {
        "version": revision,
        "info": release.helm_release["info"] | info,
        "manifest": "".join(f"---\n# Source: {origin}\n{format_yaml(body)}" for body, origin in documents),
        "hooks": hooks,
        "apply_method": "ssa",
    }
    labels = {"owner": HELM_OWNER, "name": record.release, "status": "deployed", "version": str(revision)}
    metadata = {
        "name": f"{RECORD_NAME_PREFIX}{record.release}.v{revision}",
        "namespace": record.namespace,
        "labels": labels | {"createdAt": str(int(now.timestamp()))},
    }
    secret = {"apiVersion": "v1", "kind": "Secret", "type": "helm.sh/release.v1", "metadata": metadata}
    return secret | {"data": encode_release(SECRETS, content)}


async def _create_record(client: Client, export: _ReleaseExport, *, dry_run: bool = False) -> None:
    try:
        await client.apply_object(SECRETS, export.helm_record, create=True, dry_run=dry_run)
    except ApiError as error:
        raise TenantryError(
            f"the Helm record of release {export.release.record.key} is rejected: {error}.",
            cluster=client.cluster,
        ) from None


async def _export_cluster(cluster: AppOnCluster, exports: Sequence[_ReleaseExport]) -> None:
    client, inventory = cluster.client, cluster.stored.record
    selector = ownership.build_owner_selector([inventory.owner])
    keys = {export.release.record.key for export in exports}

    async def write_records(export: _ReleaseExport) -> None:
        await _create_record(client, export)
        for history in export.histories:
            await run_for_each(history.status_by_revision, partial(_restore_revision, client, history))

    async def transfer_kind(api: ApiResource) -> None:
        live_by_ref = await list_in_namespaces(client, api, inventory.namespaces, selector)
        live_objects = (
            live
            for ref, live in live_by_ref.items()
            if ownership.get_owner(ref, live) and not is_release_record(live)
            if get_release_key(live) in keys or not get_release_key(live)
        )
        await run_for_each(list(live_objects), partial(_transfer_object, client, api))

    async def delete_record(export: _ReleaseExport) -> None:
        ref = get_record_ref(export.release.record.namespace, export.release.record.release)
        options = {"preconditions": {"uid": export.release.record_uid}}
        await client.send_request("DELETE", SECRETS.build_path(ref.namespace, ref.name), options)

    with client.translate_api_errors():
        await run_for_each(exports, write_records)
        apis = filter(None, map(cluster.discovery.get_preferred_resource, inventory.kinds if exports else ()))
        await gather_or_cancel(map(transfer_kind, apis))
        await run_for_each(exports, delete_record)


async def _restore_revision(client: Client, history: HelmHistory, revision: int) -> None:
    """Show the record of `revision` to Helm again, as superseded if it was the deployed one."""
    ref = ObjectRef(
        *SECRETS.group_kind, history.storage_namespace, f"{RECORD_NAME_PREFIX}{history.name}.v{revision}"
    )
    labels = {"owner": HELM_OWNER}
    patch: Object = {"metadata": {"labels": labels, "ownerReferences": None}}
    if history.status_by_revision[revision] == "deployed":
        content = (await history.read_release(client, revision)).content
        labels["status"] = content["info"]["status"] = "superseded"
        patch["data"] = encode_release(SECRETS, content)
    await client.patch_object(SECRETS, ref, patch)


async def _transfer_object(client: Client, api: ApiResource, live: Object) -> None:
    ref = api.get_ref(live)

    async def patch_object(current: Object) -> Object:
        return await client.send_request(
            "PATCH",
            api.build_path(ref.namespace, ref.name),
            {"metadata": _build_helm_metadata(current)},
            query={"fieldManager": HELM_MANAGER},
            content_type=MERGE_PATCH_CONTENT_TYPE,
        )

    await retry_on_conflict(partial(client.get, api, ref), patch_object, cached=live)


def _build_helm_metadata(live: Object) -> Object:
    """Return the patch that gives `live` Helm's ownership metadata and field manager, instead of ours."""
    labels: Object = dict.fromkeys((ownership.OWNER_LABEL, ownership.APP_LABEL))
    annotations: Object = dict.fromkeys((*ownership.ANNOTATIONS, ownership.RELEASE_ANNOTATION))
    namespace, _, name = get_release_key(live).partition("/")
    if name and HOOK_ANNOTATION not in get_annotations(live):
        labels[MANAGED_BY_LABEL] = "Helm"
        annotations |= {HELM_NAME_ANNOTATION: name, HELM_NAMESPACE_ANNOTATION: namespace}
    helm_entry = {"manager": HELM_MANAGER, "operation": "Apply"}
    transferred = [
        entry
        for entry in list_entries(live)
        if entry.get("manager") in (ownership.FIELD_MANAGER, UPDATE_MANAGER)
        or helm_entry.items() <= entry.items()
        if not entry.get("subresource")
    ]
    entries = [entry for entry in list_entries(live) if entry not in transferred]
    entries += [last | helm_entry | {"fieldsV1": unite_entries(transferred)} for last in transferred[-1:]]
    version = live["metadata"]["resourceVersion"]
    return {
        "labels": labels,
        "annotations": annotations,
        "managedFields": entries,
        "resourceVersion": version,
    }
