"""Readiness, as a pure function of one object."""

from collections.abc import Callable

from tenantry.kube.model.conditions import (
    READY,
    UNVERIFIED,
    Readiness,
    ReadinessStatus,
    check_condition,
    format_condition,
    is_stale_generation,
    report_in_progress,
    report_unobserved_generation,
)
from tenantry.kube.model.custom_readiness import check_custom_resource
from tenantry.kube.model.objects import (
    API_BINDING,
    CRD,
    PVC,
    SECRET,
    WORKSPACE,
    ApiResource,
    GroupKind,
    Object,
    get_condition,
    get_nested,
    is_terminating,
)
from tenantry.kube.model.stages import BUILT_IN_GROUPS


def compute_readiness(api: ApiResource, obj: Object, *, needs_condition: bool = False) -> Readiness:
    """Return the readiness of `obj`, an object of `api`.

    With `needs_condition`, a kind without its own rule is not ready until it has a Ready condition.
    """
    if is_terminating(obj):
        return report_in_progress("it is being deleted")
    check = READINESS_CHECKS.get(api.group_kind)
    if check:
        return check(obj)
    state = READY if api.group in BUILT_IN_GROUPS else check_custom_resource(api.group_kind, obj)
    if needs_condition and not state.is_unhealthy:
        ready = (
            check_condition(obj, "Ready")
            if get_condition(obj, "Ready")
            else report_in_progress("it has no Ready condition yet")
        )
        return state if ready == READY and state != UNVERIFIED else ready
    return state


def has_ttl_after_finished(body: Object) -> bool:
    """Return whether `body` is a Job that sets ttlSecondsAfterFinished."""
    return body["kind"] == "Job" and get_nested(body, "spec", "ttlSecondsAfterFinished") is not None


def get_pod_error(pod: Object) -> str | None:
    """Return the first container error or the scheduling error of `pod`, or None."""
    for status_field in ("initContainerStatuses", "containerStatuses"):
        for container in get_nested(pod, "status", status_field) or []:
            container_state = (
                get_nested(container, "state", "waiting")
                or get_nested(container, "state", "terminated")
                or {}
            )
            if container_state.get("reason") not in (
                None,
                "ContainerCreating",
                "PodInitializing",
                "Completed",
            ):
                # Omit the termination message: it is the container's output, and may contain secrets.
                detail = (
                    f"exit code {container_state['exitCode']}"
                    if "exitCode" in container_state
                    else container_state.get("message", "")
                )
                return f"container {container['name']}: {container_state['reason']}: {detail}".removesuffix(
                    ": "
                )
    scheduled = get_condition(pod, "PodScheduled")
    return format_condition(scheduled) if scheduled.get("status") == "False" else None


def _get_status_count(obj: Object, field: str) -> int:
    return int(get_nested(obj, "status", field) or 0)


def _check_pod_counts(obj: Object, desired_count: int, **status_fields: str) -> Readiness:
    """Return READY if the generation is observed and each of `status_fields` has reached `desired_count`."""
    if _get_status_count(obj, "observedGeneration") < obj["metadata"]["generation"]:
        return report_unobserved_generation(obj)
    for label, field in status_fields.items():
        if _get_status_count(obj, field) < desired_count:
            failure = get_condition(obj, "ReplicaFailure")
            cause = f"; {format_condition(failure)}" if failure.get("status") == "True" else ""
            return report_in_progress(
                f"{_get_status_count(obj, field)} of {desired_count} pods {label}{cause}"
            )
    return READY


def _check_surplus_pods(obj: Object, readiness: Readiness) -> Readiness:
    surplus_count = _get_status_count(obj, "replicas") - obj["spec"]["replicas"]
    return (
        report_in_progress(f"{surplus_count} old pods pending termination")
        if readiness == READY and surplus_count > 0
        else readiness
    )


def _check_deployment(obj: Object) -> Readiness:
    if obj["spec"].get("paused"):
        return _check_pod_counts(obj, 0)
    progress, desired_count = get_condition(obj, "Progressing"), obj["spec"]["replicas"]
    if _check_pod_counts(obj, 0) == READY and progress.get("reason") == "ProgressDeadlineExceeded":
        return Readiness(ReadinessStatus.FAILED, format_condition(progress))
    return _check_surplus_pods(
        obj, _check_pod_counts(obj, desired_count, updated="updatedReplicas", available="availableReplicas")
    )


def _check_replica_set(obj: Object) -> Readiness:
    return _check_surplus_pods(
        obj, _check_pod_counts(obj, obj["spec"]["replicas"], available="availableReplicas")
    )


