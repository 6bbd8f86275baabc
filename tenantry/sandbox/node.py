"""The fake node. It runs no containers and stores no data: it only reports the status that a real node would.

Pods become Ready, Pods of Jobs and Helm hooks succeed, and an image tagged `broken` fails to pull. A
PersistentVolumeClaim without a storage class gets a volume, and a LoadBalancer Service gets a loopback
address. Pods get no IP address, so nothing connects to them.
"""

import asyncio
import sys
from collections.abc import Awaitable, Callable
from datetime import UTC, datetime

from tenantry.errors import TenantryError
from tenantry.kube.client.credentials import Connection
from tenantry.kube.client.http import MERGE_PATCH_CONTENT_TYPE, ApiError, Client
from tenantry.kube.client.watch import LISTED, list_and_watch
from tenantry.kube.model.objects import (
    HOOK_ANNOTATION,
    PODS,
    ApiResource,
    Object,
    get_annotations,
    get_nested,
    is_terminating,
)

NODE_NAME = "stand-in"
NODES = ApiResource("", "v1", "Node", "nodes", False)
VOLUMES = ApiResource("", "v1", "PersistentVolume", "persistentvolumes", False)
CLAIMS = ApiResource("", "v1", "PersistentVolumeClaim", "persistentvolumeclaims", True)
SERVICES = ApiResource("", "v1", "Service", "services", True)

Handler = Callable[[Client, Object], Awaitable[None]]


def build_pod_status(pod: Object) -> Object:
    """Return the status that a kubelet would report for `pod`."""
    spec = pod["spec"]
    created_at = pod["metadata"]["creationTimestamp"]
    has_broken_image = any(
        _has_broken_image(container) for container in [*spec["containers"], *spec.get("initContainers", [])]
    )
    is_job_pod = any(owner["kind"] == "Job" for owner in pod["metadata"].get("ownerReferences", []))
    runs_to_completion = is_job_pod or HOOK_ANNOTATION in get_annotations(pod)
    phase = "Pending" if has_broken_image else "Succeeded" if runs_to_completion else "Running"
    is_ready = phase == "Running"

    def build_container_status(container: Object, is_finished: bool) -> Object:
        state: Object = {"running": {"startedAt": created_at}}
        if _has_broken_image(container):
            message = f'Back-off pulling image "{container["image"]}"'
            state = {"waiting": {"reason": "ImagePullBackOff", "message": message}}
        elif has_broken_image:
            state = {"waiting": {"reason": "ContainerCreating"}}
        elif is_finished:
            state = {"terminated": {"exitCode": 0, "reason": "Completed", "finishedAt": created_at}}
        identity_fields = {"name": container["name"], "image": container["image"], "imageID": ""}
        return {**identity_fields, "ready": is_ready, "restartCount": 0, "state": state}

    now = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
    conditions = {
        "PodScheduled": True,
        "Initialized": not has_broken_image,
        "ContainersReady": is_ready,
        "Ready": is_ready,
    }
    return {
        "phase": phase,
        "startTime": created_at,
        "conditions": [
            {"type": name, "status": str(value), "lastTransitionTime": now}
            for name, value in conditions.items()
        ],
        "initContainerStatuses": [
            build_container_status(container, True) for container in spec.get("initContainers", [])
        ],
        "containerStatuses": [
            build_container_status(container, runs_to_completion) for container in spec["containers"]
        ],
    }


def _has_broken_image(container: Object) -> bool:
    return str(container["image"]).partition("@")[0].endswith(":broken")


