"""Dry-runs the create, patch or delete of one object, and tells which rejections the run itself resolves."""

import re
from collections.abc import Collection
from dataclasses import dataclass, field
from functools import cached_property

from tenantry.errors import Cause, ObjectError
from tenantry.kube.client.http import ApiError, Client
from tenantry.kube.model import ownership
from tenantry.kube.model.change import Change, OperationT, WaitMode
from tenantry.kube.model.objects import WORKSPACE, Object, ObjectRef, get_nested, with_metadata
from tenantry.kube.model.operations import Patch
from tenantry.kube.plan.context import PlanContext
from tenantry.kube.plan.resolve import DesiredObject
from tenantry.kube.plan.update import is_policy_denial

# Admission looks up these kinds, so a dry run fails if it references one that this run has not created yet.
ADMISSION_LOOKUP_KINDS = ("ServiceAccount", "Role", "ClusterRole", "PriorityClass", "RuntimeClass")
# Substitutes for a Namespace that does not exist yet. Unlike `default`, it has no LimitRange or quota.
SUBSTITUTE_NAMESPACE = "kube-public"


def build_change(
    operation: OperationT, desired: DesiredObject, live: Object | None, *, reason: str = ""
) -> Change[OperationT]:
    """Return a change for `operation` with the wait options of `desired`, the UID of `live` and `reason`."""
    options = desired.options
    wait_mode = WaitMode.CONDITION if desired.rules.expects_ready else WaitMode.READY
    return Change(
        operation,
        desired.api,
        desired.ref,
        uid=live["metadata"]["uid"] if live else "",
        wait=wait_mode if options.wait else WaitMode.NONE,
        timeout=options.timeout,
        reason=reason,
        health_check=desired.rules.health_check,
    )


