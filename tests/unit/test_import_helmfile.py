"""`tenantry import helmfile`, with the real helmfile."""

import json
import os
import subprocess

import pytest
import yaml

from benchmarks.apps import HELMFILE
from tenantry import toolchain
from tenantry.errors import TenantryError
from tests.support.charts import write_chart
from tests.support.imports import run_import, write_files

HELMFILE_TEMPLATE = """
environments:
  staging: {kubeContext: us, values: [{tag: v2, extra: {enabled: true}}]}
  prod: {values: [{tag: v1, extra: {enabled: false}}]}
---
repositories: [{name: public, url: "https://charts.example.com"}]
helmDefaults: {timeout: 30, atomic: true}
releases:
  - name: web
    namespace: shop
    chart: ./web
    needs: [data/db]
    values: [plain.yaml, web.yaml.gotmpl]
    set: [{name: size, value: 2000000}]
    setString: [{name: code, value: 7}]
    hooks: [{events: [postsync], command: "true"}]
    jsonPatches: [{target: {version: v1, kind: Service}, patch: [{op: remove, path: /spec/type}]}]
  - {name: db, namespace: data, chart: public/db, version: 1.2.3}
  - {name: extra, namespace: shop, chart: ./web, condition: extra.enabled, transformers: [{kind: X}]}
"""


@pytest.fixture
def helmfile(tmp_path, monkeypatch):
    directory = toolchain.install_toolchain([HELMFILE])
    monkeypatch.setenv("PATH", f"{directory}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.setenv("HELMFILE_UPGRADE_NOTICE_DISABLED", "1")
    monkeypatch.setenv("HELM_CONFIG_HOME", str(tmp_path / "helm"))
    monkeypatch.setenv("SHOP_TOKEN", "planted-value")
    write_chart(tmp_path / "web")
    files = {
        "helmfile.yaml.gotmpl": HELMFILE_TEMPLATE,
        "plain.yaml": "enabled: yes",
        "web.yaml.gotmpl": "image: {tag: {{ .Values.tag }}, name: web}\n"
        'header: {{ requiredEnv "SHOP_TOKEN" }}',
    }
    write_files(tmp_path, files)
    return tmp_path / "helmfile.yaml.gotmpl"


def test_environments_become_the_clusters_of_one_app(tmp_path, helmfile):
    output = run_import(tmp_path, lambda item: item.import_helmfile(helmfile, ["staging", "prod=eu"], ""))

    apps = output.sections["apps"]
    assert apps["web"]["targets"] == [{"clusters": ["eu", "us"], "release": "web", "namespace": "shop"}]
    assert [apps["web"][key] for key in ("dependsOn", "timeout", "onFailure")] == [
        ["apps.db"],
        30,
        "rollback",
    ]
    assert apps["web"]["patches"][0]["target"] == {"kind": "Service"}
    assert apps["db"]["chart"] == {"repo": "https://charts.example.com", "name": "db", "version": "1.2.3"}
    assert output.read_values("web") == {
        "enabled": True,
        "image": {"name": "web"},
        "size": 2000000,
        "code": "7",
    }
    assert [output.read_values(f"web.{key}") for key in ("eu", "us")] == [
        {"image": {"tag": t}} for t in ("v1", "v2")
    ]
    assert output.secrets == {"apps.web.answers.0.values.header": "planted-value"}
    assert (apps["extra"]["targets"][0]["clusters"], apps["extra"]["suspend"]) == (["us"], True)
    assert "hooks: release shop/web" in output.report
    assert "not installed in environment prod: release shop/extra" in output.report


@pytest.mark.parametrize(
    ("environment", "cause"), [("prod", "--context"), ("unknown", "helmfile build failed")]
)
def test_an_environment_without_a_cluster_or_a_definition_is_rejected(tmp_path, helmfile, environment, cause):
    with pytest.raises(TenantryError, match=cause):
        run_import(tmp_path, lambda item: item.import_helmfile(helmfile, [environment], ""))


def test_a_missing_secrets_file_suspends_the_app_and_its_other_values_are_kept(tmp_path, helmfile):
    release = {
        "name": "web",
        "chart": "./web",
        "secrets": ["absent.yaml"],
        "set": [{"name": "a", "value": "b"}],
    }
    write_files(tmp_path, {"other.yaml": [{"releases": [release]}]})
    output = run_import(
        tmp_path, lambda item: item.import_helmfile(tmp_path / "other.yaml", ["default"], "eu")
    )
    assert (output.sections["apps"]["web"]["suspend"], output.read_values("web")) == (True, {"a": "b"})
    assert "absent.yaml does not exist" in output.report


def test_values_are_typed_as_helmfile_passes_them_to_helm_also_beside_a_glob(tmp_path, helmfile):
    template = (
        "{apiVersion: v1, kind: ConfigMap, metadata: {name: a}, data: {json: {{ toJson .Values | quote }}}}"
    )
    write_chart(tmp_path / "echo", {"templates/a.yaml": template}, values={})
    assignments = [{"name": "list", "value": "{x,y}"}, {"name": "escaped", "value": r"a\.b"}]
    releases = [
        {"name": "web", "chart": "./echo", "values": ["typed.yaml.gotmpl"], "set": assignments},
        {"name": "other", "chart": "./web", "values": ["glob-*.yaml"]},
    ]
    files = {
        "typed.yaml.gotmpl": 'a: no\nb: "no"\nc: {{ "on" }}\nd: {{ "on" | quote }}',
        "other.yaml": [{"releases": releases}],
    }
    write_files(tmp_path, files | {"glob-1.yaml": "a: 1", "glob-2.yaml": "b: 2"})
    output = run_import(
        tmp_path, lambda item: item.import_helmfile(tmp_path / "other.yaml", ["default"], "eu")
    )

    options = ["-f", "other.yaml", "-b", toolchain.find_binary("helm"), "-l", "name=web"]
    rendered = subprocess.check_output(["helmfile", *options, "template", "--skip-deps"], cwd=tmp_path)
    assert output.read_values("web") == json.loads(next(yaml.safe_load_all(rendered))["data"]["json"])
    assert output.read_values("other") == {"a": 1, "b": 2}
