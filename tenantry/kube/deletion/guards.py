"""Rules that forbid a delete. Each returns the reason why an object is retained, or None."""

import re
from collections import defaultdict
from collections.abc import Collection, Mapping

from tenantry.kube.client.discovery import Discovery
from tenantry.kube.client.http import ApiError, Client
from tenantry.kube.client.listing import list_in_namespaces
from tenantry.kube.client.tasks import gather_or_cancel
from tenantry.kube.deletion.owner_graph import get_owner_kind, get_owner_references
from tenantry.kube.model import ownership
from tenantry.kube.model.deletion_policy import DeletionPolicy, follows_namespace, get_deletion_policy
from tenantry.kube.model.objects import (
    API_BINDING,
    CRD,
    HOOK_ANNOTATION,
    NAMESPACE,
    PVC,
    SECRET,
    WORKSPACE,
    ApiResource,
    Object,
    ObjectRef,
    get_annotations,
    get_nested,
    is_terminating,
)
from tenantry.kube.model.stages import WORKLOAD_KINDS, Stage, get_stage

KEEP_ANNOTATION = {"helm.sh/resource-policy": "keep"}
VOLUME_KINDS = (PVC, ("", "PersistentVolume"))
DATA_KINDS = (*VOLUME_KINDS, NAMESPACE, CRD, WORKSPACE, API_BINDING)  # deleting one can destroy data
CLAIM_TEMPLATE_KINDS = (("", "Pod"), ("apps", "StatefulSet"))
WORKLOAD_CHILD_KINDS = (("", "Pod"), ("apps", "ReplicaSet"), ("apps", "ControllerRevision"))
SYSTEM_NAMESPACES = ("default", "kube-system", "kube-public", "kube-node-lease")
# Kubernetes creates these objects in every namespace.
NAMESPACE_DEFAULT_OBJECTS = (("", "ServiceAccount", "default"), ("", "ConfigMap", "kube-root-ca.crt"))


def is_namespace_default(ref: ObjectRef) -> bool:
    """Return whether `ref` is an object that Kubernetes creates in every namespace."""
    return (ref.group, ref.kind, ref.name) in NAMESPACE_DEFAULT_OBJECTS


def get_orphan_reason(ref: ObjectRef, live: Object) -> str | None:
    """Return why `live`, the object at `ref`, must be orphaned, or None. No other object is considered."""
    if is_terminating(live):
        return None
    if reason := get_retention_reason(ref, live):
        return reason
    return None if ownership.has_own_field_manager(live) else "another client has recreated it"


def get_retention_reason(ref: ObjectRef, live: Object) -> str | None:
    """Return why `live`, the object at `ref`, is retained regardless of who created it, or None.

    This applies both to a retired object and to a dependent of a deleted object.
    """
    if ref.group_kind in (*VOLUME_KINDS, API_BINDING) or (
        ref.group_kind == WORKSPACE and get_deletion_policy(live) != DeletionPolicy.DELETE
    ):
        return "it holds data"
    if ref.group_kind == NAMESPACE and ref.name in SYSTEM_NAMESPACES:
        return "it is a system namespace"
    if KEEP_ANNOTATION.items() <= get_annotations(live).items():
        return "it has helm.sh/resource-policy: keep"
    return None


def is_controller_managed(ref: ObjectRef, live: Object) -> bool:
    """Return whether Kubernetes created `live`, the object at `ref`, for a workload or a Service."""
    owner_kinds = set(map(get_owner_kind, get_owner_references(live)))
    if ref.group_kind == ("discovery.k8s.io", "EndpointSlice"):
        return not owner_kinds.isdisjoint([("", "Service"), ("", "Endpoints")])
    return ref.group_kind in WORKLOAD_CHILD_KINDS and bool(owner_kinds) and owner_kinds <= WORKLOAD_KINDS


