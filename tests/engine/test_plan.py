"""A plan lists what the update will do, and fails on whatever the API server would reject."""

import pytest

from tenantry.errors import Cause
from tenantry.kube.model.change import Action
from tests.support.engine import (
    build_declaration,
    get_actions,
    get_change,
    get_field_diffs,
    list_config_maps,
    raises_errors,
)
from tests.support.objects import (
    build_claim,
    build_config_map,
    build_crd,
    build_deployment,
    build_job,
    build_namespace,
    build_object,
    build_pod_template,
    build_widget,
    wait_until,
)


@pytest.fixture
def default_limit_range(hub, name):
    """A LimitRange in Namespace `default` that rejects a request for more than one CPU."""
    spec = {"limits": [{"type": "Container", "default": {"cpu": "1"}}]}
    hub.create(build_object("v1", "LimitRange", name, "default", spec=spec))
    yield
    hub("-n", "default", "delete", "limitrange", name)


def test_a_plan_has_an_action_for_each_difference_and_writes_nothing(engine, proxy, hub, ns):
    unchanged = [build_deployment("web", ns, replicas=2), build_config_map("deleted", ns)]
    engine.up(
        main=[
            *unchanged,
            build_config_map("edited", ns, a="1"),
            build_config_map("pruned", ns),
            build_claim("data", ns),
        ]
    )
    hub.create(build_config_map("unowned", ns))
    hub("-n", ns, "scale", "deployment/web", "--replicas=5")
    hub("-n", ns, "delete", "configmap/deleted")
    objects = [
        *unchanged,
        build_config_map("edited", ns, a="2"),
        build_config_map("unowned", ns),
        build_config_map("new", ns),
    ]
    declaration = build_declaration(objects, adopt=[f"ConfigMap {ns}/unowned"])
    proxy.requests.clear()

    changes = engine.preview(main=declaration)

    assert proxy.list_writes() == []
    assert get_actions(changes) == {
        f"ConfigMap {ns}/new": Action.CREATE,
        f"ConfigMap {ns}/deleted": Action.CREATE,
        f"ConfigMap {ns}/unowned": Action.ADOPT,
        f"ConfigMap {ns}/edited": Action.CHANGE,
        f"Deployment {ns}/web": Action.CHANGE,
        f"PersistentVolumeClaim {ns}/data": Action.ORPHAN,
        f"ConfigMap {ns}/pruned": Action.RETIRE,
    }
    assert get_field_diffs(get_change(changes, f"ConfigMap {ns}/edited")) == {"data.a": ('"1"', '"2"')}
    assert get_field_diffs(get_change(changes, f"Deployment {ns}/web")) == {"spec.replicas": ("5", "2")}
    assert get_actions(engine.up(main=declaration)) == get_actions(changes)
    assert hub.get("deployment", "web", ns)["spec"]["replicas"] == 2
    assert hub.get("configmap", "edited", ns)["data"] == {"a": "2"}
    assert list_config_maps(hub, ns) == {"deleted", "edited", "new", "unowned"}
    assert engine.up(main=declaration) == []


def test_all_dry_run_rejections_are_reported_before_the_first_write(engine, hub, name):
    objects = [
        build_namespace(name),
        build_deployment("bad-quantity", name, container={"resources": {"limits": {"cpu": "lots"}}}),
        build_deployment("unknown-field", name, replicaz=1),
        build_object("v1", "Service", "bad-port", name, spec={"ports": [{"port": 70000}]}),
        build_config_map("a", f"{name}-missing"),
    ]
    expected_messages = {
        f"Deployment {name}/bad-quantity": "quantities must match",
        f"Deployment {name}/unknown-field": ".spec.replicaz: field not declared in schema",
        f"Service {name}/bad-port": "must be between 1 and 65535",
        f"ConfigMap {name}-missing/a": f'namespaces "{name}-missing" not found',
    }

    for operation in (engine.preview, engine.up):
        with raises_errors(Cause.REJECTED, *expected_messages) as errors:
            operation(main=objects)
        for error, expected_message in zip(errors, expected_messages.values(), strict=True):
            assert expected_message in error.message

    assert "Declare that Namespace" in errors[-1].message
    assert not hub.get("namespace", name)


def test_an_unserved_kind_is_rejected_with_the_nearest_served_kind(engine, ns):
    objects = [
        build_object("apps/v1", "Deploymnet", "a", ns),
        build_object("extensions/v1beta1", "Ingress", "b", ns),
    ]

    with raises_errors(Cause.UNKNOWN_KIND, f"Deploymnet {ns}/a", f"Ingress {ns}/b") as errors:
        engine.preview(main=objects)

    assert "Deployment" in errors[0].message
    assert "networking.k8s.io/v1" in errors[1].message


def test_a_crd_and_its_objects_are_created_and_changed_in_one_update(engine, hub, ns):
    def build_objects(**fields):
        schema = {"type": "object", "properties": {field: {"type": "integer"} for field in fields}}
        return [build_widget(ns, "w", ns, **fields), build_crd(ns, schema)]

    assert get_actions(engine.preview(main=build_objects(size=1)))[f"Widget {ns}/w"] is Action.CREATE
    engine.up(main=build_objects(size=1))

    changes = engine.preview(main=build_objects(size=1, depth=2))

    assert get_field_diffs(get_change(changes, f"Widget {ns}/w")) == {"spec.depth": ("(none)", "2")}
    engine.up(main=build_objects(size=1, depth=2))
    assert hub.get(f"widgets.{ns}.example.com", "w", ns)["spec"] == {"size": 1, "depth": 2}
    engine.destroy()
    assert not hub.get("crd", f"widgets.{ns}.example.com")


