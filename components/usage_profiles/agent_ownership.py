"""Removes adopted objects' owner references to a ZoneUsageProfile, so that its deletion does not cascade.

The APPUiO cloud agent sets those references.
"""

from collections.abc import Callable, Collection

from components.framework.declare import DeclareContext
from components.usage_profiles.profile import PROFILE_LABEL
from tenantry.kube.client.listing import list_in_namespaces
from tenantry.kube.deletion.owner_graph import get_owner_references
from tenantry.kube.model.change import Change
from tenantry.kube.model.objects import Object, ObjectRef
from tenantry.kube.model.operations import Patch

ZONE_USAGE_PROFILE = ("cloudagent.appuio.io", "ZoneUsageProfile")


async def plan_detach_patches(
    context: DeclareContext, refs: Collection[ObjectRef], is_managed: Callable[[ObjectRef, Object], bool]
) -> list[Change]:
    """Return a patch for each of `refs` that a ZoneUsageProfile owns, and for which `is_managed` is true."""
    if not context.discovery.get_preferred_resource(ZONE_USAGE_PROFILE):
        return []
    patches: list[Change] = []
    namespaces = {ref.namespace for ref in refs}
    for api_resource in filter(
        None, map(context.discovery.get_preferred_resource, {ref.group_kind for ref in refs})
    ):
        for ref, live in (
            await list_in_namespaces(
                context.client, api_resource, namespaces, PROFILE_LABEL, metadata_only=True
            )
        ).items():
            owners = get_owner_references(live)
            other_owners = [owner for owner in owners if owner["kind"] != ZONE_USAGE_PROFILE[1]]
            if other_owners != owners and ref in refs and is_managed(ref, live):
                patch = {"metadata": {"ownerReferences": other_owners or None}}
                reason = "so that it is not deleted with its ZoneUsageProfile"
                patches.append(Change.from_live_object(Patch(patch), api_resource, live, reason=reason))
    return patches
