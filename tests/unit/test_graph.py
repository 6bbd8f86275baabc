"""Inferred edges, `dependsOn`, selections and the Mermaid output."""

import pytest

from components.apps.spec import AppSpec
from components.apps.targets import list_targets
from components.clusters import ClusterSpec
from components.spec import validate_spec
from tenantry.errors import TenantryError
from tenantry.graph.inference import Cause, infer_dependencies
from tenantry.graph.mermaid import format_mermaid
from tenantry.graph.selection import Selection
from tenantry.graph.units import Edge, Node, validate_dependencies
from tenantry.kube.model.objects import ObjectRef
from tests.support.objects import (
    build_config_map,
    build_crd,
    build_deployment,
    build_namespace,
    build_object,
    build_widget,
)
from tests.support.webhooks import build_webhook_objects

RBAC_VERSION = "rbac.authorization.k8s.io/v1"
WEBHOOK_DEPENDENCIES = {
    "ValidatingWebhookConfiguration hook",
    "Service system/webhook",
    "Deployment system/webhook",
}
NODES = [Node("apps.web", "eu"), Node("apps.web", "us"), Node("manifests.base", "hub")]
LABELS_BY_CLUSTER = {"eu": {"region": "eu"}, "us": {"region": "us", "canary": ""}, "hub": {}}


def list_dependencies(dependent, others, cause):
    objects = {ObjectRef.from_object(body): body for body in (dependent, *others)}
    dependencies = infer_dependencies(objects, {("", "ConfigMap"): "configmaps"})
    return {
        str(item.dependency)
        for item in dependencies
        if (item.dependent, item.cause) == (ObjectRef.from_object(dependent), cause)
    }


def test_a_workload_depends_on_the_objects_that_its_pods_name():
    deployment = build_deployment("web", "shop", container={"envFrom": [{"secretRef": {"name": "login"}}]})
    deployment["spec"]["template"]["spec"] |= {
        "serviceAccountName": "web",
        "volumes": [
            {"projected": {"sources": [{"configMap": {"name": "settings"}}]}},
            {"persistentVolumeClaim": {"claimName": "data"}},
        ],
    }
    binding = build_object(
        RBAC_VERSION,
        "ClusterRoleBinding",
        "read",
        subjects=[{"kind": "ServiceAccount", "name": "web", "namespace": "shop"}],
    )
    kinds_and_names = [
        ("Secret", "login"),
        ("ServiceAccount", "web"),
        ("ConfigMap", "settings"),
        ("PersistentVolumeClaim", "data"),
    ]
    unrelated = [build_config_map("login", "shop"), build_config_map("settings", "blog")]

    assert list_dependencies(
        deployment,
        [binding, *unrelated, *(build_object("v1", kind, name, "shop") for kind, name in kinds_and_names)],
        Cause.REFERENCE,
    ) == {"ClusterRoleBinding read", *(f"{kind} shop/{name}" for kind, name in kinds_and_names)}


@pytest.mark.parametrize(
    ("dependent", "webhook_fields", "is_admitted"),
    [
        (build_widget("a", "w", "shop"), {"group": "a"}, True),
        (build_widget("a", "w", "shop"), {"group": "b"}, False),
        (build_widget("a", "w", "shop"), {"group": "*", "resource": "*"}, False),
        (build_config_map("c", "shop"), {"group": "*", "resource": "*"}, True),
        (build_config_map("c", "shop"), {"group": "", "resource": "pods"}, False),
        (build_deployment("web", "shop"), {"group": "", "resource": "pods"}, True),
        (
            build_deployment("web", "shop"),
            {"group": "", "resource": "pods", "objectSelector": {"matchLabels": {"app": "web"}}},
            True,
        ),
        (
            build_deployment("db", "shop"),
            {"group": "", "resource": "pods", "objectSelector": {"matchLabels": {"app": "web"}}},
            False,
        ),
        (
            build_widget("a", "w", "shop"),
            {"group": "a", "namespaceSelector": {"matchLabels": {"mesh": "on"}}},
            False,
        ),
        (
            build_widget("a", "w", "shop"),
            {"group": "a", "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": "shop"}}},
            True,
        ),
    ],
)
def test_an_object_depends_on_a_webhook_only_if_that_admits_it(dependent, webhook_fields, is_admitted):
    others = [
        build_crd("a"),
        build_namespace("shop"),
        *build_webhook_objects("hook", "system", **webhook_fields),
    ]
    assert list_dependencies(dependent, others, Cause.WEBHOOK) == (
        WEBHOOK_DEPENDENCIES if is_admitted else set()
    )


