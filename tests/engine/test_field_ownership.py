"""Adoption takes over a deployment tool's fields, and an update reaches what server-side apply cannot."""

import json
from dataclasses import replace

import pytest
from aiohttp import web

from tenantry.errors import Cause, TenantryError
from tenantry.kube.model.change import Action
from tenantry.kube.model.field_managers import LAST_APPLIED_ANNOTATION
from tests.support.engine import build_declaration, get_field_diffs, get_live, raises_errors
from tests.support.objects import (
    build_claim,
    build_config_map,
    build_crd,
    build_deployment,
    build_job,
    build_object,
    build_widget,
    build_workload,
)

PROBE = {"readinessProbe": {"httpGet": {"port": 80}}}
TOOL_COMMANDS = {
    "kubectl": ["apply"],
    "kubectl server-side": ["apply", "--server-side"],
    "kubectl create --save-config": ["create", "--save-config"],
    "helm 3": ["create", "--field-manager=helm"],
    "flux": ["apply", "--server-side", "--field-manager=kustomize-controller"],
}


def deploy_with(kubectl, command, *objects):
    for body in objects:
        kubectl(*command, "--validate=false", "-f", "-", stdin=json.dumps(body))


def list_managers(live):
    return sorted(
        entry["manager"] for entry in live["metadata"]["managedFields"] if not entry.get("subresource")
    )


@pytest.mark.parametrize("command", TOOL_COMMANDS.values(), ids=TOOL_COMMANDS)
def test_adoption_removes_the_previous_tools_fields_and_keeps_a_controllers(engine, hub, ns, command):
    old, new = build_deployment("web", ns, container=PROBE), build_deployment("web", ns)
    old["spec"]["template"]["spec"]["hostPID"] = True
    secret = build_object("v1", "Secret", "s", ns, stringData={"kept": "new"})
    deploy_with(hub, command, old, secret | {"stringData": {"kept": "old", "dropped": "old"}})
    hub.patch_object("deployment", "web", {"spec": {"minReadySeconds": 1}}, ns, "--field-manager=operator")
    declaration = build_declaration([new, secret], adopt=True, wait=False)

    _, change = engine.up(main=declaration)

    diffs = get_field_diffs(change)
    diffs.pop(f"metadata.annotations.{LAST_APPLIED_ANNOTATION}", None)
    assert {path: new for path, (_, new) in diffs.items()} == {
        "spec.template.spec.hostPID": "(none)",
        "spec.template.spec.containers[main].readinessProbe": "(none)",
    }
    live, live_secret = get_live(hub, new), get_live(hub, secret)
    assert "hostPID" not in live["spec"]["template"]["spec"]
    assert live["spec"]["minReadySeconds"] == 1
    assert list_managers(live) == ["operator", "tenantry"]
    assert live_secret["data"] == {"kept": "bmV3"}
    assert LAST_APPLIED_ANNOTATION not in live_secret["metadata"]["annotations"]
    assert engine.preview(main=declaration) == []


def test_what_kubectl_create_has_set_stays_until_its_parent_is_removed(engine, hub, ns):
    deploy_with(
        hub, ["create"], build_deployment("web", ns, container=PROBE), build_config_map("a", ns, a="1", b="2")
    )
    config_map = build_config_map("a", ns, a="1")
    engine.up(main=build_declaration([build_deployment("web", ns, container=PROBE), config_map], adopt=True))

    engine.up(main=[build_deployment("web", ns), config_map])

    assert get_live(hub, config_map)["data"] == {"a": "1", "b": "2"}
    assert (
        "readinessProbe" not in hub.get("deployment", "web", ns)["spec"]["template"]["spec"]["containers"][0]
    )


def test_adoption_keeps_what_cannot_be_removed_and_the_replicas_of_an_autoscaler(engine, hub, ns):
    old = build_workload("StatefulSet", "db", ns, container=PROBE, podManagementPolicy="Parallel", replicas=2)
    deploy_with(hub, ["apply"], old, build_claim("data", ns, volumeName="volume"))
    hub("-n", ns, "autoscale", "statefulset/db", "--min=2", "--max=9")
    objects = [build_workload("StatefulSet", "db", ns), build_claim("data", ns)]
    declaration = build_declaration(objects, adopt=True, wait=False)

    assert {change.action for change in engine.up(main=declaration)} == {Action.ADOPT}

    spec = get_live(hub, old)["spec"]
    assert (spec["podManagementPolicy"], spec["replicas"]) == ("Parallel", 2)
    assert "readinessProbe" not in spec["template"]["spec"]["containers"][0]
    assert hub.get("pvc", "data", ns)["spec"]["volumeName"] == "volume"
    assert engine.preview(main=declaration) == []


