"""App rollouts across two API servers."""

import shutil
from datetime import datetime

import pytest

from tests.support.charts import build_web_chart, run_tenantry, write_chart
from tests.support.objects import build_config_map, wait_until

TARGETS = ["eu:a", "eu:b", "hub:a"]


class AppDriver:
    def __init__(self, project, name, **clusters):
        self.project, self.name, self.clusters = project, name, clusters
        project.clusters = {
            key: {"context": kubectl.context, "labels": {"name": key}} for key, kubectl in clusters.items()
        }
        self.chart = write_chart(project.directory / "chart")

    def configure_app(self, tag="v1", broken_targets=(), sections=None, **overrides):
        answers = [
            {"values": {"tag": tag}},
            *({"project": target, "values": {"tag": "broken"}} for target in broken_targets),
        ]
        app = {"chart": {"path": "chart"}, "targets": TARGETS, "answers": answers}
        app |= {"rollingUpdate": {"batchSize": 1}, "timeout": 4 if broken_targets or tag == "broken" else 60}
        self.project.configure_stack(apps={self.name: app | overrides}, **(sections or {}))

    def get(self, target, kind="deployment"):
        cluster, project = target.split(":")
        return self.clusters[cluster].get(kind, "web", f"{self.name}-{project}")

    def get_image_tags(self, targets=TARGETS):
        deployments = (self.get(target) for target in targets)
        return [
            live and live["spec"]["template"]["spec"]["containers"][0]["image"][4:] for live in deployments
        ]

    def list_revisions(self):
        return [
            int(line.split()[0]) for line in run_tenantry(self.project, "history", self.name).splitlines()[1:]
        ]


@pytest.fixture
def app(project, name, hub, eu):
    return AppDriver(project, name, hub=hub, eu=eu)


def test_a_broken_image_affects_one_target_and_the_previous_spec_reverts_it(project, app):
    app.configure_app()
    assert "batch 2 of 3 is healthy: eu:b" in project.up()
    app.configure_app("broken")

    output = project.up(fails=True)

    assert app.get_image_tags() == ["broken", "v1", "v1"]
    assert f"app {app.name}: target eu:a failed: Deployment {app.name}-a/web is not ready after 4 s" in output
    assert "ImagePullBackOff" in output
    assert "Not started: eu:b, hub:a." in output
    assert app.list_revisions() == [1]
    app.configure_app()
    assert "1 of 3 targets to roll" in project.up()
    assert app.get_image_tags() == ["v1"] * 3
    assert app.list_revisions() == [1]
    project.assert_no_changes()


@pytest.mark.slow
def test_a_halted_first_install_resumes_and_a_rollback_includes_earlier_attempts(project, app):
    app.configure_app(broken_targets=["eu:b"])
    project.up(fails=True)
    assert app.get_image_tags() == ["v1", "broken", None]
    app.configure_app()
    assert "2 of 3 targets to roll" in project.up()

    app.configure_app("v2", broken_targets=["eu:b"])
    assert "Healthy on the new revision: eu:a." in project.up(fails=True)
    app.configure_app("v2", broken_targets=["hub:a"], onFailure="rollback")
    assert "Rolled back: eu:a, eu:b, hub:a." in project.up(fails=True)
    assert app.get_image_tags() == ["v1"] * 3
    app.configure_app()
    project.assert_no_changes()
    assert app.list_revisions() == [1]


def test_a_rollback_restores_pruned_objects_and_uninstalls_only_what_this_run_installed(project, app):
    app.configure_app(targets=["eu:a", "hub:a"])
    project.up()
    write_chart(app.chart, {"templates/web.yaml": [build_web_chart()[0], build_config_map("other", None)]})
    app.configure_app("v2", broken_targets=["hub:a"], onFailure="rollback", timeout=12)

    output = project.up(fails=True)

    assert "Rolled back: eu:a, hub:a." in output
    assert "Uninstalled: eu:b." in output
    assert app.get_image_tags() == ["v1", None, "v1"]
    assert app.get("eu:a", "configmap")["data"] == {"tag": "v1"}
    assert not app.clusters["eu"].get("configmap", "other", f"{app.name}-a")
    assert not app.clusters["eu"].get("namespace", f"{app.name}-b")


