"""The readiness of custom resources: the conventions of kstatus, and rules for kinds that have others."""

from collections.abc import Callable, Iterable

from tenantry.kube.model.conditions import (
    READY,
    UNCONFIRMED,
    UNVERIFIED,
    Readiness,
    ReadinessStatus,
    check_condition,
    format_condition,
    is_stale_generation,
    report_in_progress,
    report_unobserved_generation,
)
from tenantry.kube.model.field_managers import list_entries
from tenantry.kube.model.objects import GroupKind, Object, get_condition, get_nested
from tenantry.kube.model.references import list_maps

GATEWAY_GROUP = "gateway.networking.k8s.io"
ROUTE_KINDS = ("HTTPRoute", "GRPCRoute", "TLSRoute", "TCPRoute", "UDPRoute")


def has_reported_status(obj: Object) -> bool:
    """Return whether a controller has written the status of `obj`, which can also have its CRD's defaults."""
    entries = list_entries(obj)
    has_writer = any("f:status" in (entry.get("fieldsV1") or ()) for entry in entries)
    return bool(obj.get("status")) and (has_writer or not entries)


def check_custom_resource(kind: GroupKind, obj: Object) -> Readiness:
    """Return the readiness of `obj`, a custom resource of `kind`."""
    return CUSTOM_CHECKS.get(kind, _check_conventions)(obj) if has_reported_status(obj) else UNVERIFIED


def _check_conventions(obj: Object) -> Readiness:
    ready, reconciling, stalled = (get_condition(obj, name) for name in ("Ready", "Reconciling", "Stalled"))
    generations = [get_nested(obj, "status", "observedGeneration"), ready.get("observedGeneration")]
    if any(is_stale_generation(obj, generation) for generation in generations):
        return report_unobserved_generation(obj)
    if reconciling.get("status") == "True":
        return report_in_progress(format_condition(reconciling))
    if stalled.get("status") == "True":
        return Readiness(ReadinessStatus.FAILED, format_condition(stalled))
    if ready and ready.get("status") != "True":
        return report_in_progress(format_condition(ready))
    conditions, generation = (
        list_maps(get_nested(obj, "status", "conditions")),
        obj["metadata"].get("generation"),
    )
    generations += [] if ready else [condition.get("observedGeneration") for condition in conditions]
    if generation in generations or (ready and generation == 1):
        return READY
    is_stale = any(is_stale_generation(obj, observed) for observed in generations)
    return UNCONFIRMED if conditions and not is_stale else UNVERIFIED


def _check_required_conditions(obj: Object, status: Object, condition_types: Iterable[str]) -> Readiness:
    """Return READY if `status`, a part of `obj`, has all `condition_types` true for this generation."""
    for condition_type in condition_types:
        if is_stale_generation(
            obj, get_condition({"status": status}, condition_type).get("observedGeneration")
        ):
            return report_unobserved_generation(obj)
        if (readiness := check_condition({"status": status}, condition_type)) != READY:
            return readiness
    return READY


def _check_route(obj: Object) -> Readiness:
    """A route has a status for each of its parents. One that it no longer names can have a stale status."""
    names = {parent.get("name") for parent in list_maps(get_nested(obj, "spec", "parentRefs"))}
    statuses = [
        item
        for item in list_maps(get_nested(obj, "status", "parents"))
        if get_nested(item, "parentRef", "name") in names
    ]
    for status in statuses:
        has_refs = bool(get_condition({"status": status}, "ResolvedRefs"))
        condition_types = ("Accepted", "ResolvedRefs") if has_refs else ("Accepted",)
        if (readiness := _check_required_conditions(obj, status, condition_types)) != READY:
            return readiness
    return READY if names == {status["parentRef"]["name"] for status in statuses} else UNVERIFIED


def _check_argo_rollout(obj: Object) -> Readiness:
    """With `spec.paused` it is ready, as a Deployment is. In the pause of a step it is still in progress."""
    status = obj["status"]
    if is_stale_generation(obj, status.get("observedGeneration")):
        return report_unobserved_generation(obj)
    phase = status.get("phase")
    detail = ": ".join(filter(None, [f"its phase is {phase or 'not set'}", status.get("message")]))
    if phase == "Degraded":
        return Readiness(ReadinessStatus.FAILED, detail)
    is_suspended = phase == "Paused" and get_nested(obj, "spec", "paused")
    return READY if phase == "Healthy" or is_suspended else report_in_progress(detail)


CUSTOM_CHECKS: dict[GroupKind, Callable[[Object], Readiness]] = {
    (GATEWAY_GROUP, "GatewayClass"): lambda obj: _check_required_conditions(obj, obj["status"], ["Accepted"]),
    (GATEWAY_GROUP, "Gateway"): lambda obj: _check_required_conditions(
        obj, obj["status"], ["Accepted", "Programmed"]
    ),
    **dict.fromkeys(((GATEWAY_GROUP, kind) for kind in ROUTE_KINDS), _check_route),
    ("argoproj.io", "Rollout"): _check_argo_rollout,
}