async def _sync_pod(client: Client, pod: Object) -> None:
    metadata, status = pod["metadata"], pod["status"]
    url = PODS.build_path(metadata["namespace"], metadata["name"])
    images = [container["image"] for container in pod["spec"]["containers"]]
    if is_terminating(pod):
        if metadata.get("deletionGracePeriodSeconds"):
            options = {"gracePeriodSeconds": 0, "preconditions": {"uid": metadata["uid"]}}
            await client.send_request("DELETE", url, options)
    elif not pod["spec"].get("nodeName"):
        binding = {"metadata": {"name": metadata["name"]}, "target": {"kind": "Node", "name": NODE_NAME}}
        await client.send_request("POST", f"{url}/binding", binding)
    elif images != [container["image"] for container in status.get("containerStatuses", [])]:
        await client.send_request(
            "PATCH", f"{url}/status", {"status": build_pod_status(pod)}, content_type=MERGE_PATCH_CONTENT_TYPE
        )


async def _provision_volume(client: Client, claim: Object) -> None:
    metadata, spec = claim["metadata"], claim["spec"]
    if is_terminating(claim) or any(spec.get(key) for key in ("volumeName", "storageClassName", "selector")):
        return
    volume = {
        "accessModes": spec["accessModes"],
        "capacity": spec["resources"]["requests"],
        "volumeMode": spec["volumeMode"],
        "claimRef": {key: metadata[key] for key in ("namespace", "name", "uid")},
        "csi": {"driver": NODE_NAME, "volumeHandle": metadata["uid"]},
    }
    await client.send_request(
        "POST", VOLUMES.build_path(), {"metadata": {"name": f"pvc-{metadata['uid']}"}, "spec": volume}
    )


async def _assign_load_balancer_ip(client: Client, service: Object) -> None:
    spec, metadata = service["spec"], service["metadata"]
    is_default_load_balancer = spec["type"] == "LoadBalancer" and not spec.get("loadBalancerClass")
    if is_default_load_balancer and not get_nested(service, "status", "loadBalancer", "ingress"):
        patch = {"status": {"loadBalancer": {"ingress": [{"ip": spec["clusterIP"]}]}}}
        url = f"{SERVICES.build_path(metadata['namespace'], metadata['name'])}/status"
        await client.send_request("PATCH", url, patch, content_type=MERGE_PATCH_CONTENT_TYPE)


async def _run_controller(client: Client, api: ApiResource, handler: Handler) -> None:
    async def handle_object(obj: Object) -> None:
        try:
            await handler(client, obj)
        except ApiError as error:  # the object was modified or deleted, so another event follows
            print(f"{api.get_ref(obj)}: {error}", flush=True)

    while True:
        try:
            async with asyncio.TaskGroup() as tasks:
                async for event, obj in list_and_watch(client, api):
                    if event != "DELETED":
                        for item in obj["items"] if event == LISTED else [obj]:
                            tasks.create_task(handle_object(item))
        except* TenantryError as error_group:
            print(error_group.exceptions[0], flush=True)
        await asyncio.sleep(1)


async def run(connection: Connection) -> None:
    """Register the Node through `connection`, then handle Pod, claim and Service events until cancelled."""
    labels = {"kubernetes.io/hostname": NODE_NAME, "kubernetes.io/os": "linux"}
    node = {"apiVersion": "v1", "kind": "Node", "metadata": {"name": NODE_NAME, "labels": labels}}
    async with Client(connection) as client:
        await client.apply_object(NODES, node)
        ready_patch = {"status": {"conditions": [{"type": "Ready", "status": "True", "reason": "StandIn"}]}}
        await client.send_request(
            "PATCH",
            f"{NODES.build_path(name=NODE_NAME)}/status",
            ready_patch,
            content_type=MERGE_PATCH_CONTENT_TYPE,
        )
        await client.patch_object(NODES, NODES.get_ref(node), {"spec": {"taints": None}})
        await asyncio.gather(
            _run_controller(client, PODS, _sync_pod),
            _run_controller(client, CLAIMS, _provision_volume),
            _run_controller(client, SERVICES, _assign_load_balancer_ip),
        )


if __name__ == "__main__":
    kubeconfig, cluster = sys.argv[1:]
    asyncio.run(run(Connection(cluster, cluster, kubeconfig)))
