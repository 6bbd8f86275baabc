"""Inspects the in-cluster install, and plans the changes that precede the first apply.

Patches precede deletes, so an interrupted update leaves no webhook that calls a deleted Service.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field

from components.external_secrets.classify import COMPONENT_LABEL, CONTROLLER_BINDING, VALIDATING_WEBHOOK_KIND
from components.external_secrets.spec import ExternalSecretsSpec
from components.framework.declare import DeclareContext
from tenantry.errors import Cause, ObjectError, raise_cluster_errors
from tenantry.helm.release_storage import protect_from_uninstall
from tenantry.kube.client.listing import get_objects, list_in_namespaces
from tenantry.kube.client.tasks import gather_or_cancel
from tenantry.kube.model import ownership
from tenantry.kube.model.change import Change
from tenantry.kube.model.objects import (
    CRD,
    ApiResource,
    GroupKind,
    Object,
    ObjectRef,
    get_annotations,
    get_labels,
    get_nested,
)
from tenantry.kube.model.operations import DeleteUnowned, Patch
from tenantry.kube.model.tool_metadata import HELM_NAMESPACE_ANNOTATION

CHART_NAME = "external-secrets"
NAME_LABEL, INSTANCE_LABEL = "app.kubernetes.io/name", "app.kubernetes.io/instance"
MUTATING_WEBHOOK_KIND = (VALIDATING_WEBHOOK_KIND[0], "MutatingWebhookConfiguration")


async def plan_migration(
    context: DeclareContext,
    spec: ExternalSecretsSpec,
    desired: Mapping[ObjectRef, Object],
    retired: Mapping[ObjectRef, Object],
) -> list[Change]:
    """Return the changes that migrate the cluster of `context` from the `retired` to the `desired` objects.

    Raise with all errors if an affected object is not ESO's or is unsafe to modify under `spec`.
    """
    return await _MigrationPlanner(context, spec, desired, retired).run()


def is_eso_object(live: Object, expected: Object) -> bool:
    """Return whether `live` belongs to ESO, by comparing it with the bundle's object `expected`."""
    ref = ObjectRef.from_object(live)
    if ref.group_kind == CRD:  # a CRD's name already contains ESO's API group
        return bool(
            get_nested(live, "spec", "names", "kind") == get_nested(expected, "spec", "names", "kind")
        )
    if ref == ObjectRef.from_object(CONTROLLER_BINDING):
        return all(live.get(key) == CONTROLLER_BINDING[key] for key in ("roleRef", "subjects"))
    name = get_labels(expected).get(NAME_LABEL)
    return COMPONENT_LABEL in get_labels(live) or get_labels(live).get(NAME_LABEL) == name


def get_name_in_release(name: str, release: str) -> str:
    """Return the name that the chart gives its object `name` when the Helm release is named `release`."""
    return name.replace(CHART_NAME, release if CHART_NAME in release else f"{release}-{CHART_NAME}", 1)


def find_conversion_risk(live_crd: Object, desired_crd: Object | None) -> str | None:
    """Return why converting `live_crd` would make stored objects unreadable, or None if it is safe.

    `desired_crd` is the bundle's version of the CRD, or None if the bundle does not contain it.
    """
    stored_versions = get_nested(live_crd, "status", "storedVersions") or []
    versions = get_nested(desired_crd or live_crd, "spec", "versions") or []
    if removed_versions := [
        name for name in stored_versions if name not in [get_nested(version, "name") for version in versions]
    ]:
        cause = (
            f"has {', '.join(removed_versions)} in status.storedVersions, and the bundle removes that version"
        )
    elif (
        get_nested(live_crd, "spec", "conversion", "webhook")
        and "v1alpha1" in stored_versions
        and len(stored_versions) > 1
    ):
        cause = "has v1alpha1 in status.storedVersions, and only the old webhook can convert that version"
    else:
        return None
    return f"{cause}. With the old install running, rewrite its objects, then edit storedVersions."


