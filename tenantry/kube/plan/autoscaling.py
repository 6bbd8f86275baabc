"""Preserves `spec.replicas` of a workload that a HorizontalPodAutoscaler scales, ignoring the manifest."""

from collections.abc import Collection, Iterable, Mapping

from tenantry.kube.client.discovery import Discovery
from tenantry.kube.client.http import Client
from tenantry.kube.client.listing import list_in_namespaces
from tenantry.kube.model.field_managers import is_deployment_entry, is_own_entry, list_entries
from tenantry.kube.model.ignored_fields import IgnoredFields
from tenantry.kube.model.objects import Object, ObjectRef, get_nested
from tenantry.kube.plan.resolve import DesiredObject

AUTOSCALER = ("autoscaling", "HorizontalPodAutoscaler")
REPLICAS = IgnoredFields((("spec", "replicas"),))


async def find_autoscaled_refs(
    client: Client,
    discovery: Discovery,
    candidates: Iterable[DesiredObject],
    desired_objects: Mapping[ObjectRef, DesiredObject],
    live_objects: Mapping[ObjectRef, Object],
    deleted_refs: Collection[ObjectRef],
) -> set[ObjectRef]:
    """Return the `candidates` that an autoscaler targets, and for which an apply could set spec.replicas.

    An apply could if the field is declared, or if Tenantry or a previous deployment tool owns it in
    `live_objects`.
    The autoscalers are those on the cluster and in `desired_objects`, except for `deleted_refs`.
    """
    scalable_refs = {
        desired.ref
        for desired in candidates
        if get_nested(desired.body, "spec", "replicas") is not None
        or _owns_replicas_field(live_objects[desired.ref])
    }
    api = discovery.get_preferred_resource(AUTOSCALER)
    if not scalable_refs or not api:
        return set()
    autoscalers = await list_in_namespaces(client, api, {ref.namespace for ref in scalable_refs})
    autoscalers |= {
        ref: desired.body for ref, desired in desired_objects.items() if ref.group_kind == AUTOSCALER
    }
    scale_targets = {
        (
            ref.namespace,
            *(str(get_nested(autoscaler, "spec", "scaleTargetRef", key)) for key in ("kind", "name")),
        )
        for ref, autoscaler in autoscalers.items()
        if ref not in deleted_refs
    }
    return {ref for ref in scalable_refs if (ref.namespace, ref.kind, ref.name) in scale_targets}


def _owns_replicas_field(live: Object) -> bool:
    entries = (entry for entry in list_entries(live) if is_own_entry(entry) or is_deployment_entry(entry))
    return any(get_nested(entry, "fieldsV1", "f:spec", "f:replicas") is not None for entry in entries)
