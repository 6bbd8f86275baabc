import copy
from types import SimpleNamespace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pulumi_policy.proxy import UNKNOWN_OBJECT_VALUE, UNKNOWN_STRING_VALUE, unknown_checking_proxy

from policies.pack import RULES
from policies.rule import Rule
from policies.subjects import SubjectReader, Subjects
from policies.violations import find_violations
from tenantry.errors import TenantryError
from tenantry.kube.model.objects import build_policy_input
from tenantry.state.encoding import encode_value
from tenantry.state.parser import DYNAMIC_TYPE_PREFIX
from tests.support.objects import build_deployment, build_object, build_tenant_namespace
from tests.support.pods import build_pod

RBAC_API_VERSION = "rbac.authorization.k8s.io/v1"
RULE_BY_NAME = {rule.name: rule for rule in RULES}
ORGANIZATION_LABEL = "appuio.io/organization"


def evaluate_rule(rule, resource_type, props, config=None, stack="prod", provider=None):
    resource = SimpleNamespace(
        resource_type=resource_type, name="r", props=unknown_checking_proxy(props), provider=provider
    )
    reader = SubjectReader()
    return find_violations(
        RULE_BY_NAME[rule], config or {}, stack, reader.read_resource(resource), reader.known_objects
    )


def evaluate_objects(rule, *objects, clusters=("eu",), **options):
    object_sets = {f"set@{cluster}": {"objects": encode_value(objects)} for cluster in clusters}
    return evaluate_rule(rule, f"{DYNAMIC_TYPE_PREFIX}Review", {"sets": object_sets}, **options)


def evaluate_plugin_resource(rule, kind, body):
    return evaluate_rule(rule, f"kubernetes:{kind}", body, provider=SimpleNamespace(name="eu"))


def build_role(name="r", **rule):
    rule = {"apiGroups": [""], "resources": ["pods"], "verbs": ["get"]} | rule
    return build_object(RBAC_API_VERSION, "ClusterRole", name, rules=[rule])


def build_binding(role_name="r", subject="team", kind="ClusterRoleBinding", name="b"):
    role_ref = {"kind": "ClusterRole", "name": role_name}
    return build_object(
        RBAC_API_VERSION, kind, name, roleRef=role_ref, subjects=[{"kind": "Group", "name": subject}]
    )


def build_pod_with_image(name):
    return build_pod((("spec", "containers", 0, "image"), name))


def build_webhook(**config):
    webhooks = [{"name": "h", "clientConfig": config}]
    return build_object(
        "admissionregistration.k8s.io/v1", "MutatingWebhookConfiguration", "w", webhooks=webhooks
    )


def build_app_input(clusters=("eu", "us"), batches=2, **chart):
    return build_policy_input(
        "MultiClusterApp", "web", {"chart": chart, "clusters": clusters, "batches": batches}
    )


