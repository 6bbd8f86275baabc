"""Prepares objects for a delete with propagationPolicy Orphan."""

from collections.abc import Collection

from tenantry.errors import ObjectError
from tenantry.kube.apply.batch import run_batch
from tenantry.kube.client.http import Client
from tenantry.kube.model.change import Change, ProgressCallback
from tenantry.kube.model.objects import CRD, GroupKind, Object, is_terminating
from tenantry.kube.status.wait import wait_until_drained

ZERO_REPLICAS = {"replicas": 0}
# Orphaned pods would keep running, so the controller must stop them first.
DRAIN_SPECS: dict[GroupKind, Object] = {
    ("", "ReplicationController"): ZERO_REPLICAS,
    ("apps", "Deployment"): ZERO_REPLICAS,
    ("apps", "ReplicaSet"): ZERO_REPLICAS,
    ("apps", "StatefulSet"): {
        **ZERO_REPLICAS,
        "persistentVolumeClaimRetentionPolicy": {"whenScaled": "Retain"},
    },
    ("apps", "DaemonSet"): {"template": {"spec": {"nodeSelector": {"tenantry/drained": "true"}}}},
    ("batch", "Job"): {"suspend": True},
}


async def prepare_orphaning(
    client: Client, deletes: Collection[Change], progress: ProgressCallback
) -> list[ObjectError]:
    """Prepare the `deletes` that orphan their dependents, and return the errors.

    Drain each workload of its pods, and add the `orphan` finalizer to each CRD.
    """
    draining: list[Change] = []

    async def prepare_object(change: Change) -> None:
        live = await client.get(change.api, change.ref)
        if live is None or live["metadata"]["uid"] != change.uid or is_terminating(live):
            return
        patch: Object = {"metadata": {"uid": change.uid}}
        if change.ref.group_kind == CRD:  # the delete handler for CRDs ignores propagationPolicy
            patch["metadata"]["finalizers"] = sorted({*live["metadata"].get("finalizers", ()), "orphan"})
        else:
            patch["spec"] = DRAIN_SPECS[change.ref.group_kind]
            draining.append(change)
        await client.patch_object(change.api, change.ref, patch)

    orphaning_deletes = [
        change for change in deletes if change.orphan_reason and change.ref.group_kind in (CRD, *DRAIN_SPECS)
    ]
    errors = await run_batch(client, orphaning_deletes, prepare_object, progress, "draining")
    return errors + await wait_until_drained(client, draining, progress)