@pytest.mark.slow
def test_a_rollout_continues_within_its_tolerance_and_still_fails(project, app):
    app.configure_app(broken_targets=["eu:a", "eu:b"], onFailure="continue", tolerance="34%")
    project.up(fails=True)
    assert app.get_image_tags() == ["broken", "broken", None]
    app.configure_app(broken_targets=["eu:a"], onFailure="continue", tolerance=1)
    assert "Healthy on the new revision: eu:b, hub:a." in project.up(fails=True)
    assert app.get_image_tags() == ["broken", "v1", "v1"]
    project.destroy()
    assert not app.clusters["eu"].get("namespace", f"{app.name}-a")


def test_waves_run_in_order_at_the_interval_and_a_killed_rollout_resumes(project, app):
    rolling_update = {"batchSize": "67%", "waves": [{"name": "hub"}]}
    app.configure_app(rollingUpdate=rolling_update | {"interval": 3})
    output = project.up()
    assert "batch 1: hub:a\n" in output
    assert "batch 2, 3 s later: eu:a, eu:b\n" in output
    first_created_at, second_created_at = (
        datetime.fromisoformat(app.get(target)["metadata"]["creationTimestamp"])
        for target in ("hub:a", "eu:a")
    )
    assert (second_created_at - first_created_at).total_seconds() >= 3

    app.configure_app("v2", rollingUpdate=rolling_update | {"interval": 600})
    process = project.start("up", "--yes", "--skip-preview", use_fork_server=False)
    assert any("batch 2 of 2 starts after 600 s" in line for line in process.stdout)
    project.kill_process_tree(process)
    project.run_pulumi("cancel", "--yes")
    assert app.get_image_tags() == ["v1", "v1", "v2"]

    # The first wave blocks later waves even if it became unhealthy after it was updated.
    hub, namespace = app.clusters["hub"], f"{app.name}-a"
    hub("-n", namespace, "create", "quota", "none", "--hard=pods=0")
    wait_until(lambda: hub.get("quota", "none", namespace).get("status"))
    hub("-n", namespace, "delete", "pods", "--all")
    app.configure_app("v2", rollingUpdate=rolling_update, timeout=2)
    assert "target hub:a failed" in project.up(fails=True)
    assert app.get_image_tags() == ["v1", "v1", "v2"]
    hub("-n", namespace, "delete", "quota/none")
    hub("-n", namespace, "delete", "replicasets", "--all")
    app.configure_app("v2", rollingUpdate=rolling_update)
    project.up()
    assert app.get_image_tags() == ["v2"] * 3
    assert app.list_revisions() == [2, 1]


def test_rollback_to_works_without_the_chart_and_history_is_truncated_to_its_limit(project, app):
    overrides = {"revisionHistoryLimit": 2, "rollingUpdate": {}}
    app.configure_app(**overrides)
    project.up()
    write_chart(app.chart, {"templates/web.yaml": build_web_chart()[:1]}, version="0.2.0")
    app.configure_app("v2", **overrides)
    project.up()
    revision_diff = run_tenantry(project, "history", app.name, "1", "2")
    for line in ('tag: "v1" => "v2"', "chart: chart 0.1.0 => chart 0.2.0", "-kind: ConfigMap"):
        assert line in revision_diff

    shutil.rmtree(app.chart)
    app.configure_app("v2", rollbackTo=7, **overrides)
    assert "there is no revision 7. Recorded revisions: 1, 2." in project.preview(fails=True)
    app.configure_app("v2", rollbackTo=1, **overrides)
    assert '"web:v2" => "web:v1"' in project.preview()
    project.up()
    assert app.get("hub:a", "configmap")["data"] == {"tag": "v1"}
    assert "rollback to 1" in run_tenantry(project, "history", app.name)
    project.assert_no_changes()

    write_chart(app.chart)
    app.configure_app(**overrides, targets=["eu:a"])
    output = project.up()
    assert f"- retire Deployment {app.name}-b/web" in output
    assert app.get_image_tags() == ["v1", None, None]
    assert app.list_revisions() == [3, 2]
    assert not app.clusters["eu"].get("namespace", f"{app.name}-b")


