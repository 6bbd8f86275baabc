"""The health check that waits, rollout gates and `tenantry status` share."""

from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from enum import Enum, auto

from tenantry.kube.client.discovery import Discovery
from tenantry.kube.client.http import ApiError, Client
from tenantry.kube.client.tasks import gather_or_cancel
from tenantry.kube.model.change import Change, WaitMode
from tenantry.kube.model.conditions import (
    READY,
    UNCONFIRMED,
    UNVERIFIED,
    Readiness,
    ReadinessStatus,
    report_in_progress,
)
from tenantry.kube.model.custom_readiness import CUSTOM_CHECKS, has_reported_status
from tenantry.kube.model.health_check import evaluate_health_check
from tenantry.kube.model.object_rules import NO_RULES, HealthCheck, ObjectRules
from tenantry.kube.model.objects import CRD, PVC, ApiResource, Object, ObjectRef, get_nested, is_terminating
from tenantry.kube.model.operations import get_applied_body
from tenantry.kube.model.readiness import compute_readiness, has_ttl_after_finished
from tenantry.kube.model.stages import BUILT_IN_GROUPS

STORAGE_CLASSES = ApiResource("storage.k8s.io", "v1", "StorageClass", "storageclasses", False)
CRDS = ApiResource(CRD[0], "v1", CRD[1], "customresourcedefinitions", False)


class StatusSchema(Enum):
    """What a CRD declares about the status of its objects."""

    NONE = auto()
    OPAQUE = auto()
    CONDITIONS = auto()  # or an observed generation


@dataclass(frozen=True)
class HealthContext:
    """What a verdict needs to know about the cluster. Without it, some healthy objects are not READY."""

    late_binding_classes: Collection[str] = ()  # a PVC of one of these stays Pending until a pod uses it
    status_schemas: Mapping[ApiResource, StatusSchema] = field(default_factory=dict)

    def compute_health(
        self, api: ApiResource, live: Object, wait: WaitMode, check: HealthCheck | None
    ) -> Readiness:
        """Return the state of `live`, an object of `api`, by `check` or else for the condition `wait`."""
        if check and not is_terminating(live):
            return evaluate_health_check(check, live)
        if (
            api.group_kind == PVC
            and get_nested(live, "spec", "storageClassName") in self.late_binding_classes
        ):
            return READY
        state = compute_readiness(api, live, needs_condition=wait is WaitMode.CONDITION)
        if wait is WaitMode.COMPLETE and state == READY and get_nested(live, "status", "phase") == "Running":
            return report_in_progress("it is still running")
        schema = self.status_schemas.get(api) if state == UNVERIFIED else None
        if schema is StatusSchema.NONE:
            return READY
        return UNCONFIRMED if schema is StatusSchema.OPAQUE and has_reported_status(live) else state

    def compute_change_health(self, change: Change, live: Object | None) -> Readiness:
        """Return the state of the object of `change`. `live` is None if it does not exist."""
        if live is not None:
            return self.compute_health(change.api, live, change.wait, change.health_check)
        if (body := get_applied_body(change.operation)) and has_ttl_after_finished(body):
            return READY
        return Readiness(
            ReadinessStatus.FAILED, "it was deleted or lost its ownership metadata during the wait"
        )


NO_CONTEXT = HealthContext()


async def read_health_context(client: Client, apis: Collection[ApiResource]) -> HealthContext:
    """Return the context for objects of `apis` on the cluster of `client`."""
    late_binding_classes = set()
    if any(api.group_kind == PVC for api in apis):
        with suppress(ApiError):  # without the permission to list them, every PVC must be Bound
            storage_classes, _ = await client.list_objects(STORAGE_CLASSES)
            late_binding_classes = {
                item["metadata"]["name"]
                for item in storage_classes
                if item["volumeBindingMode"] == "WaitForFirstConsumer"
            }
    custom_apis = [api for api in apis if api.group not in BUILT_IN_GROUPS]
    schemas = await gather_or_cancel(_read_status_schema(client, api) for api in custom_apis)
    return HealthContext(late_binding_classes, dict(zip(custom_apis, schemas, strict=True)))


def are_changes_healthy(changes: Iterable[Change], live_objects: Mapping[ObjectRef, Object]) -> bool:
    """Return whether no awaited object of `changes` is unhealthy in `live_objects`.

    This sends no request, so it skips PVCs, whose health depends on their StorageClass.
    """
    awaited = (
        change for change in changes if change.wait is not WaitMode.NONE and change.ref.group_kind != PVC
    )
    return not any(
        NO_CONTEXT.compute_change_health(change, live_objects.get(change.ref)).is_unhealthy
        for change in awaited
    )


async def check_objects(
    client: Client,
    discovery: Discovery,
    live_objects: Mapping[ObjectRef, Object],
    rules: Mapping[ObjectRef, ObjectRules],
) -> dict[ObjectRef, Readiness]:
    """Return the state of each of `live_objects` that is unhealthy or unverified, given their `rules`."""

    def check_refs(refs: Iterable[ObjectRef], context: HealthContext) -> dict[ObjectRef, Readiness]:
        states = {}
        for ref in refs:
            object_rules = rules.get(ref, NO_RULES)
            wait = WaitMode.CONDITION if object_rules.expects_ready else WaitMode.READY
            api = discovery.resources_by_kind[ref.group_kind][0]
            states[ref] = context.compute_health(api, live_objects[ref], wait, object_rules.health_check)
        return {ref: state for ref, state in states.items() if state not in (READY, UNCONFIRMED)}

    candidates = check_refs(live_objects, NO_CONTEXT)
    apis = {discovery.resources_by_kind[ref.group_kind][0] for ref in candidates}
    return check_refs(candidates, await read_health_context(client, apis))


async def _read_status_schema(client: Client, api: ApiResource) -> StatusSchema:
    if api.group_kind in CUSTOM_CHECKS:
        return StatusSchema.CONDITIONS
    try:  # an aggregated API, or one that kcp binds, has no CRD
        crd = await client.get_by_path(CRDS.build_path(name=f"{api.plural}.{api.group}"))
    except ApiError:
        return StatusSchema.CONDITIONS if api.has_status else StatusSchema.NONE
    version = next(
        (item for item in get_nested(crd, "spec", "versions") or () if item["name"] == api.version), None
    )
    status_fields = (
        get_nested(version, "schema", "openAPIV3Schema", "properties", "status", "properties") or {}
    )
    if "conditions" in status_fields or "observedGeneration" in status_fields:
        return StatusSchema.CONDITIONS
    return StatusSchema.OPAQUE if api.has_status else StatusSchema.NONE
