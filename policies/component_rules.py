"""Policy rules for the platform's components, which are represented by kinds in the API group `tenantry`."""

from collections.abc import Iterator
from contextlib import suppress
from fnmatch import fnmatchcase
from urllib.parse import urlsplit

from policies.rbac import BINDING_KINDS, ROLE_KINDS
from policies.rule import STRING_LIST_SCHEMA, Context, Finding, Rule, get_list, iterate_entries
from tenantry.addresses import is_loopback
from tenantry.kube.model.objects import CRD, NAMESPACE, RBAC_GROUP, Object, ObjectRef, get_labels, get_nested
from tenantry.kube.model.stages import WORKLOAD_KINDS
from tenantry.state.tenant_namespaces import ORGANIZATION_LABEL

APP_KIND, ESO_KIND, USAGE_PROFILE_KIND = (
    ("tenantry", kind) for kind in ("MultiClusterApp", "ExternalSecretsBeside", "UsageProfile")
)
HELM_RELEASE_KIND = ("helm.sh", "Release")
WEBHOOK_KINDS = {
    ("admissionregistration.k8s.io", f"{webhook_type}WebhookConfiguration")
    for webhook_type in ("Validating", "Mutating")
}
PEER_ROLE_NAME = "market-network-peers"
READ_VERBS = ("get", "list", "watch")
NODE_GROUPS = ("system:nodes", "system:authenticated")
# The built-in ClusterRoles that can read Secrets.
SECRET_READER_ROLES = ("cluster-admin", "admin", "edit", "system:node", "system:aggregate-to-edit")


def _check_sources_pinned(component: Object, _context: Context) -> Iterator[Finding]:
    for key in ("chart", "bundle"):
        source = get_nested(component, "spec", key)
        is_local_chart = key == "chart" and get_nested(source, "path")
        if source and not (source.get("sha256") or is_local_chart or "@sha256:" in str(source.get("oci"))):
            yield Finding(f"{key}.sha256", "is not set, and a version can be republished", "Set it")


def _reject_helm_release(_release: Object, _context: Context) -> Iterator[Finding]:
    remedy = "Use tenantry:apps, or helm.v4.Chart"
    yield Finding("chart", "is installed by Helm, so policies cannot validate its objects", remedy)


def _check_webhook_urls(obj: Object, _context: Context) -> Iterator[Finding]:
    conversion = "spec.conversion.webhook", get_nested(obj, "spec", "conversion", "webhook")
    for field_path, webhook in (*iterate_entries(obj, "", "webhooks"), conversion):
        if url := get_nested(webhook, "clientConfig", "url"):
            if not _is_https_on_loopback(str(url)):
                yield Finding(
                    f"{field_path}.clientConfig.url",
                    "is not https on loopback",
                    "Use an https loopback URL, or a Service",
                )
            if not get_nested(webhook, "clientConfig", "caBundle"):
                yield Finding(
                    f"{field_path}.clientConfig.caBundle", "is not set", "Set it to the webhook's CA", True
                )


def _is_https_on_loopback(url: str) -> bool:
    with suppress(ValueError):
        return urlsplit(url).scheme == "https" and is_loopback(urlsplit(url).hostname or "")
    return False


def _check_eso_retired(obj: Object, context: Context) -> Iterator[Finding]:
    """Match a retired workload by name, and also by label, because a chart can name it differently."""
    message, remedy = "redeploys ESO, which runs outside this cluster", "Remove it"
    app_name = str(get_nested(obj, "metadata", "labels", "app.kubernetes.io/name"))
    for installation in context.get_objects_of_kind(ESO_KIND).values():
        if ObjectRef.from_object(obj).to_json() in installation["spec"]["retired"]:
            yield Finding("metadata.name", message, remedy)
        elif app_name in [f"external-secrets{suffix}" for suffix in ("", "-webhook", "-cert-controller")]:
            yield Finding("metadata.labels.app.kubernetes.io/name", message, remedy)


def _check_peer_grants(obj: Object, _context: Context) -> Iterator[Finding]:
    if obj["metadata"]["name"] != PEER_ROLE_NAME:
        return
    if get_nested(obj, "roleRef", "name") not in (None, PEER_ROLE_NAME):
        yield Finding("roleRef.name", "binds peers to a different role", f"Bind {PEER_ROLE_NAME}")
    for field_path, rule in iterate_entries(obj, "", "rules"):
        allowed_verbs = ("access",) if rule.get("nonResourceURLs") else READ_VERBS
        if any(verb not in allowed_verbs for verb in get_list(rule, "verbs")):
            yield Finding(
                f"{field_path}.verbs", "grants peers more than read access", "Use only get, list and watch"
            )


