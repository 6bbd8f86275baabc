"""Fields that others manage are sent on create, and are then neither drift nor reverted."""

import json

import pytest

from tenantry.errors import Cause
from tenantry.kube.model.change import Action
from tests.support.engine import build_declaration, get_field_diffs, get_live, raises_errors
from tests.support.mutating_webhook import serve_mutating_webhook
from tests.support.objects import (
    build_claim,
    build_crd,
    build_deployment,
    build_job,
    build_object,
    build_widget,
    wait_until,
)

IMAGE_POINTER = "/spec/template/spec/containers/0/image"
RULES = {
    "pointer": {"jsonPointers": [IMAGE_POINTER]},
    "wildcard": {"kind": "Deployment", "jsonPointers": ["/spec/template/spec/containers/*/image"]},
    "manager": {"group": "apps", "name": "web", "managedFieldsManagers": ["updater"]},
}


def get_containers(kubectl, body):
    return get_live(kubectl, body)["spec"]["template"]["spec"]["containers"]


@pytest.mark.parametrize("rule", RULES.values(), ids=RULES)
def test_an_ignored_field_survives_a_change_in_the_same_list_item(engine, proxy, hub, ns, rule):
    def declare_web(*arguments):
        body = build_deployment("web", ns, container={"args": list(arguments)})
        return build_declaration([body], ignoreDifferences=[rule], wait=False)

    engine.up(main=declare_web("a"))
    sidecar = {
        "op": "add",
        "path": "/spec/template/spec/containers/0",
        "value": {"name": "agent", "image": "agent:1"},
    }
    patch = [{"op": "replace", "path": IMAGE_POINTER, "value": "web:2"}, sidecar]
    hub.patch_object("deployment", "web", patch, ns, "--field-manager=updater")
    proxy.requests.clear()
    assert engine.preview(main=declare_web("a")) == proxy.list_writes(dry_runs=True) == []

    plans = engine.plan_sets(main=declare_web("b"))
    patch = [{"op": "replace", "path": "/spec/template/spec/containers/1/image", "value": "web:3"}]
    hub.patch_object("deployment", "web", patch, ns, "--field-manager=updater")
    engine.apply_plans(plans)

    assert list(get_field_diffs(plans["main"].changes[0])) == ["spec.template.spec.containers[main].args[0]"]
    containers = get_containers(hub, build_deployment("web", ns))
    assert [(item["image"], item.get("args")) for item in containers] == [("agent:1", None), ("web:3", ["b"])]


def test_a_field_inside_an_atomic_list_is_ignored_and_a_rule_selects_its_objects(engine, hub, ns):
    def declare_widgets(host):
        widgets = [build_widget(ns, name, ns, routes=[{"host": host, "weight": 100}]) for name in "ab"]
        return build_declaration(
            [build_crd(ns), *widgets],
            ignoreDifferences=[{"name": "a", "jsonPointers": ["/spec/routes/0/weight"]}],
        )

    engine.up(main=declare_widgets("old"))
    for name in "ab":
        hub.patch_object(
            f"widgets.{ns}.example.com",
            name,
            [{"op": "replace", "path": "/spec/routes/0/weight", "value": 20}],
            ns,
        )

    engine.up(main=declare_widgets("new"))

    routes = [hub.get(f"widgets.{ns}.example.com", name, ns)["spec"]["routes"] for name in "ab"]
    assert routes == [[{"host": "new", "weight": 20}], [{"host": "new", "weight": 100}]]
    assert engine.preview(main=declare_widgets("new")) == []


def test_an_injected_ca_bundle_is_kept_and_a_declared_one_can_be_emptied(engine, hub, name):
    def build_configuration(ca_bundle, timeout_seconds):
        webhook = {"name": "a.example.com", "admissionReviewVersions": ["v1"], "sideEffects": "None"}
        webhook |= {
            "clientConfig": {"url": "https://127.0.0.1:1", "caBundle": ca_bundle},
            "timeoutSeconds": timeout_seconds,
        }
        return build_object(
            "admissionregistration.k8s.io/v1", "ValidatingWebhookConfiguration", name, webhooks=[webhook]
        )

    def get_ca_bundle():
        return get_live(hub, build_configuration("", 1))["webhooks"][0]["clientConfig"].get("caBundle")

    engine.up(main=[build_configuration("b3du", 1)])
    engine.up(main=[build_configuration("", 1)])
    assert get_ca_bundle() is None
    hub.patch_object(
        "validatingwebhookconfiguration",
        name,
        [{"op": "add", "path": "/webhooks/0/clientConfig/caBundle", "value": "Y2E="}],
    )

    assert engine.preview(main=[build_configuration("", 1)]) == []
    engine.up(main=[build_configuration("", 2)])
    assert get_ca_bundle() == "Y2E="


