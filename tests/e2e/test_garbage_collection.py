"""App hooks and uninstalls protect PersistentVolumeClaims from garbage collection, as manifest sets do."""

import json

from tests.support.charts import build_hook, write_chart
from tests.support.engine import assert_outcome, create_dependent
from tests.support.objects import build_claim, build_config_map, build_job


def test_hook_reruns_and_destroy_detach_claims_and_the_plan_file_lists_dependents(project, hub, name):
    app_namespace = f"{name}-p"
    templates = [
        build_config_map("settings", None, tag="{{ .Values.tag }}"),
        build_hook("migrate", "pre-install,pre-upgrade"),
    ]
    app = {"chart": {"path": "chart"}, "targets": ["hub:p"]}
    write_chart(project.directory / "chart", {"templates/all.yaml": templates})
    project.configure_stack(apps={name: app})
    project.up()
    hook_job, settings_config_map = (
        build_job("migrate", app_namespace),
        build_config_map("settings", app_namespace),
    )
    claims = [create_dependent(hub, build_claim("of-hook", app_namespace), hook_job)]
    claims.append(create_dependent(hub, build_claim("of-settings", app_namespace), settings_config_map))
    report_config_map = create_dependent(hub, build_config_map("report", app_namespace), hook_job)
    write_chart(project.directory / "chart", {"templates/all.yaml": templates}, values={"tag": "v2"})

    output = project.up(TENANTRY_PLAN_JSON=str(project.directory / "plan.json"))

    changes = json.loads((project.directory / "plan.json").read_text())["changes"]
    dependents = {
        (change["name"], dependent["action"], dependent["name"])
        for change in changes
        for dependent in change["dependents"]
    }
    assert dependents == {("migrate", "detach", "of-hook"), ("migrate", "delete", "report")}
    assert f"also deletes ConfigMap {app_namespace}/report" in output
    assert_outcome(hub, deleted=[report_config_map], intact=claims)
    assert f"< orphan Namespace {app_namespace}" in project.destroy()
    assert_outcome(hub, deleted=[hook_job, settings_config_map], intact=claims)