def is_disposable_claim(claim_name: str, owner: Object) -> bool:
    """Return whether `owner`, a Pod or a StatefulSet, specifies that `claim_name` is deleted with it."""
    owner_name = owner["metadata"]["name"]
    if owner["kind"] == "Pod":
        volumes = get_nested(owner, "spec", "volumes") or []
        return any(
            "ephemeral" in volume and claim_name == f"{owner_name}-{volume['name']}" for volume in volumes
        )
    prefixes = [
        f"{template['metadata']['name']}-{owner_name}"
        for template in get_nested(owner, "spec", "volumeClaimTemplates") or []
    ]
    return bool(describe_claim_deletion(owner)) and re.sub(r"-\d+$", "", claim_name) in prefixes


def has_ephemeral_claim_name(live: Object) -> bool:
    """Return whether the metadata of `live` matches a generic ephemeral claim, without reading its Pod."""
    return any(
        get_owner_kind(owner) == ("", "Pod")
        and owner.get("controller")
        and live["metadata"]["name"].startswith(f"{owner['name']}-")
        for owner in get_owner_references(live)
    )


def mounts_claim(workload: Object) -> bool:
    """Return whether the pod spec of `workload` has a persistentVolumeClaim volume."""
    spec = get_nested(workload, "spec", "jobTemplate", "spec") or workload["spec"]
    pod_spec = get_nested(spec, "template", "spec") or spec
    return any("persistentVolumeClaim" in volume for volume in pod_spec.get("volumes") or [])


def describe_claim_deletion(live: Object) -> str:
    """Return a note for the plan if the retention policy of `live` deletes its claims, or else ""."""
    policy = get_nested(live, "spec", "persistentVolumeClaimRetentionPolicy", "whenDeleted")
    return "and its claims, as its retention policy specifies" if policy == "Delete" else ""


def holds_data(ref: ObjectRef, body: Object, live: Object) -> bool:
    """Return whether recreating `live`, the object at `ref`, could lose data that `body` does not declare."""
    if ref.group_kind in (SECRET, ("", "ConfigMap")):
        applied_fields = ownership.get_applied_fields(live)
        return any(
            key not in (body.get(section) or {})
            and get_nested(applied_fields, f"f:{section}", f"f:{key}") is None
            for section in ("data", "binaryData")
            for key in live.get(section) or {}
        )
    if ref.group_kind == ("apps", "StatefulSet"):
        return bool(get_nested(live, "spec", "volumeClaimTemplates"))
    has_keep_policy = KEEP_ANNOTATION.items() <= get_annotations(live).items()
    return (
        has_keep_policy
        or ref.group_kind in VOLUME_KINDS
        or get_stage(ref.group_kind) is Stage.CUSTOM_RESOURCES
    )


def survives_deletion(
    ref: ObjectRef, live: Object, deleted_uids: Mapping[ObjectRef, str], discovery: Discovery
) -> bool:
    """Return whether `live`, the object at `ref` in an owned Namespace, outlives `deleted_uids`.

    `discovery` determines whether each of its owners is namespaced.
    """
    is_deleted = deleted_uids.get(ref) == live["metadata"]["uid"]
    if ref.group_kind == PVC:  # it may have been detached since it was planned
        return not (is_deleted and (is_terminating(live) or get_owner_references(live)))
    if is_deleted or is_namespace_default(ref):
        return False
    if follows_namespace(live) and ownership.get_owner(ref, live):
        return False
    if is_terminating(live) or (ref.kind == "Endpoints" and ref._replace(kind="Service") in deleted_uids):
        return False
    if ownership.get_owner(ref, live) or KEEP_ANNOTATION.items() <= get_annotations(live).items():
        return True  # it is detached from an owner that is deleted
    # An owner in the namespace is checked separately, so only an owner outside it retains its dependents.
    owners = live["metadata"].get("ownerReferences") or []
    for owner in owners:
        api = discovery.get_preferred_resource((owner["apiVersion"].rpartition("/")[0], owner["kind"]))
        if not api or not (
            api.namespaced or ObjectRef(api.group, api.kind, "", owner["name"]) in deleted_uids
        ):
            return True
    return not owners