def test_an_expanded_claim_keeps_its_size_and_only_a_declared_shrink_is_an_error(engine, hub, ns):
    def build_sized_claim(size, label="a"):
        claim = build_claim("data", ns, storageClassName=ns, resources={"requests": {"storage": size}})
        claim["metadata"]["labels"] = {"label": label}
        return build_declaration([claim], wait=False)

    hub.create(
        build_object(
            "storage.k8s.io/v1", "StorageClass", ns, provisioner="example.com/none", allowVolumeExpansion=True
        )
    )
    volume = {
        "storageClassName": ns,
        "capacity": {"storage": "9Gi"},
        "accessModes": ["ReadWriteOnce"],
        "hostPath": {"path": "/none"},
    }
    hub.create(build_object("v1", "PersistentVolume", ns, spec=volume))
    engine.up(main=build_sized_claim("1Gi"))
    wait_until(lambda: hub.get("pvc", "data", ns)["status"]["phase"] == "Bound")
    hub.patch_object("pvc", "data", {"spec": {"resources": {"requests": {"storage": "2Gi"}}}}, ns)

    assert engine.preview(main=build_sized_claim("1Gi")) == []
    for label in "bc":
        assert list(get_field_diffs(engine.up(main=build_sized_claim("1Gi", label))[0])) == [
            "metadata.labels.label"
        ]
    engine.up(main=build_sized_claim("3Gi"))
    assert hub.get("pvc", "data", ns)["spec"]["resources"]["requests"] == {"storage": "3Gi"}
    with raises_errors(Cause.DATA_LOSS, f"PersistentVolumeClaim {ns}/data"):
        engine.preview(main=build_sized_claim("1Gi"))


def test_what_admission_changes_on_create_causes_no_write_and_no_replace(engine, sandbox, hub, ns):
    objects = [build_job("task", ns), build_deployment("web", ns)]
    patch = [{"op": "replace", "path": IMAGE_POINTER, "value": "mirror/image:1"}]
    with serve_mutating_webhook(hub, sandbox.get_cluster("hub"), ns, patch):
        wait_until(
            lambda: (
                "mirror"
                in hub("create", "--dry-run=server", "-ojson", "-f", "-", stdin=json.dumps(objects[0]))
            )
        )
        engine.up(main=objects)
        assert engine.preview(main=objects) == []

        objects[0]["metadata"]["labels"] = {"a": "b"}
        [change] = engine.up(main=objects)
        assert (change.action, list(get_field_diffs(change))) == (Action.CHANGE, ["metadata.labels.a"])

    plan = engine.plan_sets(main=objects)["main"]
    assert [str(change.ref) for change in plan.changes] == [f"Deployment {ns}/web"]
    assert "differs in spec.template, which is immutable" in plan.notes[0]


def test_an_adoption_keeps_ignored_labels_list_items_and_string_data(engine, hub, ns):
    def build_objects(value, *names):
        secret = build_object("v1", "Secret", "s", ns, {"labels": {"a": value}}, stringData={"p": value})
        return [secret, build_deployment("web", ns, container={"env": [{"name": name} for name in names]})]

    for body in build_objects("live", "A", "B"):
        hub("apply", "--validate=false", "-f", "-", stdin=json.dumps(body))
    rules = [
        {"jsonPointers": ["/metadata/labels/*", "/stringData/p", "/spec/template/spec/containers/0/env/*"]},
        {"name": "other", "managedFieldsManagers": ["updater"]},
    ]
    objects = build_objects("declared", "A")
    declaration = build_declaration(objects, adopt=True, wait=False, ignoreDifferences=rules)

    engine.up(main=declaration)

    secret, plan = get_live(hub, objects[0]), engine.plan_sets(main=declaration)["main"]
    assert (secret["metadata"]["labels"]["a"], secret["data"]) == ("live", {"p": "bGl2ZQ=="})
    assert get_containers(hub, objects[1])[0]["env"] == [{"name": "A"}, {"name": "B"}]
    assert (plan.changes, plan.notes) == (
        [],
        ["the rule of manifests.main for name 'other' selects no object"],
    )


@pytest.mark.parametrize(
    "settings",
    [
        {"ignoreDifferences": [{"kind": "Deployment"}]},
        {"ignoreDifferences": [{"jsonPointers": [".spec.replicas"]}]},
        {"ignoreDifferences": [{"jsonPointers": ["/metadata"]}]},
        {"ignoreDifferences": [{"kind": "deployment", "jsonPointers": ["/spec"]}]},
        {"healthChecks": [{"kind": "Widget", "group": "example.com/v1", "current": "true"}]},
        {"healthChecks": [{"kind": "Widget", "current": "status.phase =="}]},
    ],
)
def test_an_invalid_rule_is_rejected(settings):
    with pytest.raises(ValueError, match=next(iter(settings))):
        build_declaration([], **settings)
