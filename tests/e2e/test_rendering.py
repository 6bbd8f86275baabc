"""Includes, variables, patches and Kustomize, through the Pulumi CLI."""

import json
import shutil

import pytest

from tests.e2e.test_edge_gateway import build_access_rule
from tests.e2e.test_secrets import assert_no_secrets
from tests.e2e.test_watch import read_status, run_watcher
from tests.support.charts import build_hook, build_web_chart, run_tenantry, write_chart
from tests.support.objects import build_config_map, build_deployment, build_object, wait_until

SECRET = "planted-variable"
DERIVED_TEMPLATE = """
apiVersion: v1
kind: ConfigMap
metadata: {name: derived}
data:
  shouted: {{ .Values.url | upper | quote }}
  literal: {{ .Values.literal | quote }}
  own: ${cluster.labels.region}
"""


def set_secret_variable(project, value):
    project.run_pulumi("config", "set", "--secret", "--path", "tenantry:clusters.hub.vars.token", value)


def test_an_included_overlay_is_substituted_patched_checked_and_reconciled(project, hub, eu, name):
    project.clusters = {
        key: {"context": key, "vars": {"port": port}} for key, port in (("hub", 80), ("eu", 81))
    }
    settings = build_config_map(
        "settings", None, port="${cluster.vars.port}", script="${HOME} $${cluster.name}"
    )
    project.write_manifest(
        "base/objects.yaml", build_object("v1", "Namespace", name), settings, build_deployment("web", None)
    )
    project.write_manifest("base/kustomization.yaml", {"resources": ["objects.yaml"]})
    for cluster in project.clusters:
        project.write_manifest(
            f"{cluster}/kustomization.yaml", {"resources": ["../base"], "nameSuffix": f"-{cluster}"}
        )
    patch = {"target": {"kind": "Deployment"}, "patch": {"spec": {"template": {"spec": {"hostPID": True}}}}}
    overlay = {
        "clusters": {},
        "path": "${cluster.name}",
        "namespace": name,
        "substitute": True,
        "patches": [patch],
    }
    include = [project.write_manifest("shared.yaml", {"kustomize": {"web": overlay}})]
    project.configure_stack(include=include)
    assert "spec.template.spec.hostPID" in project.preview(*project.enable_policies(), fails=True)

    patch["patch"] = [{"op": "add", "path": "/metadata/labels/on", "value": "${cluster.name}"}]
    project.configure_stack(include=include, kustomize={"web": {"patches": [patch]}})
    project.up()
    assert eu.get("configmap", "settings-eu", name)["data"] == {
        "port": "81",
        "script": "${HOME} ${cluster.name}",
    }
    assert hub.get("deployment", "web-hub", name)["metadata"]["labels"]["on"] == "hub"

    hub.patch_object("configmap", "settings-hub", {"data": {"port": "1"}}, name)
    del project.clusters["eu"]["vars"]
    project.configure_stack(include=include, kustomize={"web": {"patches": [patch]}})
    assert "base/objects.yaml: ${cluster.vars.port} is not defined for cluster eu" in project.preview(
        fails=True
    )
    assert 'data.port: "1" => "80"' in project.preview(TENANTRY_CLUSTERS="hub")

    shutil.rmtree(project.directory / "base")
    (project.directory / "shared.yaml").unlink()
    assert read_status(project)[1]["kustomize"][1] == 1
    with run_watcher(project):
        wait_until(lambda: hub.get("configmap", "settings-hub", name)["data"]["port"] == "80")
    project.destroy()
    assert not hub.get("namespace", name) and not eu.get("namespace", name)


def test_patches_reach_hooks_and_are_rolled_back_and_a_secret_variable_is_redacted(project, hub, name):
    files = {
        "templates/web.yaml": [*build_web_chart(), build_hook("migrate", "pre-install")],
        "templates/derived.yaml": DERIVED_TEMPLATE,
    }
    write_chart(project.directory / "chart", files)
    project.clusters["hub"]["labels"] = {"region": "eu"}

    def deploy_app(priority, token, **settings):
        pod_patch = {"spec": {"template": {"spec": {"hostname": priority + "-${cluster.labels.region}"}}}}
        values = {"url": "db://${cluster.vars.token}@host", "literal": "$${cluster.name}"}
        app = {
            "chart": {"path": "chart"},
            "targets": [{"clusters": {}, "release": "a", "namespace": name}],
            "substitute": True,
            "answers": [{"clusters": {"region": "eu"}, "values": values}],
            "patches": [{"target": {"kind": kind}, "patch": pod_patch} for kind in ("Deployment", "Job")],
        }
        project.configure_stack(apps={"a": app | settings})
        set_secret_variable(project, token)
        return project.up()

    def get_hostname(kind, object_name):
        return hub.get(kind, object_name, name)["spec"]["template"]["spec"]["hostname"]

    deploy_app("first", SECRET)
    assert get_hostname("job", "migrate") == get_hostname("deployment", "web") == "first-eu"
    assert hub.get("configmap", "derived", name)["data"] == {
        "shouted": f"DB://{SECRET.upper()}@HOST",
        "literal": "${cluster.name}",
        "own": "eu",
    }

    output = deploy_app("second", f"other-{SECRET}")
    assert '"first-eu" => "second-eu"' in output and "data.shouted: (secret) => (secret)" in output
    history = run_tenantry(project, "history", "a", "1", "2")
    assert 'patches[0].patch.spec.template.spec.hostname: "first-' in history
    assert_no_secrets(output + history + project.read_state_files(), SECRET, SECRET.upper())

    deploy_app("third", SECRET, rollbackTo=1)
    assert get_hostname("deployment", "web") == "first-eu"
    project.assert_no_changes()


@pytest.mark.slow
def test_an_included_file_can_have_5000_edge_nodes(project, new_cluster):
    project.clusters = {"eu": {"context": new_cluster.context}}
    edge = {
        "groups": {"readers": {"access": [build_access_rule("configmaps", "default", ["get"])]}},
        "nodes": {f"store-{index}.region.example.com": {"groups": ["readers"]} for index in range(5000)},
    }
    assert len(json.dumps(edge)) > 128 << 10
    project.configure_stack(include=[project.write_manifest("edge.yaml", {"edge": {"eu": edge}})])

    project.up("--suppress-outputs", timeout=1800)

    assert project.read_outputs("--show-secrets")["edge"]["eu"]["nodes"].keys() == edge["nodes"].keys()
    new_cluster("auth", "can-i", "get", "configmaps", "--as=system:node:store-4999.region.example.com")
    project.up("--suppress-outputs", "--expect-no-changes")
