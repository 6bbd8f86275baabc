"""An object that is in sync is not written, and any edit of a declared field is drift."""

import json

from tenantry.errors import Cause
from tenantry.kube.model.change import Action
from tenantry.kube.model.objects import RBAC_GROUP
from tests.support.engine import get_actions, get_change, get_field_diffs, raises_errors
from tests.support.objects import (
    build_config_map,
    build_crd,
    build_deployment,
    build_job,
    build_namespace,
    build_object,
    build_widget,
    build_workload,
    wait_until,
)


def get_pod_spec(kubectl, deployment_name, namespace_name):
    return kubectl.get("deployment", deployment_name, namespace_name)["spec"]["template"]["spec"]


def test_a_second_update_only_reads_despite_server_side_normalization(engine, proxy, hub, name):
    container = {
        "resources": {"requests": {"cpu": 0.5, "memory": "1024Mi"}, "limits": {}},
        "env": [{"name": "EMPTY", "value": ""}, {"name": "B", "value": "b"}],
        "ports": [{"containerPort": 53}, {"containerPort": 53, "protocol": "UDP"}],
        "args": [],
        "tty": False,
    }
    web = build_deployment("web", name, container=container, strategy={})
    web["spec"]["template"]["metadata"]["creationTimestamp"] = None
    scalars = {"int": 3, "big": 2**63 - 1, "float": 0.1, "empty": None, "string": "a\x85b\x7f\u2028😀"}
    aggregation_rule = {
        "clusterRoleSelectors": [{"matchLabels": {f"{RBAC_GROUP}/aggregate-to-view": "true"}}]
    }
    binding = {
        "roleRef": {"kind": "ClusterRole", "name": "view"},
        "subjects": [{"kind": "User", "name": "u"}],
    }
    objects = [
        build_namespace(name),
        web,
        build_workload("StatefulSet", "db", name),
        build_object(
            "v1", "Service", "web", name, spec={"selector": {"app": "web"}, "ports": [{"port": 80}]}
        ),
        build_object("v1", "Secret", "s", name, stringData={"password": "hunter2", "empty": ""}),
        build_object("v1", "ServiceAccount", "default", name, automountServiceAccountToken=False),
        build_object(
            "v1", "ResourceQuota", "q", name, spec={"hard": {"pods": 20, "requests.storage": "1.5Gi"}}
        ),
        build_object(
            "v1", "LimitRange", "l", name, spec={"limits": [{"type": "Container", "max": {"cpu": "2000m"}}]}
        ),
        build_object(
            "networking.k8s.io/v1", "NetworkPolicy", "all", name, spec={"podSelector": {}, "ingress": []}
        ),
        build_object(f"{RBAC_GROUP}/v1", "ClusterRole", name, aggregationRule=aggregation_rule, rules=[]),
        build_object(f"{RBAC_GROUP}/v1", "RoleBinding", "b", name, **binding),
        build_crd(name),
        build_widget(name, "w", name, **scalars),
    ]
    engine.up(main=objects)
    stored = hub("get", "--raw", f"/apis/{name}.example.com/v1/namespaces/{name}/widgets/w")
    assert '"big":9223372036854775807,"float":0.1' in stored
    assert json.loads(stored)["spec"]["string"] == scalars["string"]
    proxy.requests.clear()

    assert engine.up(main=objects) == []

    assert proxy.requests
    assert proxy.list_writes(dry_runs=True) == []


def test_fields_of_other_managers_are_kept_and_removed_fields_are_deleted(engine, hub, ns):
    secret = build_object("v1", "Secret", "s", ns, stringData={"a": "1", "b": "2"})
    objects = [build_config_map("a", ns, declared="1", removed="x"), secret]
    engine.up(main=objects)
    hub.patch_object(
        "configmap", "a", {"data": {"undeclared": "2"}, "metadata": {"labels": {"team": "x"}}}, ns
    )
    assert engine.up(main=objects) == []

    engine.up(main=[build_config_map("a", ns, declared="3"), secret | {"stringData": {"a": "1"}}])

    live = hub.get("configmap", "a", ns)
    assert live["data"] == {"declared": "3", "undeclared": "2"}
    assert live["metadata"]["labels"]["team"] == "x"
    assert list(hub.get("secret", "s", ns)["data"]) == ["a"]