def _check_stateful_set(obj: Object) -> Readiness:
    spec, strategy = obj["spec"], obj["spec"].get("updateStrategy", {})
    readiness = _check_surplus_pods(
        obj, _check_pod_counts(obj, spec["replicas"], available="availableReplicas")
    )
    if readiness != READY or strategy.get("type") == "OnDelete":
        return readiness
    partition = get_nested(strategy, "rollingUpdate", "partition") or 0
    return _check_pod_counts(obj, spec["replicas"] - partition, updated="updatedReplicas")


def _check_daemon_set(obj: Object) -> Readiness:
    desired_count = _get_status_count(obj, "desiredNumberScheduled")
    if get_nested(obj, "spec", "updateStrategy", "type") == "OnDelete":
        return _check_pod_counts(obj, desired_count, available="numberAvailable")
    return _check_pod_counts(
        obj, desired_count, updated="updatedNumberScheduled", available="numberAvailable"
    )


def _check_job(obj: Object) -> Readiness:
    if (failed := get_condition(obj, "Failed")).get("status") == "True":
        return Readiness(ReadinessStatus.FAILED, format_condition(failed))
    if obj["spec"].get("suspend") or get_condition(obj, "Complete").get("status") == "True":
        return READY
    return report_in_progress(
        ", ".join(f"{_get_status_count(obj, field)} {field}" for field in ("active", "succeeded", "failed"))
    )


def _check_pod(obj: Object) -> Readiness:
    phase = get_nested(obj, "status", "phase")
    is_running = phase not in ("Succeeded", "Failed")
    if is_running and is_stale_generation(obj, get_nested(obj, "status", "observedGeneration")):
        return report_unobserved_generation(obj)
    if phase == "Succeeded" or get_condition(obj, "Ready").get("status") == "True":
        return READY
    detail = get_pod_error(obj) or f"it is {phase} and not ready"
    return Readiness(ReadinessStatus.FAILED if phase == "Failed" else ReadinessStatus.IN_PROGRESS, detail)


def _check_pvc(obj: Object) -> Readiness:
    phase = get_nested(obj, "status", "phase")
    if phase == "Bound":
        return READY
    return Readiness(
        ReadinessStatus.FAILED if phase == "Lost" else ReadinessStatus.IN_PROGRESS,
        f"it is {phase}, not Bound",
    )


def _check_service(obj: Object) -> Readiness:
    if obj["spec"].get("type") == "LoadBalancer" and not get_nested(obj, "status", "loadBalancer", "ingress"):
        return report_in_progress("its load balancer has no address")
    return READY


def _check_secret(obj: Object) -> Readiness:
    if obj.get("type") == "kubernetes.io/service-account-token" and not get_nested(obj, "data", "token"):
        return report_in_progress("it has no token yet")
    return READY


def _check_crd(obj: Object) -> Readiness:
    if (names_accepted := get_condition(obj, "NamesAccepted")).get("status") == "False":
        return Readiness(ReadinessStatus.FAILED, format_condition(names_accepted))
    return check_condition(obj, "Established")


def _check_workspace(obj: Object) -> Readiness:
    """Return the readiness of a Workspace. No phase is terminal: an Unavailable workspace can recover."""
    phase = get_nested(obj, "status", "phase") or "Scheduling"
    if phase == "Ready" and get_nested(obj, "spec", "cluster"):
        return READY
    initializers = ", ".join(get_nested(obj, "status", "initializers") or []) or "none"
    false_conditions = (
        format_condition(c)
        for c in get_nested(obj, "status", "conditions") or []
        if c.get("status") == "False"
    )
    return report_in_progress(
        "; ".join([f"its phase is {phase}, with initializers {initializers}", *false_conditions])
    )


def _check_disruption_budget(obj: Object) -> Readiness:
    """A budget that allows no disruption is ready, as its workload may have a single pod, or none."""
    if (condition := get_condition(obj, "DisruptionAllowed")).get("reason") == "SyncFailed":
        return report_in_progress(format_condition(condition))
    return _check_pod_counts(obj, 0)


READINESS_CHECKS: dict[GroupKind, Callable[[Object], Readiness]] = {
    ("apps", "Deployment"): _check_deployment,
    ("apps", "StatefulSet"): _check_stateful_set,
    ("apps", "DaemonSet"): _check_daemon_set,
    ("apps", "ReplicaSet"): _check_replica_set,
    ("", "ReplicationController"): _check_replica_set,
    ("batch", "Job"): _check_job,
    ("", "Pod"): _check_pod,
    ("", "Service"): _check_service,
    ("apiregistration.k8s.io", "APIService"): lambda obj: check_condition(obj, "Available"),
    ("policy", "PodDisruptionBudget"): _check_disruption_budget,
    PVC: _check_pvc,
    SECRET: _check_secret,
    CRD: _check_crd,
    WORKSPACE: _check_workspace,
    API_BINDING: lambda obj: check_condition(obj, "Ready"),
}