def _check_edge_secret_access(obj: Object, context: Context) -> Iterator[Finding]:
    """Check `obj` whether it is the binding or the role: pulumi-kubernetes resources arrive one at a time."""
    bindings = (
        [obj]
        if obj["kind"] != "ClusterRole"
        else context.get_objects_of_kind((RBAC_GROUP, "ClusterRoleBinding")).values()
    )
    for binding in bindings:
        role_name = str(get_nested(binding, "roleRef", "name"))
        if obj is not binding and role_name != obj["metadata"]["name"]:
            continue
        role = context.get_objects_of_kind((RBAC_GROUP, "ClusterRole")).get(
            ObjectRef(RBAC_GROUP, "ClusterRole", "", role_name)
        )
        can_read_secrets = role_name in SECRET_READER_ROLES or any(
            _covers_secrets(rule) for _, rule in iterate_entries(role, "", "rules")
        )
        subject_names = (str(subject.get("name")) for _, subject in iterate_entries(binding, "", "subjects"))
        if (can_read_secrets or get_nested(role, "aggregationRule")) and any(
            subject_name in NODE_GROUPS or subject_name.startswith("system:node:")
            for subject_name in subject_names
        ):
            message = (
                f"{'grants' if can_read_secrets else 'is aggregated, so it may grant'} "
                "a node access to Secrets in all namespaces"
            )
            yield Finding(
                "roleRef.name", message, "Restrict it to one namespace", ref=ObjectRef.from_object(binding)
            )


def _covers_secrets(rule: Object) -> bool:
    matching_names = {"apiGroups": ("", "*"), "resources": ("secrets", "*")}
    return all(any(name in names for name in get_list(rule, key)) for key, names in matching_names.items())


def _check_rollout_batches(app: Object, context: Context) -> Iterator[Finding]:
    is_production = any(fnmatchcase(context.stack, pattern) for pattern in context.settings["stacks"])
    if is_production and len(app["spec"]["clusters"]) > 1 and app["spec"]["batches"] == 1:
        yield Finding("rollingUpdate", "updates all clusters in one batch", "Set a batchSize, or waves")


def _check_tenant_quotas(obj: Object, context: Context) -> Iterator[Finding]:
    """Check a Namespace, or all Namespaces that a UsageProfile lists, including undeclared ones."""
    labels_by_namespace = (
        obj["spec"]["labels"]
        if obj["kind"] == USAGE_PROFILE_KIND[1]
        else {obj["metadata"]["name"]: get_labels(obj)}
    )
    for name, labels in labels_by_namespace.items() if context.is_complete else ():
        if (
            any(key in labels for key in context.settings["labels"])
            and name not in context.namespaces_with_quota
        ):
            remedy = "Assign it a usage profile with a ResourceQuota"
            yield Finding(
                "metadata.labels",
                "identifies a tenant, but the Namespace has no ResourceQuota",
                remedy,
                True,
                ObjectRef(*NAMESPACE, "", name),
            )


RULES = [
    Rule(
        "sources-pinned",
        "Bundles and remote charts are pinned by hash.",
        "advisory",
        _check_sources_pinned,
        {APP_KIND, ESO_KIND},
    ),
    Rule(
        "no-hidden-objects",
        "Every object can be validated.",
        "mandatory",
        _reject_helm_release,
        {HELM_RELEASE_KIND},
    ),
    Rule(
        "webhook-urls",
        "Webhook URLs are https on loopback, with a CA.",
        "advisory",
        _check_webhook_urls,
        {*WEBHOOK_KINDS, CRD},
    ),
    Rule(
        "eso-stays-retired",
        "No retired ESO workload is declared again.",
        "mandatory",
        _check_eso_retired,
        WORKLOAD_KINDS,
    ),
    Rule(
        "peer-grants-read-only",
        "Market apps can only read their peers.",
        "mandatory",
        _check_peer_grants,
        ROLE_KINDS | BINDING_KINDS,
    ),
    Rule(
        "edge-no-cluster-secrets",
        "No edge node can read Secrets in all namespaces.",
        "mandatory",
        _check_edge_secret_access,
        {(RBAC_GROUP, "ClusterRoleBinding"), (RBAC_GROUP, "ClusterRole")},
    ),
    Rule(
        "rollouts-in-batches",
        "In production, an app on several clusters is rolled out in batches.",
        "advisory",
        _check_rollout_batches,
        {APP_KIND},
        {"stacks": STRING_LIST_SCHEMA | {"default": ["prod*"]}},
    ),
    Rule(
        "tenant-quotas",
        "Every tenant's Namespace has a quota.",
        "advisory",
        _check_tenant_quotas,
        {NAMESPACE, USAGE_PROFILE_KIND},
        {"labels": STRING_LIST_SCHEMA | {"default": [ORGANIZATION_LABEL]}},
    ),
]
