"""`tenantry import flux` from files."""

import subprocess

import pytest
import yaml

from tenantry.errors import TenantryError
from tenantry.migration.checkouts import Checkouts
from tenantry.render.overlay import build_overlay
from tests.support.charts import run_helm, write_chart
from tests.support.imports import (
    build_flux_kustomization,
    build_flux_object,
    build_flux_release,
    run_import,
    write_files,
)
from tests.support.objects import build_config_map, build_deployment, build_namespace, build_object

REPOSITORY = build_flux_object("HelmRepository", "charts", url="https://charts.example.com/")


def import_files(root, files, contexts=("eu",), checkouts=()):
    write_files(root, files)
    paths = [root / "clusters"]
    return run_import(
        root, lambda item: item.import_flux(contexts, paths, Checkouts.from_options(checkouts, paths))
    )


def test_a_release_keeps_its_names_values_patches_and_rules(tmp_path):
    release = build_flux_release(
        "web",
        targetNamespace="shop",
        timeout="1m30s",
        interval="5m",
        values={"a": "inline", "b": "inline"},
        valuesFrom=[
            {"kind": "ConfigMap", "name": "values", "valuesKey": "count", "targetPath": "b"},
            {"kind": "ConfigMap", "name": "values"},
            {"kind": "Secret", "name": "values"},
        ],
        upgrade={"remediation": {"retries": 3}},
        driftDetection={"ignore": [{"paths": ["/spec/replicas"], "target": {"kind": "Deployment"}}]},
        postRenderers=[{"kustomize": {"patches": [{"patch": yaml.safe_dump(build_config_map("x", None))}]}}],
    )
    data = {"values.yaml": "a: file\nc: file", "count": "1000000"}
    secret = build_object(
        "v1", "Secret", "values", "flux-system", stringData={"values.yaml": "d: planted-value"}
    )
    objects = [REPOSITORY, release, build_config_map("values", "flux-system", **data), secret]
    output = import_files(tmp_path, {"clusters/all.yaml": objects})

    assert output.sections["apps"]["web"] == {
        "chart": {"repo": "https://charts.example.com", "name": "web", "version": "1.2.3"},
        "targets": [{"clusters": ["eu"], "release": "shop-web", "namespace": "shop"}],
        "answers": [{"valuesFiles": ["imported/values/web.yaml"], "values": {"b": 1000000}}],
        "timeout": 90,
        "onFailure": "rollback",
        "ignoreDifferences": [{"kind": "Deployment", "jsonPointers": ["/spec/replicas"]}],
        "patches": [
            {
                "target": {"kind": "ConfigMap", "name": "x"},
                "optional": True,
                "patch": {"data": {"key": "value"}},
            }
        ],
        "adopt": True,
    }
    assert output.read_values("web") == {"a": "inline", "b": 1000000, "c": "file"}
    assert output.secrets == {"apps.web.answers.0.values.d": "planted-value"}
    assert "planted" not in output.read_all_text()
    assert "spec.interval: HelmRelease flux-system/web" in output.report


def test_nested_kustomizations_keep_their_order_options_and_variables(tmp_path):
    variables = build_object("v1", "Secret", "variables", "flux-system", stringData={"DB": "planted-value"})
    post_build = {"substitute": {"TAG": "v2"}, "substituteFrom": [{"kind": "Secret", "name": "variables"}]}
    files = {
        "clusters/apps.yaml": [
            build_flux_kustomization(
                "apps",
                "./apps",
                dependsOn=[{"name": "base"}],
                targetNamespace="shop",
                images=[{"name": "web", "newTag": "9"}],
                commonMetadata={"labels": {"team": "a"}},
                postBuild=post_build,
                prune=False,
            ),
            build_flux_kustomization("base", "./base"),
        ],
        "base/all.yaml": [build_namespace("shop"), variables, REPOSITORY, build_flux_release("db")],
        "apps/kustomization.yaml": [
            {"resources": ["all.yaml"], "images": [{"name": "web", "newName": "mirror"}]}
        ],
        "apps/all.yaml": [
            build_deployment("web", None),
            build_config_map("web", None, db="${DB}", other="${UNDEFINED}"),
            build_flux_release("cache", values={"tag": "${TAG}", "url": "db://${DB}"}),
            build_flux_object("Alert", "chat"),
        ],
    }
    output = import_files(tmp_path, files)

    apps, overlay = output.sections["apps"], output.sections["kustomize"]["apps"]
    assert overlay["dependsOn"] == apps["cache"]["dependsOn"] == ["apps.db", "manifests.base"]
    assert (overlay["retain"], overlay["envsubst"]) == (True, {"TAG": "v2", "UNDEFINED": ""})
    assert {patch["target"]["group"] for patch in overlay["patches"]} == {
        "helm.toolkit.fluxcd.io",
        "notification.toolkit.fluxcd.io",
    }
    assert (apps["cache"]["targets"][0]["namespace"], output.read_values("cache")) == ("shop", {"tag": "v2"})
    assert output.secrets == {
        "apps.cache.answers.0.values.url": "db://planted-value",
        "kustomize.apps.envsubst.DB": "planted-value",
    }
    assert "planted" not in output.read_all_text()
    assert "Alert shop/chat" in output.report
    built = yaml.safe_load_all(build_overlay(tmp_path / overlay["path"], None))
    deployment = next(body for body in built if body["kind"] == "Deployment")
    assert deployment["metadata"] == {"name": "web", "namespace": "shop", "labels": {"team": "a"}}
    assert deployment["spec"]["template"]["metadata"]["labels"] == {"app": "web"}
    assert deployment["spec"]["template"]["spec"]["containers"][0]["image"] == "web:9"
    patched_names = [
        line.split()[4].rpartition("/")[2] for line in output.report.splitlines() if " patch " in line
    ]
    assert patched_names == ["apps", "base", "db", "cache"]