PRIVILEGED = ("spec", "containers", 0, "securityContext", "privileged"), True
RETIRED_REF = {"group": "apps", "kind": "Deployment", "namespace": "eso", "name": "external-secrets"}
ESO_INPUT = build_policy_input(
    "ExternalSecretsBeside", "eu", {"bundle": {"sha256": "a"}, "retired": [RETIRED_REF]}
)
EDGE_INPUT = build_policy_input(
    "EdgeAccess", "eu", {"actsAs": {"users": ["system:node:a"]}, "gatewayRole": "g"}
)
IMPERSONATE_NODE = {"resources": ["users"], "verbs": ["impersonate"], "resourceNames": ["system:node:a"]}
QUOTA = build_object("v1", "ResourceQuota", "q", "shop")
PROFILE_INPUT = build_policy_input(
    "UsageProfile", "namespaces", {"labels": {"shop": {ORGANIZATION_LABEL: "x"}, "default": {}}}
)
SECRETS_ROLE = build_role(resources=["secrets"])
BUILT_IN_SELECTOR = {"matchLabels": {"kubernetes.io/bootstrapping": "rbac-defaults"}}
AGGREGATED_ROLE = build_role() | {"aggregationRule": {"clusterRoleSelectors": [BUILT_IN_SELECTOR]}}
PEER_ROLE_NAME = "market-network-peers"
ESO_DEPLOYMENT = build_deployment("any", "x") | {
    "metadata": {"name": "any", "labels": {"app.kubernetes.io/name": "external-secrets"}}
}
# Each case is a rule name, compliant objects, similar violating objects, and the field in the violation.
CASES = [
    (
        "pod-security-baseline",
        [build_pod()],
        [build_pod(PRIVILEGED)],
        "containers[0].securityContext.privileged",
    ),
    (
        "pod-security-baseline",
        [build_pod((("spec", "ephemeralContainers"), [{"name": "e"}]))],
        [build_pod((("spec", "ephemeralContainers"), [{"securityContext": {"privileged": True}}]))],
        "ephemeralContainers[0]",
    ),
    (
        "pod-security-restricted",
        [build_pod()],
        [build_pod((("spec", "securityContext"), None))],
        "runAsNonRoot",
    ),
    ("rbac-wildcards", [build_role()], [build_role(verbs=["*"])], "rules[0].verbs"),
    (
        "rbac-wildcards",
        [build_role(nonResourceURLs=["/healthz/*"])],
        [build_role(resources=["*/scale"])],
        "resources",
    ),
    (
        "rbac-wildcards",
        [build_role() | {"aggregationRule": {"clusterRoleSelectors": [{"matchLabels": {"a": "b"}}]}}],
        [build_role() | {"aggregationRule": {"clusterRoleSelectors": [{}]}}],
        "clusterRoleSelectors[0]",
    ),
    ("rbac-wildcards", [], [AGGREGATED_ROLE], "aggregates cluster-admin"),
    (
        "edge-no-cluster-secrets",
        [AGGREGATED_ROLE, build_binding()],
        [AGGREGATED_ROLE, build_binding(subject="system:nodes")],
        "aggregated",
    ),
    (
        "edge-no-cluster-secrets",
        [SECRETS_ROLE, build_binding()],
        [SECRETS_ROLE, build_binding(subject="system:authenticated")],
        "grants",
    ),
    (
        "rbac-cluster-admin",
        [build_binding("view")],
        [build_binding("cluster-admin", kind="RoleBinding")],
        "roleRef.name",
    ),
    ("rbac-system-masters", [build_binding()], [build_binding(subject="system:masters")], "subjects[0].name"),
    (
        "rbac-anonymous",
        [build_binding()],
        [build_binding(subject="system:unauthenticated")],
        "subjects[0].name",
    ),
    *(
        ("rbac-escalation", [build_role()], [build_role(verbs=[verb])], verb)
        for verb in ("escalate", "bind", "impersonate")
    ),
    (
        "rbac-escalation",
        [EDGE_INPUT, build_role("g", **IMPERSONATE_NODE)],
        [EDGE_INPUT, build_role("other", **IMPERSONATE_NODE)],
        "impersonate",
    ),
    (
        "rbac-escalation",
        [],
        [EDGE_INPUT, build_role("g", **IMPERSONATE_NODE | {"resourceNames": ["admin"]})],
        "impersonate",
    ),
    (
        "images-pinned",
        [build_pod_with_image("a:5000/web:1")],
        [build_pod_with_image("a:5000/web")],
        "containers[0].image",
    ),
    (
        "images-pinned",
        [build_pod_with_image("web:latest@sha256:00")],
        [build_pod_with_image("web:latest")],
        "containers[0].image",
    ),
    (
        "allowed-registries",
        [build_pod_with_image("example.com/a/b:1")],
        [build_pod_with_image("example.com.evil.test/b:1")],
        "image",
    ),
    (
        "allowed-registries",
        [build_pod_with_image("nginx:1")],
        [build_pod_with_image("someone/nginx:1")],
        "image",
    ),
    (
        "requests-and-limits",
        [build_pod()],
        [build_pod((("spec", "containers", 0, "resources", "limits"), None))],
        "limits.memory",
    ),
    (
        "sources-pinned",
        [build_app_input(path="web"), ESO_INPUT],
        [build_app_input(repo="r", name="web", version="1.0.0")],
        "chart.sha256",
    ),
    (
        "sources-pinned",
        [build_app_input(oci="oci://a/b@sha256:00")],
        [ESO_INPUT | {"spec": {"bundle": {"path": "b"}}}],
        "bundle",
    ),
    ("no-hidden-objects", [build_pod()], [build_object("helm.sh/v3", "Release", "web")], "chart"),
    (
        "webhook-urls",
        [build_webhook(service={})],
        [build_webhook(url="https://example.com", caBundle="c")],
        ".url",
    ),
    (
        "webhook-urls",
        [build_webhook(url="https://[::1]:1", caBundle="c")],
        [build_webhook(url="https://localhost")],
        "caBundle",
    ),
    (
        "eso-stays-retired",
        [build_deployment("external-secrets", "eso")],
        [ESO_INPUT, build_deployment("external-secrets", "eso")],
        "name",
    ),
    ("eso-stays-retired", [ESO_INPUT, build_deployment("web", "eso")], [ESO_INPUT, ESO_DEPLOYMENT], "labels"),
    (
        "peer-grants-read-only",
        [build_role(PEER_ROLE_NAME)],
        [build_role(PEER_ROLE_NAME, verbs=["get", "patch"])],
        "rules[0].verbs",
    ),
    (
        "peer-grants-read-only",
        [build_binding(PEER_ROLE_NAME, name=PEER_ROLE_NAME)],
        [build_binding("edit", name=PEER_ROLE_NAME)],
        "roleRef.name",
    ),
    (
        "edge-no-cluster-secrets",
        [SECRETS_ROLE, build_binding(subject="system:node:a", kind="RoleBinding")],
        [SECRETS_ROLE, build_binding(subject="system:node:a")],
        "roleRef.name",
    ),
    (
        "edge-no-cluster-secrets",
        [build_role(), build_binding(subject="system:nodes")],
        [build_binding("edit", "system:nodes")],
        "roleRef",
    ),
    (
        "rollouts-in-batches",
        [build_app_input(), build_app_input(["eu"], 1)],
        [build_app_input(batches=1)],
        "rollingUpdate",
    ),
    (
        "tenant-quotas",
        [build_tenant_namespace("shop", ORGANIZATION_LABEL), QUOTA],
        [build_tenant_namespace("shop", ORGANIZATION_LABEL)],
        "Namespace shop",
    ),
    ("tenant-quotas", [PROFILE_INPUT, QUOTA], [PROFILE_INPUT], "Namespace shop"),
]