def test_replicas_under_an_autoscaler_are_not_written(engine, hub, ns):
    names = ("scaled", "unscaled")
    objects = [build_deployment(name, ns, replicas=2) for name in names]
    engine.up(main=objects)
    for name in names:
        hub("-n", ns, "autoscale", f"deployment/{name}", "--min=2", "--max=9")
    hub("-n", ns, "scale", "deployment/scaled", "--replicas=4")
    assert engine.up(main=objects) == []

    engine.up(main=[build_deployment(name, ns, replicas=7, image="web:2") for name in names])

    assert [hub.get("deployment", name, ns)["spec"]["replicas"] for name in names] == [4, 2]
    assert get_pod_spec(hub, "scaled", ns)["containers"][0]["image"] == "web:2"


def test_replicas_are_kept_when_an_autoscaler_replaces_the_field(engine, hub, ns):
    engine.up(main=[build_deployment("web", ns, replicas=3)])
    spec = {
        "maxReplicas": 9,
        "scaleTargetRef": {"apiVersion": "apps/v1", "kind": "Deployment", "name": "web"},
    }
    objects = [
        build_deployment("web", ns),
        build_object("autoscaling/v2", "HorizontalPodAutoscaler", "web", ns, spec=spec),
    ]

    changes = engine.up(main=objects)

    assert [field.path for change in changes for field in change.fields] == []
    assert hub.get("deployment", "web", ns)["spec"]["replicas"] == 3
    assert engine.up(main=objects) == []


def test_a_job_deleted_by_its_ttl_is_recreated_only_when_its_spec_changes(engine, hub, ns):
    task = build_job("task", ns, ttlSecondsAfterFinished=0)
    engine.up(main=[task])
    wait_until(lambda: not hub.get("job", "task", ns))

    assert engine.up(main=[task]) == []
    changes = engine.preview(main=[build_job("task", ns, image="task:2", ttlSecondsAfterFinished=0)])
    assert get_actions(changes) == {f"Job {ns}/task": Action.CREATE}


def test_patches_applies_and_replaces_by_other_clients_are_reverted(engine, hub, ns):
    rule = {"apiGroups": [""], "resources": ["pods"], "verbs": ["get"]}
    variables = [{"name": "A", "value": "a"}, {"name": "B", "value": "$(A)"}]
    objects = [
        build_object(f"{RBAC_GROUP}/v1", "Role", "r", ns, rules=[rule]),
        build_object("v1", "Service", "s", ns, spec={"selector": {"app": "web"}, "ports": [{"port": 80}]}),
        build_object("v1", "Secret", "s", ns, stringData={"key": "declared"}),
        *(build_deployment(name, ns, container={"env": variables}) for name in ("reordered", "swapped")),
        build_config_map("replaced", ns),
    ]
    engine.up(main=objects)
    path = "/spec/template/spec/containers/0/env"
    hub.patch_object("role", "r", [{"op": "add", "path": "/rules/0/resourceNames", "value": ["x"]}], ns)
    hub.patch_object("service", "s", {"spec": {"selector": {"extra": "x"}}}, ns)
    hub.patch_object(
        "deployment", "reordered", [{"op": "replace", "path": path, "value": variables[::-1]}], ns
    )
    reference = {"name": "A", "valueFrom": {"fieldRef": {"fieldPath": "metadata.name"}}}
    hub.patch_object(
        "deployment", "swapped", [{"op": "replace", "path": f"{path}/0", "value": reference}], ns
    )
    edited_secret = build_object("v1", "Secret", "s", ns, stringData={"key": "edited"})
    hub("apply", "--server-side", "-f", "-", stdin=json.dumps(edited_secret))
    hub("replace", "-f", "-", stdin=json.dumps(build_config_map("replaced", ns, key="x")))

    changes = engine.up(main=objects)

    assert get_actions(changes) == {
        f"Role {ns}/r": Action.CHANGE,
        f"Service {ns}/s": Action.CHANGE,
        f"Secret {ns}/s": Action.CHANGE,
        f"Deployment {ns}/reordered": Action.CHANGE,
        f"Deployment {ns}/swapped": Action.CHANGE,
        f"ConfigMap {ns}/replaced": Action.ADOPT,
    }
    assert hub.get("role", "r", ns)["rules"] == [rule]
    assert hub.get("service", "s", ns)["spec"]["selector"] == {"app": "web"}
    assert hub.get("secret", "s", ns)["data"] == {"key": "ZGVjbGFyZWQ="}
    assert hub.get("configmap", "replaced", ns)["data"] == {"key": "value"}
    for name in ("reordered", "swapped"):
        assert get_pod_spec(hub, name, ns)["containers"][0]["env"] == variables
    assert engine.up(main=objects) == []


