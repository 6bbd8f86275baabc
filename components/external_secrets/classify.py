"""Classifies each object of a bundle as kept, re-registered (webhook configurations) or retired."""

from base64 import b64encode
from collections.abc import Iterable
from dataclasses import dataclass

from tenantry.errors import raise_errors
from tenantry.kube.deletion.guards import KEEP_ANNOTATION
from tenantry.kube.manifests.documents import Document
from tenantry.kube.model.objects import (
    CRD,
    RBAC_GROUP,
    Object,
    ObjectRef,
    get_annotations,
    get_labels,
    get_nested,
    with_metadata,
)

VALIDATING_WEBHOOK_KIND = ("admissionregistration.k8s.io", "ValidatingWebhookConfiguration")
CLUSTER_KINDS = {
    CRD,
    VALIDATING_WEBHOOK_KIND,
    (RBAC_GROUP, "ClusterRole"),
    (RBAC_GROUP, "ClusterRoleBinding"),
}
NAMESPACED_KINDS = {(RBAC_GROUP, "Role"), (RBAC_GROUP, "RoleBinding"), ("apps", "Deployment")}
NAMESPACED_KINDS |= {("", kind) for kind in ("ServiceAccount", "Service", "Secret")}

CONTROLLER_ROLE = "external-secrets-controller"
KEPT_ROLES = {CONTROLLER_ROLE, *(f"external-secrets-{name}" for name in ("view", "edit", "servicebindings"))}
CONTROLLER_USER = "system:socialweb:external-secrets"  # both the controller's user name and its group name
CONTROLLER_BINDING: Object = {
    "apiVersion": f"{RBAC_GROUP}/v1",
    "kind": "ClusterRoleBinding",
    "metadata": {"name": "socialweb-external-secrets"},
    "roleRef": {"apiGroup": RBAC_GROUP, "kind": "ClusterRole", "name": CONTROLLER_ROLE},
    "subjects": [{"apiGroup": RBAC_GROUP, "kind": "Group", "name": CONTROLLER_USER}],
}
# The in-cluster cert-controller rewrites every webhook configuration that has this label.
COMPONENT_LABEL = "external-secrets.io/component"


@dataclass(frozen=True)
class BundleClassification:
    kept: list[Document]
    webhooks: list[Document]
    retired: dict[ObjectRef, Object]


def classify_bundle(
    documents: Iterable[Document], legacy_namespace: str, config_path: str
) -> BundleClassification:
    """Classify `documents`. Retired namespaced objects are assigned to `legacy_namespace`.

    Raise one error under `config_path` that lists every unsupported, invalid or missing object.
    """
    classification, errors = BundleClassification([], [], {}), []
    for body, origin in documents:
        ref = ObjectRef.from_object(body)._replace(namespace="")
        if ref.group_kind == CRD:
            classification.kept.append(Document(_prepare_crd(body), origin))
        elif ref.group_kind == (RBAC_GROUP, "ClusterRole") and ref.name in KEPT_ROLES:
            classification.kept.append(Document(body, origin))
        elif ref.group_kind == VALIDATING_WEBHOOK_KIND:
            errors += _validate_webhooks(body, f"{ref} ({origin})")
            classification.webhooks.append(Document(body, origin))
        elif ref.group_kind in CLUSTER_KINDS:
            classification.retired[ref] = body
        elif ref.group_kind in NAMESPACED_KINDS:
            classification.retired[ref._replace(namespace=legacy_namespace)] = body
        else:
            errors.append(
                f"{ref} ({origin}) is of a kind that is neither kept, re-registered nor retired. "
                "Remove it from the bundle, and add it to a manifest set if you need it."
            )
    kept_refs = [ObjectRef.from_object(body) for body, _ in classification.kept]
    if not any(ref.group_kind == CRD for ref in kept_refs):
        errors.append("the bundle has no CRDs. Use a complete release, rendered with its CRDs.")
    if not any(ref.name == CONTROLLER_ROLE for ref in kept_refs):
        errors.append(f"the bundle has no ClusterRole {CONTROLLER_ROLE}, which the controller needs.")
    raise_errors(config_path, errors)
    return classification


def build_webhook_configuration(body: Object, base_url: str, ca_cert: str, failure_policy: str) -> Object:
    """Return `body` with each webhook set to call `base_url`, trust `ca_cert` and use `failure_policy`."""
    ca_bundle = b64encode(ca_cert.encode()).decode()
    webhooks = [
        {
            **webhook,
            "clientConfig": {"url": base_url + _get_service_path(webhook), "caBundle": ca_bundle},
            "failurePolicy": failure_policy,
        }
        for webhook in body["webhooks"]
    ]
    kept_labels = {key: value for key, value in get_labels(body).items() if key != COMPONENT_LABEL}
    return {**with_metadata(body, labels=kept_labels), "webhooks": webhooks}


def _prepare_crd(body: Object) -> Object:
    """Return the CRD `body` with the keep annotation and without a conversion webhook.

    Deleting the CRD would cascade to users' ExternalSecrets and their Secrets.
    """
    spec = body["spec"] if isinstance(body.get("spec"), dict) else {}
    annotated_crd = with_metadata(body, annotations=get_annotations(body) | KEEP_ANNOTATION)
    return {**annotated_crd, "spec": {**spec, "conversion": {"strategy": "None"}}}


def _get_service_path(webhook: Object) -> str:
    path = get_nested(webhook, "clientConfig", "service", "path")
    return f"/{path.lstrip('/')}" if isinstance(path, str) and path else ""


def _validate_webhooks(body: Object, name: str) -> list[str]:
    webhooks = body.get("webhooks")
    if not isinstance(webhooks, list) or not webhooks:
        return [f"{name} has no webhooks."]
    names_without_path = (
        get_nested(webhook, "name") for webhook in webhooks if not _get_service_path(webhook)
    )
    return [
        f"{name}: webhook {webhook_name} has no service path to append to webhookUrl."
        for webhook_name in names_without_path
    ]