@pytest.mark.parametrize(("rule", "compliant", "violating", "expected_field"), CASES)
def test_each_rule_passes_and_fails(rule, compliant, violating, expected_field):
    config = {"registries": ["example.com", "docker.io/library/"]} if rule == "allowed-registries" else {}
    assert evaluate_objects(rule, *compliant, config=config) == []
    assert expected_field in "".join(evaluate_objects(rule, *violating, config=config))


def test_every_rule_has_a_case_and_a_line_in_the_docs(request):
    assert {case[0] for case in CASES} == set(RULE_BY_NAME)
    lines = (request.config.rootpath / "docs/policies.md").read_text().splitlines()
    for rule in RULES:
        assert any(line.startswith(f"| `{rule.name}` | {rule.level} |") for line in lines)


@pytest.mark.parametrize(
    ("api_version", "resource_type", "path"),
    [
        *(
            ("apps/v1", resource_type, "spec.template")
            for resource_type in ("Deployment", "StatefulSet", "DaemonSet", "ReplicaSet")
        ),
        ("v1", "ReplicationController", "spec.template"),
        ("v1", "PodTemplate", "template"),
        ("batch/v1", "Job", "spec.template"),
        ("batch/v1", "CronJob", "spec.jobTemplate.spec.template"),
        ("argoproj.io/v1alpha1", "Rollout", "spec.template"),
    ],
)
def test_every_kind_with_a_pod_template_is_evaluated(api_version, resource_type, path):
    body = {"spec": build_pod(PRIVILEGED)["spec"]}
    for key in reversed(path.split(".")):
        body = {key: body}
    assert evaluate_objects(
        "pod-security-baseline", build_object(api_version, resource_type, "a", "shop", **body)
    ) == [
        f"cluster eu: {resource_type} shop/a: {path}.spec.containers[0].securityContext.privileged "
        "makes the container privileged. Remove it."
    ]


def test_identical_violations_are_grouped_and_exempt_objects_are_omitted():
    roles = [build_role(f"r{n:03}", verbs=["*"]) for n in range(100)]
    assert evaluate_objects("rbac-wildcards", *roles, clusters=["eu", "us"]) == [
        "clusters eu, us: ClusterRole r000, r001, r002, r003, r004 and 95 more: "
        "rules[0].verbs has a wildcard. List the required values."
    ]
    config = {"exemptions": [{"objects": ["ClusterRole r00*"], "clusters": ["eu"], "reason": "why"}]}
    (violation,) = evaluate_objects(
        "rbac-wildcards", roles[0], roles[10], clusters=["eu", "us"], config=config
    )
    assert violation.startswith("cluster eu: ClusterRole r010; cluster us: ClusterRole r000, r010:")


