"""Probes ESO's admission webhook. With `failurePolicy: Ignore`, an outage is otherwise undetectable."""

from tenantry.health.probes import ProbeResult
from tenantry.kube.client.discovery import Discovery
from tenantry.kube.client.http import ApiError, Client
from tenantry.kube.model.objects import Object

COMPONENT_KIND = "ExternalSecretsBeside"


async def probe_webhook(client: Client, discovery: Discovery, spec: Object) -> ProbeResult:
    """Probe the webhook with `client` and `discovery`. No response is unhealthy if `spec` expects one."""
    result = await _send_invalid_object(client, discovery)
    return result if spec.get("expectWebhook", True) else result._replace(is_healthy=True)


async def _send_invalid_object(client: Client, discovery: Discovery) -> ProbeResult:
    """Dry-run an ExternalSecret without data, which the schema accepts and the webhook must reject."""
    if not (api := discovery.get_preferred_resource(("external-secrets.io", "ExternalSecret"))):
        return ProbeResult(False, "the webhook cannot be probed, as ExternalSecrets are not served")
    body = {"apiVersion": api.api_version, "kind": api.kind, "metadata": {"generateName": "tenantry-"}}
    try:
        spec = {"secretStoreRef": {"name": "none"}}
        await client.send_request(
            "POST", api.build_path("kube-system"), body | {"spec": spec}, query={"dryRun": "All"}
        )
    except ApiError as error:
        if 'external-secrets.io" denied the request' in str(error):
            return ProbeResult(True, "the webhook responds")
        return ProbeResult(False, f"the webhook does not respond: {error}")
    return ProbeResult(
        False, "the webhook does not respond, so ESO's objects are admitted without validation"
    )