def test_an_object_is_retired_in_the_update_that_stops_serving_its_version(engine, hub, ns):
    definition = build_crd(ns)
    engine.up(main=[definition, build_widget(ns, "old", ns)])
    v1 = definition["spec"]["versions"][0]
    definition["spec"]["versions"] = [v1 | {"served": False, "storage": False}, v1 | {"name": "v2"}]

    changes = engine.up(main=[definition])

    assert get_actions(changes)[f"Widget {ns}/old"] is Action.RETIRE
    assert not hub.get(f"widgets.v2.{ns}.example.com", "old", ns)


def test_a_pod_can_reference_a_service_account_of_the_same_update(engine, hub, ns):
    spec = {"serviceAccountName": "runner", "containers": [{"name": "main", "image": "web:1"}]}

    engine.apply_plans(
        engine.plan_sets(
            main=[
                build_object("v1", "Pod", "p", ns, spec=spec),
                build_object("v1", "ServiceAccount", "runner", ns),
            ]
        )
    )

    assert hub.get("pod", "p", ns)["status"]["phase"] == "Running"


@pytest.mark.usefixtures("default_limit_range")
def test_a_pod_in_a_new_namespace_is_validated_without_the_default_namespaces_limits(engine, name):
    pod = build_object(
        "v1", "Pod", "p", name, spec=build_pod_template("p", resources={"requests": {"cpu": "2"}})["spec"]
    )

    changes = engine.preview(main=[build_namespace(name), pod])

    assert get_actions(changes) == {f"Namespace {name}": Action.CREATE, f"Pod {name}/p": Action.CREATE}
    pod["spec"]["priorityClassName"] = "missing"
    with raises_errors(Cause.REJECTED, f"Pod {name}/p") as errors:
        engine.preview(main=[build_namespace(name), pod])
    assert "no PriorityClass with name missing" in errors[0].message


def test_a_change_of_an_immutable_field_is_a_replace(engine, hub, ns):
    engine.up(main=[build_deployment("web", ns), build_job("task", ns)])
    uid = hub.get_uid("deployment", "web", ns)

    changes = engine.up(
        main=[build_deployment("web", ns, app="other"), build_job("task", ns, image="task:2")]
    )

    assert get_actions(changes) == {f"Deployment {ns}/web": Action.REPLACE, f"Job {ns}/task": Action.REPLACE}
    replacement = get_change(changes, f"Deployment {ns}/web")
    assert "spec.selector" in replacement.reason
    assert get_field_diffs(replacement)["spec.selector.matchLabels.app"] == ('"web"', '"other"')
    assert hub.get_uid("deployment", "web", ns) != uid
    assert hub.get("job", "task", ns)["status"]["succeeded"] == 1


def test_an_object_is_not_deleted_if_its_replacement_is_invalid(engine, hub, ns):
    engine.up(main=[build_deployment("web", ns)])
    uid = hub.get_uid("deployment", "web", ns)

    with raises_errors(Cause.REJECTED, f"Deployment {ns}/web") as errors:
        engine.up(main=[build_deployment("web", ns, app="other", replicas=-1)])

    assert "must be greater than or equal to 0" in errors[0].message
    assert hub.get_uid("deployment", "web", ns) == uid


def test_a_claim_is_replaced_only_if_the_replace_setting_lists_it(engine, hub, ns):
    engine.up(main=[build_claim("data", ns)])
    uid, ref = hub.get_uid("pvc", "data", ns), f"PersistentVolumeClaim {ns}/data"
    objects = [build_claim("data", ns, "ReadWriteMany")]

    with raises_errors(Cause.DATA_LOSS, ref) as errors:
        engine.up(main=objects)

    assert f'"{ref}"' in errors[0].message
    assert "manifests.main.replace" in errors[0].message
    assert hub.get_uid("pvc", "data", ns) == uid
    assert get_actions(engine.up(main=build_declaration(objects, replace=[ref]))) == {ref: Action.REPLACE}
    assert hub.get("pvc", "data", ns)["spec"]["accessModes"] == ["ReadWriteMany"]


def test_a_replace_does_not_bypass_an_admission_policy_on_updates(engine, hub, ns):
    hub.require_version(30, "ValidatingAdmissionPolicy")
    engine.up(main=[build_config_map("a", ns, key="1")])
    rule = {"apiGroups": [""], "apiVersions": ["v1"], "operations": ["UPDATE"], "resources": ["configmaps"]}
    selector = {"matchLabels": {"kubernetes.io/metadata.name": ns}}
    policy = {
        "matchConstraints": {"resourceRules": [rule], "namespaceSelector": selector},
        "validations": [{"expression": "object.data == oldObject.data", "message": "data is immutable"}],
    }
    api_version = "admissionregistration.k8s.io/v1"
    binding = {"policyName": ns, "validationActions": ["Deny"]}
    hub.create(
        build_object(api_version, "ValidatingAdmissionPolicy", ns, spec=policy),
        build_object(api_version, "ValidatingAdmissionPolicyBinding", ns, spec=binding),
    )
    dry_run = ("-n", ns, "patch", "configmap/a", "--dry-run=server", "-p", '{"data": {"key": "2"}}')
    wait_until(lambda: hub.run(*dry_run).returncode)

    with raises_errors(Cause.REJECTED, f"ConfigMap {ns}/a") as errors:
        engine.preview(main=[build_config_map("a", ns, key="2")])

    assert "data is immutable" in errors[0].message