def test_rule_parameters_change_the_result():
    assert evaluate_objects("rollouts-in-batches", build_app_input(batches=1), stack="staging") == []
    assert evaluate_objects(
        "rollouts-in-batches", build_app_input(batches=1), stack="staging", config={"stacks": ["*"]}
    )
    assert "no digest" in evaluate_objects("images-pinned", build_pod(), config={"requireDigest": True})[0]


def test_an_unknown_value_skips_only_the_checks_that_read_it():
    unknown_fields = (
        (("spec", "containers", 0, "image"), UNKNOWN_STRING_VALUE),
        (("metadata", "name"), UNKNOWN_STRING_VALUE),
    )
    assert (
        "cluster eu: Pod shop/r:"
        in evaluate_plugin_resource(
            "pod-security-baseline", "core/v1:Pod", build_pod(*unknown_fields, PRIVILEGED)
        )[0]
    )
    assert evaluate_plugin_resource("images-pinned", "core/v1:Pod", build_pod(*unknown_fields)) == []
    unknown_context_pod = build_pod((("spec", "securityContext"), UNKNOWN_OBJECT_VALUE))
    assert evaluate_plugin_resource("pod-security-restricted", "core/v1:Pod", unknown_context_pod) == []


def test_patch_and_list_resources_of_the_plugin_are_evaluated():
    assert (
        evaluate_plugin_resource(
            "tenant-quotas", "core/v1:Namespace", build_tenant_namespace("shop", ORGANIZATION_LABEL)
        )
        == []
    )
    minimal_pod = build_pod((("spec",), {"containers": [{"name": "main"}]}))
    assert evaluate_plugin_resource("pod-security-restricted", "core/v1:PodPatch", minimal_pod) == []
    assert evaluate_plugin_resource("pod-security-restricted", "core/v1:Pod", minimal_pod)
    assert evaluate_plugin_resource("pod-security-baseline", "core/v1:PodPatch", build_pod(PRIVILEGED))
    assert evaluate_plugin_resource(
        "pod-security-baseline", "core/v1:PodList", {"items": [build_pod(), build_pod(PRIVILEGED)]}
    )


def walk_key_paths(value, path=()):
    children = (
        value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ()
    )
    for key, child in children:
        yield (*path, key)
        yield from walk_key_paths(child, (*path, key))


@settings(derandomize=True, max_examples=150, deadline=None)
@given(
    st.sampled_from([body for case in CASES for body in case[2] if body["apiVersion"] != "tenantry/v1"]),
    st.data(),
)
def test_a_value_of_the_wrong_type_never_crashes_a_rule(body, data):
    *path, last_key = data.draw(
        st.sampled_from(
            [
                key_path
                for key_path in walk_key_paths(body)
                if key_path[0] not in ("apiVersion", "kind", "metadata")
            ]
            or [("spec",)]
        )
    )
    parent = body = copy.deepcopy(body)
    for key in path:
        parent = parent[key]
    parent[last_key] = data.draw(st.sampled_from([None, 1, "x", [], [None], [[]], [{}], {}, {"a": []}, True]))
    for rule in RULE_BY_NAME:
        assert all(
            violation.startswith("cluster eu: ")
            for violation in evaluate_objects(rule, body, ESO_INPUT, EDGE_INPUT)
        )


@pytest.mark.parametrize(
    "kinds",
    [
        set(),
        {"Namespace"},
        ("", "Namespace"),
        [["", "Namespace"]],
        {("v1", "Namespace")},
        {("apps/v1", "Deployment")},
        {("Namespace", "")},
        {("", "namespaces")},
    ],
)
def test_a_rule_whose_kinds_could_never_match_is_rejected(kinds):
    with pytest.raises(ValueError, match="rule owned: kinds is"):
        Rule("owned", "", "mandatory", lambda obj, context: (), kinds)


def test_an_exception_in_a_rule_names_the_rule_and_the_object():
    rule = Rule("owned", "", "mandatory", lambda obj, context: obj["owner"], {("", "Namespace")})
    subjects = Subjects("eu").add_objects([build_object("v1", "Namespace", "shop")])

    with pytest.raises(TenantryError, match=f"eu: Namespace shop: rule owned raised KeyError at {__file__}"):
        find_violations(rule, {}, "prod", [subjects], {})