async def find_claim_secrets(
    client: Client, discovery: Discovery, pruned_objects: Mapping[ObjectRef, Object]
) -> dict[ObjectRef, str]:
    """Return a retention reason for each hook Secret in `pruned_objects` whose namespace has a claim.

    Helm does not delete a hook's Secret, and charts rely on that to keep the password of retained data.
    """
    secret_refs = [
        ref
        for ref, live in pruned_objects.items()
        if ref.group_kind == SECRET and HOOK_ANNOTATION in get_annotations(live)
    ]
    api = discovery.get_preferred_resource(PVC)
    claims = (
        await list_in_namespaces(client, api, {ref.namespace for ref in secret_refs}, metadata_only=True)
        if api
        else {}
    )
    claim_namespaces = {claim.namespace for claim in claims}
    return {
        ref: "a hook created it, and its namespace has a retained claim"
        for ref in secret_refs
        if ref.namespace in claim_namespaces
    }


async def find_prerequisites_in_use(
    client: Client,
    discovery: Discovery,
    deleted_uids: Mapping[ObjectRef, str],
    declared_refs: Collection[ObjectRef] = (),
    deleted_namespaces: Collection[str] = (),
) -> dict[ObjectRef, str]:
    """Return a reason for each CRD and Namespace in `deleted_uids` that other objects still use.

    The objects in `declared_refs` count as existing. `deleted_namespaces` will already have been deleted.
    """
    namespaces = {
        ref.name: ref
        for ref in deleted_uids
        if ref.group_kind == NAMESPACE and ref.name not in deleted_namespaces
    }
    api_by_crd_name = {f"{api.plural}.{api.group}": api for api in discovery.deletable_resources}
    crds = {ref: api_by_crd_name.get(ref.name) for ref in deleted_uids if ref.group_kind == CRD}
    contents: defaultdict[ObjectRef, set[ObjectRef]] = defaultdict(set)
    unknown_causes = {crd: "its kind is not served" for crd, api in crds.items() if not api}
    if discovery.unavailable_groups:
        unknown_causes |= dict.fromkeys(
            namespaces.values(), f"{min(discovery.unavailable_groups)} is unavailable"
        )

    async def list_namespaced_objects(api: ApiResource) -> None:
        try:
            live_objects = await list_in_namespaces(client, api, namespaces, metadata_only=True)
        except ApiError as error:
            live_objects = {}
            if error.code != 404:
                unknown_causes.update(dict.fromkeys(namespaces.values(), f"{api.plural} cannot be listed"))
        for ref, live in live_objects.items():
            if survives_deletion(ref, live, deleted_uids, discovery):
                contents[namespaces[ref.namespace]].add(ref)

    async def list_custom_resources(crd: ObjectRef, api: ApiResource) -> None:
        try:
            items, _ = await client.list_objects(api, metadata_only=True)
        except ApiError:
            items, unknown_causes[crd] = [], f"{api.plural} cannot be listed"
        remaining_refs = (
            api.get_ref(item)
            for item in items
            if deleted_uids.get(api.get_ref(item)) != item["metadata"]["uid"]
        )
        contents[crd] |= {ref for ref in remaining_refs if ref.namespace not in deleted_namespaces}
        contents[crd] |= {ref for ref in declared_refs if ref.group_kind == api.group_kind}

    for ref in declared_refs:
        if ref.namespace in namespaces:
            contents[namespaces[ref.namespace]].add(ref)
    namespaced_apis = [
        api for api in discovery.deletable_resources if namespaces and api.namespaced and api.kind != "Event"
    ]
    await gather_or_cancel(
        [
            *map(list_namespaced_objects, namespaced_apis),
            *(list_custom_resources(crd, api) for crd, api in crds.items() if api),
        ]
    )
    reasons = {ref: f"it may be in use, as {cause}" for ref, cause in unknown_causes.items()}
    for prerequisite, refs in contents.items():
        if refs:
            suffix = f" and {len(refs) - 3:,} more" if len(refs) > 3 else ""
            reasons[prerequisite] = f"it is in use by {', '.join(map(str, sorted(refs)[:3]))}{suffix}"
    return reasons
