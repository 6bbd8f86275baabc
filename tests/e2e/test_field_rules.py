"""`up`, `status` and `watch` agree on ignored fields and on health."""

from tenantry.rollout.release_record import decode_release_record
from tests.e2e.test_watch import read_status, run_watcher
from tests.support.charts import write_chart
from tests.support.objects import build_config_map, build_crd, build_widget, wait_until

INSTALL_ONLY_TEMPLATE = """
apiVersion: v1
kind: ConfigMap
metadata: {name: settings}
data:
  fixed: declared
  ignored: declared
  {{- if .Release.IsInstall }}
  initial: declared
  {{- end }}
"""


def test_status_and_watch_leave_ignored_and_install_only_fields(project, hub, name):
    duplicate = [build_config_map("settings", name, fixed="replaced")]
    write_chart(
        project.directory / "chart",
        {"templates/a.yaml": duplicate, "templates/b.yaml": INSTALL_ONLY_TEMPLATE},
    )
    app = {"chart": {"path": "chart"}, "targets": [{"clusters": {}, "release": "a", "namespace": name}]}
    project.configure_stack(apps={"a": app | {"ignoreDifferences": [{"jsonPointers": ["/data/ignored"]}]}})
    assert "again after chart/templates/a.yaml, so the last one applies" in project.up()
    edited = {"ignored": "edited", "initial": "edited"}
    hub.patch_object("configmap", "settings", {"data": edited}, name)

    assert read_status(project) == (0, {"app-a": ("healthy", 0)})
    project.assert_no_changes()
    with run_watcher(project):
        hub.patch_object("configmap", "settings", {"data": {"fixed": "edited"}}, name)
        wait_until(lambda: hub.get("configmap", "settings", name)["data"]["fixed"] == "declared")
    assert hub.get("configmap", "settings", name)["data"] == edited | {"fixed": "declared"}


def test_status_reports_unverified_objects_and_uses_the_deployed_health_rules(project, hub, ns):
    def deploy_widget(**settings):
        project.declare_objects(build_crd(ns, status=True), build_widget(ns, "a", ns), **settings)
        return project.up()

    assert f"unverified, as no controller has reported a status: Widget {ns}/a" in deploy_widget()
    assert read_status(project) == (0, {"manifests": ("unverified", 0)})

    deploy_widget(expectReady=["Widget"])
    assert read_status(project) == (3, {"manifests": ("unhealthy", 0)})

    hub.patch_object(
        f"widgets.{ns}.example.com", "a", {"status": {"phase": "Down"}}, ns, "--subresource=status"
    )
    for phase, expected in (("Up", (3, "unhealthy")), ("Down", (0, "healthy"))):
        deploy_widget(healthChecks=[{"kind": "Widget", "current": f"status.phase == '{phase}'"}])
        assert read_status(project) == (expected[0], {"manifests": (expected[1], 0)})


def test_a_batch_that_becomes_unhealthy_stops_the_next_one(project, hub, name):
    hub.create(build_crd(name, status=True))
    write_chart(project.directory / "chart", {"templates/a.yaml": [build_widget(name, "a", None)]})
    targets = [{"clusters": {}, "release": "a", "namespace": f"{name}-{suffix}"} for suffix in "ab"]
    app = {"chart": {"path": "chart"}, "targets": targets, "rollingUpdate": {"batchSize": 1, "interval": 5}}
    project.configure_stack(apps={"a": app})
    kind, namespace = f"widgets.{name}.example.com", f"{name}-a"

    def set_condition(condition_type):
        patch = {"status": {"conditions": [{"type": condition_type, "status": "True"}]}}
        hub.patch_object(kind, "a", patch, namespace, "--subresource=status")

    process = project.start("up", "--yes", "--skip-preview")
    wait_until(lambda: hub.get(kind, "a", namespace))
    set_condition("Ready")
    wait_until(lambda: not decode_release_record(hub.get("secret", "tenantry.a", namespace)).pending_event)
    set_condition("Stalled")
    output, _ = process.communicate(timeout=120)

    assert process.returncode and "Stalled is True" in output
    assert not hub.get("namespace", f"{name}-b")
