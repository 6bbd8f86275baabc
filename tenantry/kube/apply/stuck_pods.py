"""Deletes the pods that keep a StatefulSet from rolling out.

Its controller replaces no pod while one is not ready, not even the broken pod of a corrected revision.
"""

from collections.abc import Collection
from contextlib import suppress

from tenantry.kube.client.http import ApiError, Client
from tenantry.kube.client.tasks import run_for_each
from tenantry.kube.model.change import Action, Change, ProgressCallback
from tenantry.kube.model.objects import (
    PODS,
    STATEFUL_SET,
    Object,
    get_condition,
    get_labels,
    get_nested,
    is_terminating,
)
from tenantry.kube.model.readiness import get_pod_error
from tenantry.kube.status.pods import list_pods
from tenantry.kube.status.wait import wait_until_observed


async def delete_stuck_pods(client: Client, changes: Collection[Change], progress: ProgressCallback) -> None:
    """Delete the stuck pods of each StatefulSet among `changes` that existed before the run."""
    candidates = [
        change
        for change in changes
        if change.ref.group_kind == STATEFUL_SET and change.action not in (Action.CREATE, Action.REPLACE)
    ]

    async def delete_pods(change: Change) -> None:
        if await wait_until_observed(client, [change], progress):
            return
        with suppress(ApiError):  # without these permissions, the wait reports the pod
            live = await client.get(change.api, change.ref)
            labels = get_nested(live, "spec", "selector", "matchLabels")
            pods = await list_pods(client, change.ref.namespace, labels or {})
            for pod in (pod for pod in pods if live and is_stuck_pod(pod, live)):
                progress(f"deleting {PODS.get_ref(pod)}, which is not ready and has a superseded revision")
                path = PODS.build_path(change.ref.namespace, pod["metadata"]["name"])
                await client.send_request("DELETE", path, {"preconditions": {"uid": pod["metadata"]["uid"]}})

    await run_for_each(candidates, delete_pods)


def is_stuck_pod(pod: Object, stateful_set: Object) -> bool:
    """Return whether `stateful_set` is due to replace `pod`, but would first wait for it to become ready.

    A pod of the last complete revision may only be starting, so it must also have an error.
    """
    owner_uids = [owner["uid"] for owner in pod["metadata"].get("ownerReferences", ())]
    if stateful_set["metadata"]["uid"] not in owner_uids or is_terminating(pod):
        return False
    strategy, status = stateful_set["spec"]["updateStrategy"], stateful_set["status"]
    first_ordinal = (get_nested(strategy, "rollingUpdate", "partition") or 0) + (
        get_nested(stateful_set, "spec", "ordinals", "start") or 0
    )
    revision = get_labels(pod).get("controller-revision-hash")
    return (
        strategy["type"] == "RollingUpdate"
        and int(pod["metadata"]["name"].rpartition("-")[2]) >= first_ordinal
        and get_condition(pod, "Ready").get("status") != "True"
        and revision != status.get("updateRevision")
        and (revision != status.get("currentRevision") or bool(get_pod_error(pod)))
    )
