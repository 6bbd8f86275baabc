"""An update returns once its objects are ready, and a delete returns once they are deleted."""

import asyncio

from tenantry.errors import Cause
from tenantry.kube.model.change import Action
from tests.support.engine import build_declaration, get_actions, raises_errors
from tests.support.objects import (
    build_claim,
    build_config_map,
    build_crd,
    build_deployment,
    build_job,
    build_namespace,
    build_object,
    build_widget,
    build_workload,
)


def test_an_update_waits_for_each_kind_with_one_list_and_one_watch(engine, proxy, hub, ns):
    storage_class = build_object(
        "storage.k8s.io/v1", "StorageClass", ns, provisioner="x", volumeBindingMode="WaitForFirstConsumer"
    )
    kinds = ("Deployment", "StatefulSet", "DaemonSet")
    objects = [
        *(build_workload(kind, kind.lower(), ns, minReadySeconds=2) for kind in kinds),
        build_job("task", ns),
        build_claim("bound", ns),
        storage_class,
        build_claim("unbound", ns, storageClassName=ns),
        build_object("v1", "Service", "public", ns, spec={"type": "LoadBalancer", "ports": [{"port": 80}]}),
    ]

    engine.up(main=objects)

    assert hub.get("deployment", "deployment", ns)["status"]["availableReplicas"] == 1
    assert hub.get("statefulset", "statefulset", ns)["status"]["availableReplicas"] == 1
    assert hub.get("daemonset", "daemonset", ns)["status"]["numberAvailable"] == 1
    assert hub.get("job", "task", ns)["status"]["succeeded"] == 1
    assert hub.get("pvc", "bound", ns)["status"]["phase"] == "Bound"
    reads = [url for method, url in proxy.requests if method == "GET" and "/deployments" in url]
    assert len(reads) == 3, "one list for the plan, then a list and a watch"


def test_a_failed_rollout_reports_the_pod_error_and_blocks_pruning(engine, hub, ns):
    engine.up(main=[build_deployment("web", ns), build_config_map("old", ns)])
    broken = build_declaration([build_deployment("web", ns, image="web:broken")], timeout=2)

    for expected_action in (Action.CHANGE, Action.AWAIT):
        plans = engine.plan_sets(main=broken)
        assert get_actions(plans["main"].changes)[f"Deployment {ns}/web"] is expected_action
        with raises_errors(Cause.NOT_READY, f"Deployment {ns}/web") as errors:
            engine.apply_plans(plans)
        assert "2 s" in errors[0].message
        assert "ImagePullBackOff" in errors[0].message

    assert hub.get("configmap", "old", ns)
    engine.up(main=[build_deployment("web", ns)])
    assert engine.up(main=[build_deployment("web", ns)]) == []


def test_a_failed_job_ends_the_wait_before_the_timeout(engine, ns):
    with raises_errors(Cause.FAILED, f"Job {ns}/task") as errors:
        engine.up(
            main=build_declaration(
                [build_job("task", ns, image="task:broken", activeDeadlineSeconds=1)], timeout=200
            )
        )

    assert "DeadlineExceeded" in errors[0].message


def test_an_unbound_claim_reports_its_phase_and_event(engine, ns):
    with raises_errors(Cause.NOT_READY, f"PersistentVolumeClaim {ns}/data") as errors:
        engine.up(main=build_declaration([build_claim("data", ns, storageClassName="missing")], timeout=2))

    assert "Pending" in errors[0].message
    assert 'storageclass.storage.k8s.io "missing" not found' in errors[0].message


def test_a_ready_condition_counts_only_for_the_current_generation(engine, proxy, hub, ns):
    def set_ready(generation):
        status = {"conditions": [{"type": "Ready", "status": "True", "observedGeneration": generation}]}
        hub.patch_object(f"widgets.{ns}.example.com", "w", {"status": status}, ns, "--subresource=status")

    async def set_ready_on_watch(request, forward):
        if "watch" in request.query:
            await asyncio.to_thread(set_ready, 2)
        return await forward()

    definition = build_crd(ns, status=True)
    engine.up(main=[definition, build_widget(ns, "w", ns, size=1)])  # ready without a controller
    set_ready(1)
    objects = [definition, build_widget(ns, "w", ns, size=2)]

    with raises_errors(Cause.NOT_READY, f"Widget {ns}/w") as errors:
        engine.up(main=build_declaration(objects, timeout=1))

    assert "generation 2" in errors[0].message
    proxy.intercept = set_ready_on_watch
    assert get_actions(engine.up(main=objects)) == {f"Widget {ns}/w": Action.AWAIT}


def test_expect_ready_requires_a_ready_condition(engine, hub, ns):
    hub.create(build_crd(ns, status=True))
    hub("wait", "--for=condition=Established", f"crd/widgets.{ns}.example.com")

    with raises_errors(Cause.NOT_READY, f"Widget {ns}/w") as errors:
        engine.up(main=build_declaration([build_widget(ns, "w", ns)], expectReady=["Widget"], timeout=1))

    assert "no Ready condition" in errors[0].message


def test_a_blocked_delete_reports_the_finalizer_and_does_not_remove_it(engine, hub, ns):
    engine.up(main=[build_config_map("blocked", ns), build_deployment("web", ns)])
    hub.patch_object("configmap", "blocked", {"metadata": {"finalizers": ["example.com/hold"]}}, ns)

    with raises_errors(Cause.NOT_DELETED, f"ConfigMap {ns}/blocked") as errors:
        engine.destroy(timeout=3)

    assert "3 s" in errors[0].message
    assert "example.com/hold" in errors[0].message
    assert hub.get("configmap", "blocked", ns)["metadata"]["finalizers"] == ["example.com/hold"]
    assert hub("-n", ns, "get", "pods,replicasets", "-oname") == ""
    hub.patch_object("configmap", "blocked", {"metadata": {"finalizers": None}}, ns)
    assert engine.destroy() == []


def test_a_terminating_namespace_is_recreated_with_its_objects(engine, hub, name):
    objects = [build_namespace(name), build_config_map("a", name)]
    engine.up(main=objects)
    hub("delete", "namespace", name, "--wait=false")

    changes = engine.up(main=objects)

    assert get_actions(changes) == {f"Namespace {name}": Action.CREATE, f"ConfigMap {name}/a": Action.CREATE}
    assert hub.get("namespace", name)["status"]["phase"] == "Active"
    assert hub.get("configmap", "a", name)