def test_a_cycle_is_printed_in_the_direction_of_depends_on():
    with pytest.raises(TenantryError, match=r"cycle: apps\.a → manifests\.b → edge\.c → apps\.a\."):
        validate_dependencies({"apps.a": ["manifests.b"], "manifests.b": ["edge.c"], "edge.c": ["apps.a"]})


def test_a_dependency_in_another_section_is_suggested():
    with pytest.raises(
        TenantryError, match=r"manifests\.web, which is not a unit of this stack\. Did you mean apps\.web\?"
    ):
        validate_dependencies({"apps.web": [], "manifests.site": ["manifests.web"]})


@pytest.mark.parametrize(
    ("selection", "expected_indexes"),
    [
        (Selection(), [0, 1, 2]),
        (Selection("apps.web"), [0, 1]),
        (Selection(" manifests.*, apps.w?b "), [0, 1, 2]),
        (Selection("apps.*", "us,hub"), [1]),
        (Selection(clusters="region=eu"), [0]),
        (Selection(clusters="region in (eu, us), !canary"), [0]),
    ],
)
def test_a_selection_matches_units_and_clusters(selection, expected_indexes):
    selection.validate_matches(NODES, LABELS_BY_CLUSTER)
    assert [
        index
        for index, (unit, cluster) in enumerate(NODES)
        if selection.matches_unit(unit) and selection.matches_cluster(cluster, LABELS_BY_CLUSTER[cluster])
    ] == expected_indexes


@pytest.mark.parametrize(
    ("selection", "expected_message"),
    [
        (Selection("apps.web,apps.wbe"), r"apps\.wbe matches no unit\. Did you mean apps\.web\?"),
        (Selection("web"), r"Did you mean apps\.web\?"),
        (Selection("apps"), r"Did you mean apps\.\*\?"),
        (Selection(","), "matches no unit"),
        (Selection(clusters="eu,asia"), "asia is not in tenantry:clusters"),
        (Selection(clusters="region=asia"), "matches no unit on any cluster"),
        (Selection(clusters="region=(eu"), "is not a label selector"),
        (Selection("apps.web", "hub"), "matches no unit on any cluster"),
    ],
)
def test_a_selection_that_matches_nothing_is_rejected(selection, expected_message):
    with pytest.raises(TenantryError, match=expected_message):
        selection.validate_matches(NODES, LABELS_BY_CLUSTER)


def test_mermaid_names_the_clusters_of_a_partial_edge_and_escapes_names():
    nodes = [*NODES[:2], Node('manifests.a"]<b>', "eu")]
    assert format_mermaid(
        nodes, [Edge(nodes[0], nodes[2], "Namespace web"), Edge(nodes[2], nodes[0], "dependsOn")]
    ).splitlines() == [
        "flowchart LR",
        '  u0["apps.web<br>eu, us"]',
        '  u1["manifests.a#34;#93;#60;b#62;<br>eu"]',
        '  u0 -->|"dependsOn"| u1',
        '  u1 -.->|"Namespace web, on eu"| u0',
    ]


def validate_app(**fields):
    return validate_spec(AppSpec, {"chart": {"path": "chart"}, "targets": ["eu:a"]} | fields, "stack")


def test_a_target_without_a_project_is_named_by_cluster_and_release():
    pairs = [("dns", "system"), ("agent", "a"), ("agent", "b")]
    spec = validate_app(
        targets=[{"clusters": {}, "release": release, "namespace": namespace} for release, namespace in pairs]
    )
    targets = list_targets("addon", spec, {"eu": ClusterSpec(context="eu")}, "apps.addon")
    assert list(map(str, targets)) == ["eu/a/agent", "eu/b/agent", "eu/dns"]
    with pytest.raises(TenantryError, match="needs a project, or both release and namespace"):
        validate_app(targets=[{"clusters": {}, "release": "dns"}])


@pytest.mark.parametrize(
    ("key", "expected_key"),
    [("postRenderer", None), ("values", None), ("dependson", "dependsOn"), ("timout", "timeout")],
)
def test_an_unknown_key_gets_a_suggestion_only_if_one_is_close(key, expected_key):
    with pytest.raises(TenantryError) as error:
        validate_app(**{key: 1})
    assert (f"The nearest is {expected_key};" if expected_key else "is not a known key. Valid keys") in str(
        error.value
    )