@dataclass
class DryRunner:
    client: Client
    context: PlanContext
    missing_refs: Collection[ObjectRef]  # the objects that this run creates
    pending_refs: Collection[ObjectRef]  # the objects that this run may write
    # The objects that cannot be validated until an earlier stage is applied.
    deferred_refs: set[ObjectRef] = field(default_factory=set)
    # The stack's own webhook configurations whose calls fail.
    failing_webhook_refs: set[ObjectRef] = field(default_factory=set)

    async def check_create(self, desired: DesiredObject) -> None:
        """Dry-run the creation of `desired`. Raise `ObjectError` if the API server rejects it."""
        body = ownership.add_ownership_metadata(
            desired.body, self.context.get_owner_id(desired.ref), desired.digest
        )
        missing_prerequisites = [
            ref for ref in self.context.resolver.list_prerequisites(desired.ref) if ref in self.missing_refs
        ]
        if not self.is_version_served(desired) or any(
            ref.kind != "Namespace" for ref in missing_prerequisites
        ):
            self.deferred_refs.add(desired.ref)
            return None
        if missing_prerequisites:
            return await self.check_in_substitute_namespace(desired)
        try:
            await self.client.apply_object(desired.api, body, create=True, dry_run=True)
        except ApiError as error:
            if error.code != 409 and not self.defer_if_resolvable(desired, error):
                raise build_rejection_error(self.client.cluster, desired, error) from None

    async def check_in_substitute_namespace(self, desired: DesiredObject) -> None:
        """Dry-run the creation of `desired`, whose Namespace or workspace may not exist yet, in another one.

        Raise `ObjectError` only for a rejection that does not depend on the namespace.
        """
        body = desired.body
        substitute_namespace = (
            "default"
            if WORKSPACE in self.context.resolver.discovery.resources_by_kind
            else SUBSTITUTE_NAMESPACE
        )
        if desired.api.namespaced:
            body = with_metadata(body, namespace=substitute_namespace)
        try:
            await self.client.apply_object(desired.api, body, create=True, dry_run=True)
        except ApiError as error:
            if _is_namespace_independent(error) and not self.defer_if_resolvable(desired, error):
                raise build_rejection_error(
                    self.client.cluster, desired, error, substitute_namespace=substitute_namespace
                ) from None

    async def check_patch_or_delete(self, change: Change) -> None:
        """Dry-run `change`, a patch or a delete. Raise `ObjectError` if the API server rejects it."""
        api, ref, operation = change.api, change.ref, change.operation
        try:
            if isinstance(operation, Patch):
                await self.client.patch_object(api, ref, operation.merge_patch, dry_run=True)
            else:
                query = {"dryRun": "All", "propagationPolicy": "Background"}
                await self.client.send_request("DELETE", api.build_path(ref.namespace, ref.name), query=query)
        except ApiError as error:
            if error.code not in (404, 409) and not self._record_own_webhook_failure(error):
                verb = "patch" if isinstance(operation, Patch) else "delete"
                message = f"{ref}: the API server rejected the {verb}: {error}"
                raise ObjectError(self.client.cluster, ref, Cause.REJECTED, message) from None

    def is_version_served(self, desired: DesiredObject) -> bool:
        """Return whether the cluster already serves the API version of `desired`."""
        readable_api = self.context.resolver.get_readable_resource(desired.api)
        return readable_api is not None and readable_api.version == desired.api.version

    def _record_own_webhook_failure(self, error: ApiError) -> bool:
        """Return whether `error` is a failed call to one of the stack's webhooks, and record it if so."""
        match = re.search(r'failed calling webhook "([^"]+)"', str(error))
        if configuration_ref := match and self._configuration_by_webhook.get(match[1]):
            self.failing_webhook_refs.add(configuration_ref)
        return bool(configuration_ref)

    @cached_property
    def _configuration_by_webhook(self) -> dict[str, ObjectRef]:
        """The stack's own admission webhook configurations, which this run may fix or retire."""
        bodies = [*(desired.body for desired in self.context.desired.values()), *self.context.live.values()]
        configurations = (body for body in bodies if body["kind"].endswith("WebhookConfiguration"))
        return {
            str(get_nested(webhook, "name")): ObjectRef.from_object(body)
            for body in configurations
            if isinstance(body.get("webhooks"), list)
            for webhook in body["webhooks"]
        }

    def defer_if_resolvable(self, desired: DesiredObject, error: ApiError) -> bool:
        """Return whether an earlier write of this run may resolve `error`, and defer `desired` if so."""
        message = str(error)
        if "failed calling webhook" in message:
            is_deferred = self._record_own_webhook_failure(error)
        elif "exceeded quota" in message:
            quotas = (ref for ref in self.pending_refs if ref.kind == "ResourceQuota")
            is_deferred = any(quota.namespace == desired.ref.namespace for quota in quotas)
        elif error.code in (403, 404):
            dependencies = (
                ref
                for ref in (*self.missing_refs, *self.context.transient_objects)
                if ref.kind in ADMISSION_LOOKUP_KINDS
            )
            is_deferred = bool(re.search("not found|was found", message)) and any(
                ref.name in message and ref.namespace in ("", desired.ref.namespace) for ref in dependencies
            )
        else:
            is_deferred = self.context.resolver.crds.get(desired.ref.group_kind) in self.pending_refs
        if is_deferred:
            self.deferred_refs.add(desired.ref)
        return is_deferred


def _is_namespace_independent(error: ApiError) -> bool:
    if error.code == 403:
        return bool(re.search(r'no PriorityClass with name|RuntimeClass "[^"]*" not found', str(error)))
    return error.code in (400, 422) and not is_policy_denial(error)


def build_rejection_error(
    cluster: str, desired: DesiredObject, error: ApiError, *, substitute_namespace: str = ""
) -> ObjectError:
    """Return the error for `desired` on `cluster`, from the `error` of a dry run."""
    detail = re.sub(r"^failed to .*Kind=\w+\)?: ", "", str(error))
    if substitute_namespace:
        detail = detail.replace(f'namespace "{substitute_namespace}"', f'namespace "{desired.ref.namespace}"')
    hint = " Declare that Namespace, or create it first." if detail.startswith('namespaces "') else ""
    detail = detail.rstrip(".")
    message = f"{desired.ref} ({desired.origin}): the API server rejected it: {detail}.{hint}"
    return ObjectError(cluster, desired.ref, Cause.REJECTED, message)