def test_the_removal_of_an_empty_map_is_drift(engine, hub, ns):
    volumes = [{"name": "v", "emptyDir": {}}]
    web = build_deployment("web", ns)
    web["spec"]["template"]["spec"]["volumes"] = volumes
    objects = [web, build_object("policy/v1", "PodDisruptionBudget", "all", ns, spec={"selector": {}})]
    engine.up(main=objects)
    hub.patch_object("pdb", "all", [{"op": "remove", "path": "/spec/selector"}], ns)
    path, host_volume = "/spec/template/spec/volumes/0", {"name": "v", "hostPath": {"path": "/srv"}}
    hub.patch_object("deployment", "web", [{"op": "replace", "path": path, "value": host_volume}], ns)

    changes = engine.up(main=objects)

    assert get_actions(changes) == {
        f"Deployment {ns}/web": Action.CHANGE,
        f"PodDisruptionBudget {ns}/all": Action.CHANGE,
    }
    assert hub.get("pdb", "all", ns)["spec"]["selector"] == {}
    assert get_pod_spec(hub, "web", ns)["volumes"] == volumes


def test_a_mutually_exclusive_field_is_removed_without_a_replace(engine, hub, ns):
    engine.up(main=[build_deployment("web", ns)])
    uid = hub.get_uid("deployment", "web", ns)
    hub.patch_object("deployment", "web", {"spec": {"strategy": {"rollingUpdate": {"maxSurge": 3}}}}, ns)
    objects = [build_deployment("web", ns, strategy={"type": "Recreate"})]

    change = get_change(engine.up(main=objects), f"Deployment {ns}/web")

    assert change.action is Action.CHANGE
    assert get_field_diffs(change)["spec.strategy.type"] == ('"RollingUpdate"', '"Recreate"')
    live = hub.get("deployment", "web", ns)
    assert (live["metadata"]["uid"], live["spec"]["strategy"]) == (uid, {"type": "Recreate"})
    assert engine.up(main=objects) == []


def test_a_limit_of_another_manager_is_not_removed_to_fit_a_request(engine, hub, ns):
    engine.up(main=[build_deployment("web", ns, container={"resources": {"requests": {"cpu": "100m"}}})])
    hub("-n", ns, "set", "resources", "deployment/web", "--limits=cpu=200m")

    with raises_errors(Cause.REJECTED, f"Deployment {ns}/web") as errors:
        engine.preview(
            main=[build_deployment("web", ns, container={"resources": {"requests": {"cpu": "300m"}}})]
        )

    assert "must be less than or equal to cpu limit" in errors[0].message
