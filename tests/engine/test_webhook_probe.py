"""The External Secrets probe of `tenantry status`, on descriptions as each release has stored them."""

import asyncio

import pytest

from tenantry.health.probes import run_probes
from tenantry.health.webhook_probe import COMPONENT_KIND, probe_webhook
from tenantry.kube.client.credentials import Connection
from tenantry.kube.client.discovery import discover_resources
from tenantry.kube.client.http import Client
from tenantry.kube.model.objects import build_policy_input


@pytest.mark.parametrize(
    ("kind", "spec", "expected_health"),
    [
        ("ExternalSecretsBeside", {"expectWebhook": True}, [False]),
        ("ExternalSecretsBeside", {"expectWebhook": False}, [True]),
        ("ExternalSecretsBeside", {}, [False]),  # stored before the key existed
        ("UsageProfile", {}, []),
    ],
)
def test_a_missing_webhook_is_unhealthy_if_it_is_expected(env, kind, spec, expected_health):
    async def run_webhook_probe():
        async with Client(Connection("hub", "hub", env["KUBECONFIG"])) as client:
            probes = {COMPONENT_KIND: probe_webhook}
            return await run_probes(
                client, await discover_resources(client), probes, [build_policy_input(kind, "hub", spec)]
            )

    assert [result.is_healthy for result in asyncio.run(run_webhook_probe())] == expected_health