@dataclass
class _MigrationPlanner:
    context: DeclareContext
    spec: ExternalSecretsSpec
    desired: Mapping[ObjectRef, Object]
    retired: Mapping[ObjectRef, Object]
    changes: list[Change] = field(default_factory=list)
    errors: list[ObjectError] = field(default_factory=list)
    # Maps each ServiceAccount or Service outside the install to the install's object that references it.
    external_references: dict[ObjectRef, ObjectRef] = field(default_factory=dict)

    async def run(self) -> list[Change]:
        client = self.context.client
        kinds = [CRD, VALIDATING_WEBHOOK_KIND, MUTATING_WEBHOOK_KIND]
        list_requests = (
            list_in_namespaces(client, self._get_api_resource(kind), (), metadata_only=kind == CRD)
            for kind in kinds
        )
        crds, validating, mutating = await gather_or_cancel(list_requests)
        refs = [
            *self.desired,
            *self.retired,
            *(ref for ref in crds if ref.name.endswith(".external-secrets.io")),
        ]
        live = await get_objects(client, {ref: self._get_api_resource(ref.group_kind) for ref in refs})
        objects_to_delete = {ref: live[ref] for ref in self.retired if ref in live}
        objects_to_delete |= await self._find_other_release_objects()
        retired_services = {ref for ref in (*self.retired, *objects_to_delete) if ref.kind == "Service"}

        for ref, expected in {**self.desired, **self.retired}.items():
            if ref in live:
                self._check_owner(ref, live[ref], expected)
        for ref, obj in objects_to_delete.items():
            self._plan_delete(ref, obj, objects_to_delete)
        for ref, obj in (validating | mutating).items():
            self._plan_webhook_patch(ref, obj, retired_services)
        for ref, obj in live.items():
            if ref.group_kind == CRD:
                self._plan_conversion_reset(ref, obj, retired_services)
        for ref in await get_objects(
            client, {ref: self._get_api_resource(ref.group_kind) for ref in self.external_references}
        ):
            self._add_error(
                self.external_references[ref],
                Cause.MIGRATION_BLOCKED,
                f"{self.external_references[ref]} references {ref}, which is outside the install in "
                f"{self.spec.legacy_namespace}. "
                "Set legacyNamespace to the namespace that ESO runs in, or remove that install.",
            )
        raise_cluster_errors(client.cluster, sorted(self.errors, key=str))
        remaining_objects = {ref: obj for ref, obj in live.items() if ref not in objects_to_delete}
        return self.changes + await protect_from_uninstall(client, remaining_objects)

    def _add_error(self, ref: ObjectRef, cause: Cause, message: str) -> None:
        self.errors.append(ObjectError(self.context.client.cluster, ref, cause, message))

    def _get_api_resource(self, kind: GroupKind) -> ApiResource:
        return self.context.discovery.resources_by_kind[kind][0]

    def _add_change(
        self, operation: Patch | DeleteUnowned, ref: ObjectRef, live: Object, reason: str
    ) -> None:
        api = self._get_api_resource(ref.group_kind)
        self.changes.append(
            Change.from_live_object(operation, api, live, reason=reason, timeout=self.spec.retire_timeout)
        )

    async def _find_other_release_objects(self) -> dict[ObjectRef, Object]:
        """Return the live equivalents of the retired objects that are named for another Helm release."""
        namespace = self.spec.legacy_namespace
        app_names = {name for body in self.retired.values() if (name := get_labels(body).get(NAME_LABEL))}
        if not app_names:
            return {}
        selector = f"{NAME_LABEL} in ({','.join(sorted(app_names))})"
        kinds = {ref.group_kind for ref in self.retired}
        list_results = await gather_or_cancel(
            list_in_namespaces(self.context.client, self._get_api_resource(kind), {namespace}, selector)
            for kind in kinds
        )
        labeled_objects = {
            ref: obj for objects in list_results for ref, obj in objects.items() if ref not in self.retired
        }
        releases_in_namespace = {
            get_labels(obj).get(INSTANCE_LABEL) for ref, obj in labeled_objects.items() if ref.namespace
        }
        release_objects = {}
        for ref, obj in labeled_objects.items():
            release = get_labels(obj).get(INSTANCE_LABEL, CHART_NAME)
            release_namespace = get_annotations(obj).get(HELM_NAMESPACE_ANNOTATION)
            is_in_namespace = (
                release_namespace == namespace
                if release_namespace and not ref.namespace
                else release in releases_in_namespace
            )
            if is_in_namespace and ref in {
                retired_ref._replace(name=get_name_in_release(retired_ref.name, release))
                for retired_ref in self.retired
            }:
                release_objects[ref] = obj
            elif ref.kind == "Deployment":
                self._add_error(
                    ref,
                    Cause.MIGRATION_BLOCKED,
                    f"{ref} runs ESO under a name that the bundle does not have. Remove it first.",
                )
        return release_objects

    def _check_owner(self, ref: ObjectRef, live: Object, expected: Object) -> None:
        owner = ownership.get_owner(ref, live)
        if owner and owner not in self.context.owners and not self.spec.adopt:
            self._add_error(
                ref,
                Cause.NOT_OWNED,
                f"{ref} belongs to another stack ({owner}). Remove it from that stack or, if that is lost, "
                f"set externalSecrets.{self.context.client.cluster}.adopt to true.",
            )
        elif (
            owner not in self.context.owners
            and not self._was_applied_by_stack(ref, live)
            and not is_eso_object(live, expected)
        ):
            self._add_error(
                ref,
                Cause.NOT_OWNED,
                f"{ref} has the name of one of ESO's objects, but is not ESO's. Rename or remove it.",
            )

    def _was_applied_by_stack(self, ref: ObjectRef, live: Object) -> bool:
        last_applied = self.context.stored.record.last_applied if self.context.stored else {}
        return live["metadata"]["uid"] in last_applied.get(ref.key, ())

    def _plan_delete(
        self, ref: ObjectRef, live: Object, objects_to_delete: Mapping[ObjectRef, Object]
    ) -> None:
        self._add_change(DeleteUnowned(), ref, live, "in-cluster install")
        for subject in live.get("subjects") or []:
            account = ObjectRef(
                "", "ServiceAccount", subject.get("namespace", ref.namespace), subject["name"]
            )
            if subject["kind"] != account.kind:
                self._add_error(
                    ref,
                    Cause.MIGRATION_BLOCKED,
                    f"{ref} also grants to {subject['kind']} {subject['name']}. Move that grant.",
                )
            elif account not in objects_to_delete:
                self.external_references[account] = ref

    def _plan_webhook_patch(self, ref: ObjectRef, live: Object, retired_services: set[ObjectRef]) -> None:
        webhooks = live.get("webhooks") or []
        called_services = [_get_service_ref(webhook["clientConfig"]) for webhook in webhooks]
        if ref in self.desired and any(called_services):
            self.external_references |= {
                service: ref for service in called_services if service and service not in retired_services
            }
            configuration = self.desired[ref]
            patch = {
                "metadata": {"labels": get_labels(configuration) | {COMPONENT_LABEL: None}},
                "webhooks": configuration["webhooks"],
            }
            # This patch also takes ownership, so a destroy deletes the object even if the update stops here.
            reason = "re-registered by URL before its Service is deleted"
            self._add_change(Patch(patch, ownership.compute_digest(ref, {})), ref, live, reason)
        elif ref not in self.desired:
            patched_webhooks = [
                webhook | {"failurePolicy": "Ignore"} if service in retired_services else webhook
                for webhook, service in zip(webhooks, called_services, strict=True)
            ]
            if patched_webhooks != webhooks:
                reason = "failurePolicy becomes Ignore where it calls the retired Service"
                self._add_change(Patch({"webhooks": patched_webhooks}), ref, live, reason)

    def _plan_conversion_reset(self, ref: ObjectRef, live: Object, retired_services: set[ObjectRef]) -> None:
        webhook = get_nested(live, "spec", "conversion", "webhook")
        if (
            ref not in self.desired
            and _get_service_ref(get_nested(webhook, "clientConfig")) not in retired_services
        ):
            return
        if risk := find_conversion_risk(live, self.desired.get(ref)):
            self._add_error(ref, Cause.DATA_LOSS, f"{ref} {risk}")
        if webhook:
            patch = {"spec": {"conversion": {"strategy": "None", "webhook": None}}}
            self._add_change(
                Patch(patch), ref, live, "its conversion webhook is reset before the Service is deleted"
            )


def _get_service_ref(client_config: Object | None) -> ObjectRef | None:
    service = get_nested(client_config, "service")
    return ObjectRef("", "Service", service["namespace"], service["name"]) if service else None
