"""Lists the pods of a workload."""

from collections.abc import Mapping

from tenantry.kube.client.http import Client
from tenantry.kube.model.objects import PODS, Object


async def list_pods(client: Client, namespace: str, labels: Mapping[str, str]) -> list[Object]:
    """Return the pods in `namespace` that have all `labels`, newest first."""
    selector = ",".join(f"{key}={value}" for key, value in labels.items())
    pods, _ = await client.list_objects(PODS, namespace, {"labelSelector": selector})
    return sorted(pods, key=lambda pod: pod["metadata"]["creationTimestamp"], reverse=True)
