"""Verdicts on custom resources, and recovery from failed Jobs and stuck StatefulSets."""

import asyncio
from base64 import b64encode
from dataclasses import replace

import pytest
from aiohttp import web

from tenantry.errors import Cause
from tenantry.kube.apply.executor import apply_changes
from tenantry.kube.diff.redaction import Redactor
from tenantry.kube.model.change import Action
from tenantry.kube.model.objects import ObjectRef
from tenantry.kube.status import wait
from tenantry.kube.status.pod_logs import read_failure_log
from tests.support.engine import build_declaration, raises_errors
from tests.support.objects import build_crd, build_job, build_object, build_widget, build_workload, wait_until


def build_crd_with_conditions(group):
    crd = build_crd(group, status=True)
    conditions = {"type": "array", "items": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    status = {"type": "object", "properties": {"conditions": conditions, "phase": {"type": "string"}}}
    crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"]["status"] = status
    return crd


def write_status_late(proxy, kubectl, namespace, status, delay_seconds):
    """Set `status` on the Widget `a`, `delay_seconds` after the engine has started to watch it."""

    async def patch_on_watch(request, forward):
        if "watch" in request.query and "/widgets" in request.path:
            await asyncio.sleep(delay_seconds)
            kubectl.patch_object(
                f"widgets.{namespace}.example.com", "a", {"status": status}, namespace, "--subresource=status"
            )
        return await forward()

    proxy.intercept = patch_on_watch


def test_a_kind_with_conditions_is_awaited_beyond_the_grace_period(engine, proxy, hub, ns, monkeypatch):
    monkeypatch.setattr(wait, "STATUS_GRACE_SECONDS", 0.1)
    write_status_late(proxy, hub, ns, {"conditions": [{"type": "Stalled", "status": "True"}]}, 1)

    with raises_errors(Cause.FAILED, f"Widget {ns}/a"):
        engine.up(main=[build_crd_with_conditions(ns), build_widget(ns, "a", ns)])


@pytest.mark.parametrize("has_status", [True, False])
def test_only_a_kind_that_can_have_a_status_is_unverified_without_one(engine, ns, has_status):
    crd = build_crd_with_conditions(ns) if has_status else build_crd(ns)
    changes = engine.preview(main=build_declaration([crd, build_widget(ns, "a", ns)], timeout=3))

    result = engine.run_with_client(lambda client: apply_changes(client, ns, changes, print))

    assert list(map(str, result.unverified_refs)) == [f"Widget {ns}/a"] * has_status


@pytest.mark.parametrize(
    ("phase", "cause"), [("Up", None), ("Down", Cause.FAILED), ("Starting", Cause.NOT_READY)]
)
def test_a_health_check_decides_the_wait(engine, proxy, hub, ns, phase, cause):
    write_status_late(proxy, hub, ns, {"phase": phase}, 0)
    check = {"kind": "Widget", "current": "status.phase == 'Up'", "failed": "status.phase == 'Down'"}
    objects = [build_crd_with_conditions(ns), build_widget(ns, "a", ns)]
    declaration = build_declaration(
        objects, healthChecks=[check], timeout=3 if cause is Cause.NOT_READY else 60
    )

    if cause:
        with raises_errors(cause, f"Widget {ns}/a"):
            engine.up(main=declaration)
    else:
        assert len(engine.up(main=declaration)) == 2


def test_a_failed_job_runs_again_in_a_manual_update(engine, hub, ns):
    hub("-n", ns, "create", "quota", "none", "--hard=pods=0")
    declaration = build_declaration([build_job("task", ns, activeDeadlineSeconds=2)])
    with raises_errors(Cause.FAILED, f"Job {ns}/task"):
        engine.up(main=declaration)
    hub("-n", ns, "delete", "quota", "none")

    assert [change.action for change in engine.preview(main=replace(declaration, is_reconcile=True))] == [
        Action.AWAIT
    ]
    assert [change.action for change in engine.up(main=declaration)] == [Action.REPLACE]
    assert engine.preview(main=declaration) == []


@pytest.mark.parametrize(
    "images", [["db:1", "db:broken", "db:1"], ["db:1", "db:broken", "db:2"], ["db:broken", "db:1"]], ids=str
)
def test_a_stateful_set_recovers_from_a_pod_of_a_broken_revision(engine, hub, ns, images):
    for image in images:
        objects = [build_workload("StatefulSet", "db", ns, image, replicas=2)]
        if image == "db:broken":
            with raises_errors(Cause.NOT_READY, f"StatefulSet {ns}/db"):
                engine.up(main=build_declaration(objects, timeout=2))
        else:
            changes = engine.up(main=objects)

    assert "stuck" in changes[0].reason
    assert [hub.get("pod", f"db-{index}", ns)["spec"]["containers"][0]["image"] for index in (0, 1)] == [
        images[-1]
    ] * 2


@pytest.mark.parametrize("can_read_secrets", [True, False])
def test_the_log_of_a_failed_pod_is_shown_only_with_its_secrets_masked(
    engine, proxy, hub, ns, can_read_secrets
):
    """The sandbox has no kubelet, so the proxy serves the log."""
    password = "correct-horse-battery"
    hub.create(
        build_object("v1", "Secret", "db", ns, data={"password": b64encode(password.encode()).decode()})
    )
    job = build_job("task", ns)
    job["spec"]["template"]["spec"] |= {
        "schedulerName": "none",
        "schedulingGates": [{"name": "example.com/gate"}],
    }
    job["spec"]["template"]["spec"]["containers"][0]["envFrom"] = [{"secretRef": {"name": "db"}}]
    hub.create(job)
    status = {"containerStatuses": [{"name": "main", "state": {"terminated": {"exitCode": 1}}}]}

    async def serve_log(request, forward):
        if request.path.endswith("/log"):
            return web.Response(text=f"connecting\n\x1b[31mlogin with {password} failed\n")
        if request.path.endswith("/secrets/db") and not can_read_secrets:
            return web.json_response({"message": "forbidden"}, status=403)
        if request.path.endswith("/pods"):
            return web.json_response(
                {"metadata": {}, "items": [hub.get("pod", pod_name, ns) | {"status": status}]}
            )
        return await forward()

    pod_name = wait_until(lambda: hub("-n", ns, "get", "pods", "-ojsonpath={.items[*].metadata.name}"))
    proxy.intercept, redactor = serve_log, Redactor()

    def read_log(client):
        client.on_read = redactor.add_objects
        return read_failure_log(client, ObjectRef.from_object(job), hub.get("job", "task", ns))

    lines = redactor.redact_text(engine.run_with_client(read_log)).splitlines()

    assert lines[-2:] == ["    connecting", "    \\x1b[31mlogin with (secret) failed"] * can_read_secrets
