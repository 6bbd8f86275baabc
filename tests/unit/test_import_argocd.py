"""`tenantry import argocd` from files."""

import pytest
import yaml

from tenantry.migration.checkouts import Checkouts
from tenantry.render.overlay import build_overlay
from tests.support.charts import run_helm, write_chart
from tests.support.imports import build_application, run_import, write_files
from tests.support.objects import build_config_map, build_deployment

HOOK = build_config_map("hook", None, {"annotations": {"argocd.argoproj.io/hook": "PreSync"}})


def import_applications(root, applications, files=None, destinations=()):
    write_files(
        root, {"root.yaml": applications, "plain/a.yaml": [build_config_map("a", None)], **(files or {})}
    )
    paths = [root / "root.yaml"]
    return run_import(
        root, lambda item: item.import_argocd(["eu"], paths, Checkouts.from_options((), paths), destinations)
    )


def test_values_follow_the_precedence_of_argo_cd(tmp_path):
    write_chart(tmp_path / "chart", {"extra.yaml": "a: file\nb: file\nc: file"})
    helm = {
        "valueFiles": ["extra.yaml", "absent.yaml", "$config/shared.yaml"],
        "ignoreMissingValueFiles": True,
        "values": "unused: true",
        "valuesObject": {"c": "inline", "d": "inline"},
        "parameters": [{"name": "d", "value": "2"}, {"name": "e", "value": "2", "forceString": True}],
    }
    sources = [
        {"repoURL": "https://git.example.com/a", "path": "chart", "helm": helm},
        {"repoURL": "https://git.example.com/a", "ref": "config"},
    ]
    rule = {"group": "apps", "kind": "Deployment", "jqPathExpressions": ['.spec.items[]?.labels."a/b"']}
    application = build_application("web.v1", {}, sources=sources, ignoreDifferences=[rule])
    output = import_applications(tmp_path, [application], {"shared.yaml": "b: shared"})

    app = output.sections["apps"]["web-v1"]
    assert app["targets"] == [{"clusters": ["eu"], "release": "web.v1", "namespace": "shop"}]
    assert output.read_values("web-v1") == {"a": "file", "b": "shared", "c": "inline", "d": 2, "e": "2"}
    assert app["ignoreDifferences"][0]["jsonPointers"] == ["/spec/items/*/labels/a~1b"]


def test_an_app_of_apps_is_replaced_by_its_children_in_wave_order(tmp_path):
    write_chart(tmp_path / "db")
    kustomize = {
        "namePrefix": "replaced-",
        "images": ["web=mirror:5000/web:2"],
        "replicas": [{"name": "web", "count": 3}],
    }
    files = {
        "children/all.yaml": [
            build_application("db", {"path": "db"}, {"annotations": {"argocd.argoproj.io/sync-wave": "-1"}}),
            build_application("web", {"path": "web", "kustomize": kustomize}),
            build_application("far", {"path": "plain"}, destination={"name": "west"}),
        ],
        "web/kustomization.yaml": [{"resources": ["web.yaml"]}],
        "web/.argocd-source-web.yaml": [{"kustomize": {"namePrefix": "eu-"}}],
        "web/web.yaml": [build_deployment("web", None)],
    }
    output = import_applications(
        tmp_path, [build_application("root", {"path": "children"})], files, ["west=us"]
    )

    sections = output.sections
    assert {key: entry["clusters"] for key, entry in sections["manifests"].items()} == {"far": ["us"]}
    assert sections["kustomize"]["web"]["dependsOn"] == ["apps.db"]
    built = yaml.safe_load(build_overlay(tmp_path / sections["kustomize"]["web"]["path"], None))
    image = built["spec"]["template"]["spec"]["containers"][0]["image"]
    assert (built["metadata"]["name"], built["spec"]["replicas"], image) == ("eu-web", 3, "mirror:5000/web:2")
    first_command = next(line for line in output.report.splitlines() if "kubectl" in line)
    assert "patch application.argoproj.io/root" in first_command
    assert '"finalizers":null' in first_command


def test_a_sync_hook_in_a_repository_chart_suspends_the_app(tmp_path, file_server, env):
    site, url = file_server
    run_helm(env, "package", write_chart(tmp_path / "web", {"templates/a.yaml": [HOOK]}), "-d", site)
    run_helm(env, "repo", "index", site)
    source = {"repoURL": url, "chart": "web", "targetRevision": "0.1.0"}
    output = import_applications(tmp_path, [build_application("web", source)])
    assert output.sections["apps"]["web"]["suspend"]
    assert "ConfigMap hook" in output.report


def test_a_directory_keeps_its_include_and_exclude(tmp_path):
    source = {
        "path": "plain",
        "directory": {"recurse": True, "include": "{*.yaml,*.json}", "exclude": "old/*"},
    }
    files = {f"plain/{name}": [build_config_map("b", None)] for name in ("old/b.yaml", "new/b.yaml", "c.yml")}
    output = import_applications(
        tmp_path, [build_application("web", source)], files | {"plain/package.json": "{}"}
    )
    assert output.sections["manifests"]["web"]["files"] == ["plain/a.yaml", "plain/new/b.yaml"]


@pytest.mark.parametrize(
    ("application", "cause"),
    [
        (build_application("web", {"path": "plain", "plugin": {"name": "x"}}), "spec.source.plugin cannot"),
        (build_application("web", {"path": "hooks"}), "ConfigMap hook"),
        (build_application("web", {"path": "jsonnet"}), "Jsonnet"),
        (build_application("web", {"path": "no-such-path"}), "--checkout"),
        (build_application("web", {"path": "plain"}, destination={"name": "west"}), "--destination west="),
        (
            build_application(
                "web", {"path": "plain"}, ignoreDifferences=[{"jqPathExpressions": [".a | .b"]}]
            ),
            "not a plain path",
        ),
    ],
)
def test_an_incomplete_application_is_suspended_and_named(tmp_path, application, cause):
    output = import_applications(tmp_path, [application], {"hooks/a.yaml": [HOOK], "jsonnet/a.jsonnet": "{}"})
    assert output.sections["manifests"]["web"]["suspend"]
    assert cause in output.report
