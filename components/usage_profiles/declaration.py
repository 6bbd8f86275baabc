"""Declares all profiles on one cluster as one set, to detect conflicts and move objects between profiles."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import msgspec

from components.framework.declare import DeclareContext, DeclareResult
from components.usage_profiles.agent_ownership import plan_detach_patches
from components.usage_profiles.namespaces import predict_namespaces
from components.usage_profiles.profile import PROFILE_LABEL, Profile, Transformer
from components.usage_profiles.quota_overrides import OVERRIDE_PREFIX, apply_quota_overrides
from tenantry.errors import TenantryError, format_errors, raise_errors
from tenantry.kube.deletion.unlabelled import parse_last_applied_key
from tenantry.kube.diff.formatting import escape_unprintable, format_names
from tenantry.kube.model import ownership
from tenantry.kube.model.declaration import AdoptionDecision, ApplyOptions, Declaration, DeclaredObject
from tenantry.kube.model.objects import (
    NAMESPACES,
    Object,
    ObjectRef,
    build_policy_input,
    get_labels,
    is_terminating,
)
from tenantry.kube.plan.resolve import ResourceResolver
from tenantry.state.encoding import encode_value
from tenantry.state.tenant_namespaces import TenantNamespaces

RETIRE_TIMEOUT_SECONDS = 30  # short, because any tenant can block a delete with a finalizer


@dataclass(frozen=True)
class ClusterProfiles:
    profiles: Sequence[Profile]
    transformers: Sequence[Transformer]

    async def declare_objects(self, context: DeclareContext) -> DeclareResult:
        """Return the profiles' objects for each selected Namespace on the cluster of `context`.

        Raise TenantryError if two profiles' objects conflict.
        """
        error_prefix = f"cluster {context.client.cluster}"
        live_namespaces, _ = await context.client.list_objects(NAMESPACES, metadata_only=True)
        prerequisites = context.prerequisites
        self._check_kinds(ResourceResolver(context.discovery, prerequisites), error_prefix)
        namespaces = predict_namespaces(live_namespaces, prerequisites)
        objects: dict[ObjectRef, DeclaredObject] = {}
        conflicts: defaultdict[tuple[str, str], list[str]] = defaultdict(list)
        warnings: list[str] = []

        def add_warning(name: str, message: str) -> None:
            warnings.append(escape_unprintable(f"Namespace {name}: {message}."))

        for name, namespace in namespaces.items():
            for profile in (profile for profile in self.profiles if profile.matches_namespace(namespace)):
                for declared in profile.build_objects(
                    namespace, self.transformers, partial(add_warning, name)
                ):
                    if (
                        existing := objects.setdefault(ObjectRef.from_object(declared.body), declared)
                    ) is not declared:
                        conflicts[existing.origin, declared.origin].append(name)
        raise_errors(
            error_prefix,
            (
                f"{first_origin} and {second_origin} conflict: both apply to {format_names(names)}. "
                "Rename one, or narrow a profile's selector."
                for (first_origin, second_origin), names in conflicts.items()
            ),
        )

        selectors = [terms for profile in self.profiles for terms in profile.selectors]
        tenants = TenantNamespaces(
            selectors, OVERRIDE_PREFIX if {*self.transformers} <= {apply_quota_overrides} else ""
        )
        fingerprints = {
            name: fingerprint
            for name, namespace in namespaces.items()
            if (fingerprint := tenants.compute_fingerprint(namespace))
        }
        tenants = msgspec.structs.replace(tenants, fingerprint_by_namespace=fingerprints)
        terminating_names = {live["metadata"]["name"] for live in live_namespaces if is_terminating(live)}
        new_names = sorted(fingerprints.keys() - {live["metadata"]["name"] for live in live_namespaces})
        last_applied = context.stored.record.last_applied if context.stored else {}

        def is_managed(ref: ObjectRef, live: Object) -> bool:
            declared = objects[ref]
            is_adopted = (
                declared.options.allows_adoption(ref)
                and _check_adoption(ref, declared.body, declared.options, live) is None
            )
            return is_adopted or ownership.get_owner(ref, live) in context.owners

        declaration = Declaration(
            list(objects.values()),
            pre_apply_changes=await plan_detach_patches(context, objects, is_managed),
            notes=[f"Namespaces that this run creates get their profile: {format_names(new_names)}"]
            if new_names
            else [],
            timeout=RETIRE_TIMEOUT_SECONDS,
            is_prune_exempt=lambda live: (
                PROFILE_LABEL in get_labels(live) and live["metadata"].get("namespace") in terminating_names
            ),
            isolate_namespace_errors=True,
            check_adoption=_check_adoption,
        )
        return DeclareResult(
            declaration,
            tenants=encode_value(tenants),
            warnings=[format_errors(error_prefix, warnings)] if warnings else [],
            policy_inputs=[
                build_policy_input(
                    "UsageProfile",
                    "namespaces",
                    {"labels": {name: get_labels(namespace) for name, namespace in namespaces.items()}},
                )
            ],
            # Objects are deleted with their Namespace, so no later run needs to look them up.
            last_applied={
                key: entry
                for key, entry in last_applied.items()
                if parse_last_applied_key(key)[1].namespace in namespaces
            },
        )

    def _check_kinds(self, resolver: ResourceResolver, error_prefix: str) -> None:
        """Raise TenantryError if a resource's kind is unknown or cluster-scoped: once, not per Namespace."""
        errors = []
        for resource in (resource for profile in self.profiles for resource in profile.resources):
            try:
                if not (api_resource := resolver.resolve_object(resource).api).namespaced:
                    errors.append(
                        f"{resource.origin}: a {api_resource.kind} is not namespaced. "
                        "Move it to a manifest set."
                    )
            except TenantryError as error:
                errors.append(str(error))
        raise_errors(error_prefix, errors)


def _check_adoption(
    ref: ObjectRef, body: Object, options: ApplyOptions, live: Object
) -> AdoptionDecision | None:
    """Decide whether `live` can be adopted, by its profile label. Return None to apply the default rules."""
    if not (live_profile := get_labels(live).get(PROFILE_LABEL)):
        return None
    # Tenantry applied this object and later orphaned it.
    if ownership.OWNER_LABEL not in get_labels(live) and ownership.has_own_field_manager(live):
        return AdoptionDecision(is_allowed=True)
    # `adopt: true` does not cover another profile's object, because its controller would revert the change.
    is_adopted_by_name = options.adopt is not True and options.allows_adoption(ref)
    if is_adopted_by_name or live_profile == get_labels(body)[PROFILE_LABEL]:
        return None
    return AdoptionDecision(is_allowed=False, reason=f"conflicts with profile {live_profile}, which owns it")
