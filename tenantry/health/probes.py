"""Component-specific health checks, for what the status of a component's objects does not show."""

from collections.abc import Awaitable, Callable, Iterable, Mapping
from typing import NamedTuple

from tenantry.kube.client.discovery import Discovery
from tenantry.kube.client.http import Client
from tenantry.kube.model.objects import Object


class ProbeResult(NamedTuple):
    is_healthy: bool
    message: str


# The third argument is the `spec` of the component's description, as stored in the state.
Probe = Callable[[Client, Discovery, Object], Awaitable[ProbeResult]]
Probes = Mapping[str, Probe]  # by the kind of the description


async def run_probes(
    client: Client, discovery: Discovery, probes: Probes, descriptions: Iterable[Object]
) -> list[ProbeResult]:
    """Run `probes` with `client` and `discovery` on the `descriptions` of their kinds; return the results."""
    results = []
    for description in descriptions:
        if probe := probes.get(description["kind"]):
            results.append(await probe(client, discovery, description["spec"]))
    return results
