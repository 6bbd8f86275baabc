"""`tenantry status`: the health and drift of each component on each cluster."""

from collections.abc import Iterator, Sequence
from itertools import groupby
from textwrap import indent

import msgspec

from tenantry.errors import MAX_REPORTED_ERRORS, TenantryError
from tenantry.health.drift import detect_drift
from tenantry.health.probes import Probes, run_probes
from tenantry.kube.client.discovery import Discovery, discover_resources, read_cluster_identity
from tenantry.kube.client.http import Client
from tenantry.kube.client.tasks import gather_or_cancel
from tenantry.kube.diff.formatting import escape_unprintable, format_table, format_unverified
from tenantry.kube.status.diagnostics import diagnose_unready_object
from tenantry.kube.status.health import check_objects
from tenantry.state.deployed import DeployedComponent
from tenantry.state.reader import Deployment
from tenantry.state.records import HoldReason

EXIT_HEALTHY, EXIT_UNKNOWN, EXIT_UNHEALTHY = 0, 1, 3  # 2 is for a usage error


class ComponentStatus(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    cluster: str = msgspec.field(name="cluster")
    component: str = msgspec.field(name="component")
    object_count: int = msgspec.field(name="objects")
    health: str = msgspec.field(name="health")  # healthy, unverified, unhealthy, unknown, or a HoldReason
    drift: int | None = msgspec.field(name="drift", default=None)
    details: list[str] = msgspec.field(name="details", default_factory=list)
    units: list[str] = msgspec.field(name="units", default_factory=list)


async def read_component_statuses(deployment: Deployment, probes: Probes) -> list[ComponentStatus]:
    """Return the status of each component of `deployment` on each cluster, with the results of `probes`."""
    components_by_cluster = (
        list(group) for _, group in groupby(deployment.components, key=lambda component: component.cluster)
    )
    statuses_by_cluster = await gather_or_cancel(
        _read_cluster_statuses(components, probes) for components in components_by_cluster
    )
    return [status for statuses in statuses_by_cluster for status in statuses]


def compute_exit_code(deployment: Deployment, statuses: Sequence[ComponentStatus]) -> int:
    """Return the exit code for `statuses`. Drift or an incomplete `deployment` counts as unhealthy."""
    if any(status.health == "unknown" for status in statuses):
        return EXIT_UNKNOWN
    is_healthy = all(
        status.health in ("healthy", "unverified", HoldReason.SKIPPED, HoldReason.SUSPENDED)
        and not status.drift
        for status in statuses
    )
    return EXIT_HEALTHY if is_healthy and deployment.is_complete else EXIT_UNHEALTHY


def format_status(deployment: Deployment, statuses: Sequence[ComponentStatus]) -> Iterator[str]:
    """Yield a table of `statuses`, a warning if `deployment` is incomplete, and each component's details."""
    table_rows = (
        (
            status.cluster,
            status.component,
            f"{status.object_count:,}",
            status.health,
            "?" if status.drift is None else f"{status.drift:,}" if status.drift else "none",
        )
        for status in statuses
    )
    yield from format_table([("CLUSTER", "COMPONENT", "OBJECTS", "HEALTH", "DRIFT"), *table_rows])
    if not deployment.is_complete:
        yield "\nThe last `pulumi up` has not finished, so drift is relative to the state before that update."
    elif selection := deployment.state.deployed.selection:
        yield f"\nThe last `pulumi up` was partial ({selection}), so other units may have pending changes."
    if suspended_units := deployment.state.deployed.suspended_units:
        yield f"\nSuspended: {', '.join(suspended_units)}."
    reported_errors = set[str]()
    for status in statuses:
        if details := "\n".join(detail for detail in status.details if detail not in reported_errors):
            yield f"\n{status.component} on {status.cluster}\n{indent(details, '  ')}"
        reported_errors.update(status.details if status.health == "unknown" else ())


async def _read_cluster_statuses(
    components: list[DeployedComponent], probes: Probes
) -> list[ComponentStatus]:
    if all(component.is_excluded for component in components):
        return [_build_status(component, str(component.hold_reason)) for component in components]
    try:
        async with Client(components[0].connection) as client:
            await read_cluster_identity(client, components[0].stored.identity)
            with client.translate_api_errors():
                discovery = await discover_resources(client)
            return await gather_or_cancel(
                _read_component_status(client, discovery, component, probes) for component in components
            )
    except TenantryError as error:
        return [_build_status(component, "unknown", None, str(error)) for component in components]


async def _read_component_status(
    client: Client, discovery: Discovery, component: DeployedComponent, probes: Probes
) -> ComponentStatus:
    if component.is_excluded:
        return _build_status(component, str(component.hold_reason))
    try:
        with client.translate_api_errors():
            report = await detect_drift(client, discovery, component)
            states = await check_objects(client, discovery, report.live, component.rules)
    except TenantryError as error:
        return _build_status(component, "unknown", None, str(error))
    unhealthy_objects = sorted((ref, state) for ref, state in states.items() if state.is_unhealthy)
    reported_objects = unhealthy_objects[:MAX_REPORTED_ERRORS]
    causes = await gather_or_cancel(
        diagnose_unready_object(client, ref, report.live[ref]) for ref, _ in reported_objects
    )
    details = [
        escape_unprintable(f"{ref} is not ready: {readiness.detail}{cause}")
        for (ref, readiness), cause in zip(reported_objects, causes, strict=True)
    ]
    details.append(
        format_unverified(
            f"cluster {component.cluster}",
            sorted(ref for ref, state in states.items() if not state.is_unhealthy),
        )
    )
    descriptions = component.get_policy_inputs()
    probe_results = await run_probes(client, discovery, probes, descriptions)
    details += [escape_unprintable(result.message) for result in probe_results]
    is_healthy = (
        not unhealthy_objects
        and not report.planning_error
        and all(result.is_healthy for result in probe_results)
    )
    health = component.hold_reason or (
        "unhealthy" if not is_healthy else "unverified" if states else "healthy"
    )
    return _build_status(
        component, health, report.drift_count, *details, report.format_details(component.cluster)
    )


def _build_status(
    deployed: DeployedComponent, health: str, drift_count: int | None = None, *details: str
) -> ComponentStatus:
    redacted_details = [deployed.redactor.redact_text(detail) for detail in details if detail]
    return ComponentStatus(
        deployed.cluster,
        deployed.component,
        len(deployed.objects),
        health,
        drift_count,
        redacted_details,
        [node.unit for node in deployed.nodes if node.unit],
    )