def test_adoption_does_not_rerun_a_job_to_remove_a_field_and_notes_that(engine, hub, ns):
    old, new = build_job("task", ns), build_job("task", ns)
    old["spec"]["template"]["spec"]["hostPID"] = True
    deploy_with(hub, ["apply"], old, build_job("same", ns))
    uid = hub.get_uid("job", "task", ns)

    plans = engine.plan_sets(main=build_declaration([new, build_job("same", ns)], adopt=True, wait=False))
    engine.apply_plans(plans)

    assert plans["main"].notes == [
        f"Job {ns}/task keeps undeclared fields in spec.template, which cannot be removed"
    ]
    assert hub.get_uid("job", "task", ns) == uid


def test_an_earlier_adoption_is_completed_only_by_a_manual_update(engine, hub, ns):
    adopted, created = build_config_map("adopted", ns, a="1"), build_config_map("created", ns, a="1")
    declaration = build_declaration([adopted, created], adopt=True)
    deploy_with(hub, ["apply"], adopted | {"data": {"a": "1", "stale": "1"}})
    kubectl_entry = get_live(hub, adopted)["metadata"]["managedFields"][0]
    engine.up(main=declaration)
    hub.patch_object("configmap", "adopted", {"data": {"stale": "1"}}, ns)
    own_entry = next(
        entry
        for entry in get_live(hub, adopted)["metadata"]["managedFields"]
        if entry["manager"] == "tenantry"
    )
    hub.patch_object("configmap", "adopted", {"metadata": {"managedFields": [own_entry, kubectl_entry]}}, ns)
    completing = replace(declaration, completes_adoptions=True)

    assert (
        engine.preview(main=declaration) == engine.preview(main=replace(completing, is_reconcile=True)) == []
    )
    [change] = engine.up(main=completing)

    assert get_field_diffs(change) == {"data.stale": ('"1"', "(none)")}
    assert get_live(hub, adopted)["data"] == {"a": "1"}
    assert engine.preview(main=completing) == []


@pytest.mark.parametrize("failing_write", [2, 3])
def test_an_interrupted_adoption_is_finished_by_the_next_update(engine, proxy, hub, ns, failing_write):
    deploy_with(hub, ["apply"], build_config_map("a", ns, a="1", b="2", c="3"))

    async def fail_write(request, forward):
        is_failing = len(proxy.list_writes()) >= failing_write and request.method == "PATCH"
        return web.json_response({"message": "stopped"}, status=403) if is_failing else await forward()

    proxy.intercept = fail_write
    with pytest.raises(TenantryError, match="stopped"):
        engine.up(main=build_declaration([build_config_map("a", ns, a="1", b="2")], adopt=True))
    proxy.intercept = None

    engine.up(main=[build_config_map("a", ns, a="1")])

    live = hub.get("configmap", "a", ns)
    assert (live["data"], list_managers(live)) == ({"a": "1"}, ["tenantry"])


@pytest.mark.parametrize("old_versions", [["v1alpha1"], []], ids=["still served", "removed"])
def test_an_object_moves_to_a_version_with_another_default(engine, hub, ns, old_versions):
    def build_versioned_crd(*names):
        crd = build_crd(ns)
        fields = {"size": {"type": "integer"}, "old": {"type": "integer"}}
        schemas = {"v1alpha1": fields, "v1": fields | {"mode": {"type": "string", "default": "strict"}}}
        crd["spec"]["versions"] = [
            build_crd(ns, {"type": "object", "properties": schemas[name]})["spec"]["versions"][0]
            | {"name": name, "storage": name == names[0], "served": name in names}
            for name in schemas
        ]
        return crd

    old = build_widget(ns, "a", ns, size=1, old=1) | {"apiVersion": f"{ns}.example.com/v1alpha1"}
    engine.up(main=[build_versioned_crd("v1alpha1"), old])
    objects = [build_versioned_crd("v1", *old_versions), build_widget(ns, "a", ns, size=2)]

    engine.up(main=objects)

    live = json.loads(hub("get", "--raw", f"/apis/{ns}.example.com/v1/namespaces/{ns}/widgets/a"))
    assert live["spec"] == {"size": 2, "mode": "strict"}
    assert engine.preview(main=objects) == []


@pytest.mark.parametrize(
    "rule",
    [
        {"oneOf": [{"required": ["git"]}, {"required": ["oci"]}]},
        {
            "x-kubernetes-validations": [
                {"rule": "has(self.git) != has(self.oci)", "message": "pick a source"}
            ]
        },
    ],
    ids=["oneOf", "CEL"],
)
def test_a_hand_edit_to_the_other_member_of_a_union_is_reverted(engine, hub, ns, rule):
    source = {"type": "object", "properties": {"url": {"type": "string"}}}
    properties = {"git": source, "oci": source, "note": {"type": "string"}}
    objects = [
        build_crd(ns, {"type": "object", "properties": properties} | rule),
        build_widget(ns, "a", ns, git={"url": "a"}),
    ]
    engine.up(main=objects)
    hub.patch_object(
        f"widgets.{ns}.example.com", "a", {"spec": {"git": None, "note": "kept", "oci": {"url": "b"}}}, ns
    )

    engine.up(main=objects)

    assert get_live(hub, objects[1])["spec"] == {"git": {"url": "a"}, "note": "kept"}


