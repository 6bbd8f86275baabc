"""Diagnoses why an object is not ready, or is still terminating."""

from contextlib import suppress

from tenantry.errors import TenantryError
from tenantry.kube.client.http import Client
from tenantry.kube.model.objects import (
    NAMESPACE,
    PODS,
    WORKSPACE,
    ApiResource,
    Object,
    ObjectRef,
    get_nested,
    is_terminating,
)
from tenantry.kube.model.readiness import get_pod_error
from tenantry.kube.model.stages import WORKLOAD_KINDS
from tenantry.kube.status.pods import list_pods

EVENTS = ApiResource("", "v1", "Event", "events", True)


async def diagnose_unready_object(client: Client, ref: ObjectRef, live: Object) -> str:
    """Return a suffix for the readiness message of `ref`: a pod error of `live`, its last warning, or ""."""
    with suppress(TenantryError):  # a failed diagnosis must not mask the result of the wait
        if ref.group_kind in WORKLOAD_KINDS and (
            labels := get_nested(live, "spec", "template", "metadata", "labels")
        ):
            for pod in await list_pods(client, ref.namespace, labels):
                if not is_terminating(pod) and (pod_error := get_pod_error(pod)):
                    return f"; {PODS.get_ref(pod)}: {pod_error}"
        query = {"fieldSelector": f"involvedObject.uid={live['metadata']['uid']},type=Warning"}
        events, _ = await client.list_objects(EVENTS, ref.namespace or "default", query)
        if events:
            last_event = max(events, key=lambda event: event.get("lastTimestamp") or "")
            return f"; {last_event.get('reason')}: {last_event.get('message')}"
    return ""


def diagnose_pending_deletion(ref: ObjectRef, live: Object) -> str:
    """Return a description of the finalizers and conditions of `live` that block the deletion of `ref`."""
    causes = []
    if finalizers := live["metadata"].get("finalizers"):
        causes.append(f"it waits for finalizer {', '.join(finalizers)}")
    if blocking_status := {NAMESPACE: "True", WORKSPACE: "False"}.get(ref.group_kind):
        conditions = get_nested(live, "status", "conditions") or []
        causes += [
            condition["message"]
            for condition in conditions
            if condition["status"] == blocking_status and condition.get("message")
        ]
    return "; ".join(causes) or "it is still terminating"