@pytest.mark.slow
def test_an_unreachable_cluster_is_reported_and_can_be_skipped(project, sandbox, name, hub, new_cluster):
    app = AppDriver(project, name, hub=hub, eu=new_cluster)
    files = [project.write_manifest("m.yaml", build_config_map(name, "default"))]
    sections = {"manifests": {"m": {"clusters": ["eu"], "files": files}}}
    sections["marketNetworks"] = {name: {"cluster": "eu", "apps": {"x": {"kind": "Gateway"}}}}
    app.configure_app(sections=sections)
    project.up()
    outputs = project.read_outputs()
    sandbox.pause_cluster(new_cluster.context)
    app.configure_app("v2", sections=sections)
    assert "cluster eu is unreachable" in project.up(fails=True)
    assert app.get_image_tags(["hub:a"]) == ["v1"]

    project.clusters["eu"]["skip"] = True
    sections["marketNetworks"]["late"] = {"cluster": "eu", "apps": {"x": {"kind": "Gateway"}}}
    app.configure_app("v2", sections=sections)
    assert "no revision is recorded while a target is skipped: eu:a, eu:b" in project.up()
    assert app.get_image_tags(["hub:a"]) == ["v2"]
    assert outputs.items() < project.read_outputs().items()
    project.assert_no_changes()
    app.configure_app("v2")
    assert "cluster eu is skipped, so manifests" in project.up(fails=True)

    sandbox.resume_cluster(new_cluster.context)
    del project.clusters["eu"]["skip"]
    app.configure_app("v2", sections=sections)
    assert "2 of 3 targets to roll" in project.up()
    assert app.list_revisions() == [2, 1]
    assert new_cluster.get("namespace", "late--x")
    project.destroy()
    assert not new_cluster.get("configmap", name)
    assert not new_cluster.get("namespace", "late--x")


def test_ten_waiting_rollouts_block_no_other_resource(project, hub, name):
    write_chart(project.directory / "chart", {"templates/a.yaml": build_web_chart()[1:]})
    app = {"chart": {"path": "chart"}, "targets": ["hub:a", "hub:b"]}
    waiting_apps = {
        f"{name}-{index}": app | {"rollingUpdate": {"batchSize": 1, "interval": 600}} for index in range(10)
    }
    project.configure_stack(
        apps=waiting_apps | {f"{name}-last": app, f"{name}-after": app | {"dependsOn": [f"{name}-0"]}}
    )
    process = project.start("up", "--yes", "--skip-preview")
    try:
        for key in (*waiting_apps, f"{name}-last"):
            wait_until(lambda key=key: hub.get("configmap", "web", f"{key}-a"))
        assert not hub.get("namespace", f"{name}-after-a")
    finally:
        project.kill_process_tree(process)


def test_the_preview_of_many_identical_targets_is_under_40_lines(project, app):
    app.configure_app(targets=[{"clusters": {}, "project": f"p{index}"} for index in range(15)])
    output = project.preview()
    assert "install 30 targets: eu:p0" in output
    assert "+ create Deployment <release>/web" in output
    assert len(output.splitlines()) < 40


def test_a_failed_app_blocks_its_dependents_and_other_apps_record_their_revisions(project, hub, name):
    write_chart(project.directory / "chart")
    app = {"chart": {"path": "chart"}, "targets": ["hub:a"]}
    failing_app = app | {"answers": [{"values": {"tag": "broken"}}], "timeout": 2}
    project.configure_stack(
        apps={name: app, f"{name}-bad": failing_app, f"{name}-next": app | {"dependsOn": [f"{name}-bad"]}}
    )
    assert f"app {name}-next was not started on hub:a, as its dependency apps.{name}-bad" in project.up(
        fails=True
    )
    assert "chart 0.1.0" in run_tenantry(project, "history", name)
    assert "has no revision yet" in run_tenantry(project, "history", f"{name}-bad")
    assert not hub.get("namespace", f"{name}-next-a")
    project.configure_stack(apps={name: app})
    project.up()
    project.assert_no_changes()