@pytest.mark.parametrize(
    ("spec", "cause"),
    [
        ({"valuesFrom": [{"kind": "Secret", "name": "absent"}]}, "Secret flux-system/absent is not found"),
        ({"kubeConfig": {"secretRef": {"name": "remote"}}}, "spec.kubeConfig cannot"),
        ({"postRenderers": [{"kustomize": {"images": [{"name": "a"}]}}]}, "kustomize.images cannot"),
        (
            {
                "postRenderers": [
                    {"kustomize": {"patches": [{"target": {"name": "a|b"}, "patch": "spec: {a: 1}"}]}}
                ]
            },
            "regular expression",
        ),
        ({"install": {"crds": "Skip"}}, "spec.install.crds"),
        ({"values": ["a"]}, "spec.values must be a map"),
        ({"values": {"db:main": {"password": "planted"}}}, "Pulumi cannot set"),
    ],
)
def test_an_incomplete_release_is_suspended_and_named(tmp_path, spec, cause):
    output = import_files(tmp_path, {"clusters/a.yaml": [REPOSITORY, build_flux_release("web", **spec)]})
    assert output.sections["apps"]["web"]["suspend"]
    assert cause in output.report
    assert "planted" not in output.read_all_text()


def test_objects_that_opt_out_of_updates_or_pruning_keep_that(tmp_path):
    objects = [
        build_config_map(name, "shop", {"annotations": {f"kustomize.toolkit.fluxcd.io/{key}": value}})
        for name, key, value in (
            ("seed", "ssa", "IfNotPresent"),
            ("other", "ssa", "Ignore"),
            ("kept", "prune", "disabled"),
        )
    ]
    files = {"clusters/a.yaml": [build_flux_kustomization("base", "./base")], "base/a.yaml": objects}
    entry = import_files(tmp_path, files).sections["manifests"]["base"]
    assert [(rule["name"], rule["jsonPointers"]) for rule in entry["ignoreDifferences"]] == [
        ("seed", ["/data"])
    ]
    assert {patch["target"]["name"]: patch["patch"] for patch in entry["patches"]} == {
        "other": {"$patch": "delete"},
        "kept": {"metadata": {"annotations": {"helm.sh/resource-policy": "keep"}}},
    }


def test_a_version_range_is_pinned(tmp_path, file_server, env):
    site, url = file_server
    for version in ("1.2.0", "1.3.0", "2.0.0"):
        run_helm(env, "package", write_chart(tmp_path / "web", version=version), "-d", site)
    run_helm(env, "repo", "index", site)
    objects = [
        build_flux_object("HelmRepository", "charts", url=url),
        build_flux_release("web", version="1.x"),
    ]
    assert (
        import_files(tmp_path, {"clusters/a.yaml": objects}).sections["apps"]["web"]["chart"]["version"]
        == "1.3.0"
    )


def test_a_path_is_found_through_an_artifact_and_in_the_checkout_of_its_url(tmp_path):
    (other := tmp_path / "other").mkdir()
    for arguments in (["init", "-q"], ["remote", "add", "origin", "git@example.com:team/other.git"]):
        subprocess.run(["git", "-C", other, *arguments], check=True)
    artifacts = [{"name": "part", "copy": [{"from": "@repo/deploy/**", "to": "@artifact/"}]}]
    sources = [{"alias": "repo", "kind": "GitRepository", "name": "other"}]
    files = {
        "clusters/a.yaml": [
            build_flux_object("GitRepository", "other", url="https://example.com/team/other"),
            build_flux_object("ArtifactGenerator", "parts", sources=sources, artifacts=artifacts),
            build_flux_kustomization("web", "./web", sourceRef={"kind": "ExternalArtifact", "name": "part"}),
        ],
        "other/deploy/web/a.yaml": [build_namespace("shop")],
    }
    output = import_files(tmp_path, files, ("eu", "us"), [str(other)])
    assert output.sections["manifests"] == {
        "web": {"clusters": ["eu", "us"], "files": ["other/deploy/web"], "recursive": True, "adopt": True}
    }


def test_the_files_of_two_clusters_are_rejected_and_nothing_is_written(tmp_path):
    files = {f"clusters/{name}/a.yaml": [build_flux_kustomization("apps", name)] for name in ("eu", "us")}
    with pytest.raises(TenantryError, match="Pass the files of one cluster"):
        import_files(tmp_path, files)
    assert not list(tmp_path.glob("imported*"))