def test_a_sidecar_of_another_manager_is_not_removed_with_the_volume_that_it_mounts(engine, hub, ns):
    old = build_deployment("web", ns)
    old["spec"]["template"]["spec"]["volumes"] = [{"name": "shared", "emptyDir": {}}]
    engine.up(main=[old])
    sidecar = {"name": "agent", "image": "agent:1", "volumeMounts": [{"name": "shared", "mountPath": "/a"}]}
    hub.patch_object(
        "deployment", "web", [{"op": "add", "path": "/spec/template/spec/containers/-", "value": sidecar}], ns
    )

    with raises_errors(Cause.REJECTED, f"Deployment {ns}/web"):
        engine.preview(main=[build_deployment("web", ns)])


def test_a_misspelled_field_is_rejected_in_an_adoption_too(engine, hub, ns):
    deploy_with(hub, ["apply"], build_deployment("web", ns))
    with raises_errors(Cause.REJECTED, f"Deployment {ns}/web"):
        engine.preview(main=build_declaration([build_deployment("web", ns, replica=2)], adopt=True))


def test_the_last_of_repeated_list_items_wins_and_references_to_the_others_keep_their_meaning(
    engine, hub, ns
):
    container = {
        "env": [
            {"name": "PATH", "value": "/a"},
            {"name": "B", "value": "$(PATH)"},
            {"name": "PATH", "value": "$(PATH):/b"},
        ],
        "ports": [
            {"name": "http", "containerPort": 80},
            {"name": "metrics", "containerPort": 80, "protocol": "TCP"},
        ],
        "readinessProbe": {"tcpSocket": {"port": "http"}},
    }
    service = build_object(
        "v1",
        "Service",
        "web",
        ns,
        spec={"selector": {"app": "web"}, "ports": [{"port": 1, "targetPort": "http"}]},
    )
    objects = [build_deployment("web", ns, container=container), service]

    plans = engine.plan_sets(main=objects)
    engine.apply_plans(plans)

    assert plans["main"].notes == [
        f"Deployment {ns}/web repeats env[PATH], ports[80], so the last one applies"
    ]
    [live] = get_live(hub, objects[0])["spec"]["template"]["spec"]["containers"]
    assert live["env"] == [{"name": "B", "value": "/a"}, {"name": "PATH", "value": "/a:/b"}]
    assert ([port["name"] for port in live["ports"]], live["readinessProbe"]["tcpSocket"]) == (
        ["metrics"],
        {"port": 80},
    )
    assert get_live(hub, service)["spec"]["ports"][0]["targetPort"] == 80
    assert engine.preview(main=objects) == []


def test_references_to_a_repeated_variable_without_a_literal_and_escapes_are_kept(engine, hub, ns):
    source = {"name": "P", "valueFrom": {"fieldRef": {"apiVersion": "v1", "fieldPath": "metadata.name"}}}
    web = build_deployment(
        "web", ns, container={"env": [source, {"name": "URL", "value": "$(P) $$(P)"}, source]}
    )

    engine.up(main=build_declaration([web], wait=False))

    assert get_live(hub, web)["spec"]["template"]["spec"]["containers"][0]["env"] == [
        source | {"name": "P_SHADOWED_0"},
        {"name": "URL", "value": "$(P_SHADOWED_0) $$(P)"},
        source,
    ]


def test_adoption_keeps_the_pull_policy_that_an_earlier_image_defaulted(engine, hub, ns):
    deploy_with(
        hub, ["apply"], *(build_deployment("web", ns, image=image) for image in ("web:latest", "web:1"))
    )

    [change] = engine.preview(main=build_declaration([build_deployment("web", ns)], adopt=True))

    assert list(get_field_diffs(change)) == [f"metadata.annotations.{LAST_APPLIED_ANNOTATION}"]


def test_adoption_drops_the_last_applied_configuration_of_an_ignored_manager(engine, hub, ns):
    deploy_with(hub, ["apply"], build_config_map("a", ns, key="old"))
    rule = {"managedFieldsManagers": ["kubectl-client-side-apply"]}

    engine.up(
        main=build_declaration([build_config_map("a", ns, key="new")], adopt=True, ignoreDifferences=[rule])
    )

    live = hub.get("configmap", "a", ns)
    assert live["data"] == {"key": "old"}
    assert LAST_APPLIED_ANNOTATION not in live["metadata"]["annotations"]
