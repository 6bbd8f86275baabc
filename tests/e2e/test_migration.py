"""Moves releases in and out, with the real Helm and Pulumi."""

import json
import shutil
import subprocess
from base64 import b64decode

from tests.support.charts import TAG, build_hook, build_web_chart, run_helm, run_tenantry, write_chart
from tests.support.imports import build_flux_kustomization, build_flux_release, write_files
from tests.support.objects import (
    build_config_map,
    build_crd,
    build_job,
    build_namespace,
    build_object,
    wait_until,
)

SECRET_TEMPLATE = """
apiVersion: v1
kind: Secret
metadata: {name: web}
stringData: {generated: {{ randAlphaNum 20 }}, given: "{{ .Values.db.password }}"}
"""
OPTIONAL_TEMPLATE = """
{{- if .Values.exporter }}
{apiVersion: v1, kind: ServiceAccount, metadata: {name: exporter}}
{{- end }}
"""
SERVICE_SPEC = {"type": "LoadBalancer", "ports": [{"port": 80}]}  # so that it has a status manager
NOTES_TEMPLATE = "Revision {{ .Release.Revision }} uses {{ .Values.db.password }}.\n{{ randAlpha 9 }}"
FILES = {
    "templates/web.yaml": [*build_web_chart(), build_job("run-{{ .Release.Revision }}", None)],
    "templates/service.yaml": [
        build_object("v1", "Service", "web", metadata={"labels": {"tag": TAG}}, spec=SERVICE_SPEC)
    ],
    "templates/secret.yaml": SECRET_TEMPLATE,
    "templates/optional.yaml": OPTIONAL_TEMPLATE,
    "templates/hook.yaml": [build_hook("migrate", "pre-upgrade", image="task:{{ .Values.hook }}")],
    "templates/NOTES.txt": NOTES_TEMPLATE,
}
VALUES = {"tag": "v1", "hook": "1", "db": {"password": ""}}


def try_helm(project, namespace, *arguments):
    command = ["helm", *map(str, arguments), "-n", namespace, "--kube-context=hub"]
    return subprocess.run(command, env=project.env, capture_output=True, text=True).returncode == 0


def test_a_release_moves_in_and_out_and_keeps_its_objects_and_passwords(project, hub, ns, name):
    chart = write_chart(
        project.directory / "chart", FILES | {"crds/a.yaml": [build_crd(name)]}, values=VALUES
    )
    helm_options = ("-n", ns, "--kube-context=hub")
    assert try_helm(
        project, ns, "install", "a.b", chart, "--set=db.password=planted-value", "--server-side=false"
    )
    failing_options = ("--reuse-values", "--set=hook=broken", "--timeout=1s")
    assert not try_helm(project, ns, "upgrade", "a.b", chart, *failing_options)
    hub("-n", ns, "delete", "job", "migrate")
    secret_data, uid = hub.get("secret", "web", ns)["data"], hub.get_uid("deployment", "web", ns)

    project.configure_stack()
    report = run_tenantry(project, "import", "helm", "--context=hub", "-n", ns, "--output=imported.yaml")
    assert "revision 2 is failed" in report
    assert not [file for file in project.directory.glob("*/**/*.yaml") if "planted" in file.read_text()]
    project.up(TENANTRY_PLAN_JSON=str(plan_file := project.directory / "plan.json"))
    changes = json.loads(plan_file.read_text())["changes"]
    assert {(item["action"], bool(item["fields"])) for item in changes} == {
        ("adopt", False),
        ("patch", False),
    }
    assert "CustomResourceDefinition" in {item["kind"] for item in changes}
    assert (hub.get("secret", "web", ns)["data"], hub.get("job", "migrate", ns)) == (secret_data, None)

    for arguments in (
        ["upgrade", "a.b", chart],
        ["upgrade", "-i", "a.b", chart],
        ["rollback", "a.b", 1],
        ["uninstall", "a.b"],
    ):
        assert not try_helm(project, ns, *arguments)
    project.assert_no_changes()

    include = project.directory / "imported.yaml"
    include.write_text(
        include.read_text()
        .replace("adopt: true", "substitute: false")
        .replace("path: imported/", "path: chart #")
    )
    write_chart(chart, FILES | {"crds/a.yaml": [build_crd(name, status=True)]}, values=VALUES | {"tag": "v2"})
    project.up()
    assert hub.get("job", "run-3", ns)
    assert hub.get("crd", f"widgets.{name}.example.com")["spec"]["versions"][0]["subresources"]
    assert "Revision 3 uses (secret).\n(a line with a generated value)" in run_tenantry(
        project, "notes", "a-b"
    )

    assert "is Helm revision 3" in run_tenantry(project, "export", "helm", "a-b")
    assert "remove it from the stack file" in run_tenantry(project, "export", "helm", "a-b")
    assert "the release belongs to Helm" in project.preview(fails=True)
    project.configure_stack()
    project.up()
    history = json.loads(run_helm(project.env, "history", "a.b", *helm_options, "-ojson"))
    assert [revision["status"] for revision in history] == ["superseded", "failed", "deployed"]
    assert json.loads(run_helm(project.env, "get", "values", "a.b", *helm_options, "-ojson")) == {
        "db": {"password": "planted-value"}
    }
    run_helm(project.env, "upgrade", "a.b", chart, *helm_options, "--reuse-values", "--set=tag=v3")
    assert (hub.get("configmap", "web", ns)["data"], hub.get_uid("deployment", "web", ns)) == (
        {"tag": "v3"},
        uid,
    )
    assert "tenantry" not in hub("-n", ns, "get", "deployment/web", "-oyaml", "--show-managed-fields")
    run_helm(project.env, "uninstall", "a.b", *helm_options)
    assert not hub.get("deployment", "web", ns)
    assert hub.get("crd", f"widgets.{name}.example.com")


def test_an_adoption_keeps_the_live_password_and_reports_leftovers_and_later_revisions(project, hub, ns):
    chart = write_chart(project.directory / "chart", FILES, values=VALUES)
    assert try_helm(project, ns, "install", "web", chart, "--set=exporter=true")
    failing_options = ("--reuse-values", "--set=tag=broken", "--wait", "--timeout=3s")
    assert not try_helm(project, ns, "upgrade", "web", chart, *failing_options)
    secret_data = hub.get("secret", "web", ns)["data"]
    app = {"chart": {"path": "chart"}, "targets": [{"clusters": {}, "release": "web", "namespace": ns}]}
    project.configure_stack(apps={"web": app | {"adopt": True}})

    output = project.up()
    assert f"ServiceAccount {ns}/exporter is in the Helm release" in output
    assert "! run pre-upgrade hook" in output
    assert (hub.get("secret", "web", ns)["data"], bool(hub.get("job", "run-3", ns))) == (secret_data, True)

    hub("-n", ns, "delete", "secret", "sh.helm.release.v1.web.v1")
    assert try_helm(project, ns, "install", "web", chart, "--take-ownership", "--force-conflicts")
    project.configure_stack(apps={"web": app})
    assert "Helm has revision 1" in project.up()
    assert not try_helm(project, ns, "uninstall", "web")
    assert not try_helm(project, ns, "upgrade", "-i", "web", chart)
    assert hub.get("secret", "web", ns)["data"] == secret_data
    project.destroy()
    wait_until(lambda: not hub.get("secret", "sh.helm.release.v1.web.v2", ns))


def test_after_a_failed_hook_an_adoption_can_be_abandoned_or_repeated_without_loss(project, hub, ns):
    files = FILES | {"templates/wipe.yaml": [build_hook("wipe", "pre-delete")]}
    assert try_helm(
        project, ns, "install", "web", write_chart(project.directory / "chart", files, values=VALUES)
    )
    secret_data = hub.get("secret", "web", ns)["data"]
    target = {"clusters": {}, "release": "web", "namespace": ns}
    app = {"chart": {"path": "chart"}, "targets": [target], "adopt": True}
    failing_app = app | {"timeout": 1, "answers": [{"values": {"hook": "broken", "tag": "v2"}}]}
    project.configure_stack(apps={"web": failing_app})
    project.up(fails=True)
    assert try_helm(project, ns, "status", "web")

    project.configure_stack()
    output = project.preview()
    assert ("retire Secret" in output, "wipe" in output, "Deployment" in output) == (True, False, False)
    project.configure_stack(apps={"web": app})
    project.up()
    assert hub.get("secret", "web", ns)["data"] == secret_data


def test_an_adoption_without_a_helm_record_keeps_the_password_and_runs_no_hook(project, hub, ns):
    chart = write_chart(project.directory / "chart", FILES, values=VALUES)
    manifest = run_helm(project.env, "template", "web", chart, "--no-hooks")
    hub("-n", ns, "apply", "--field-manager=argocd-controller", "-f", "-", stdin=manifest)
    password = b64decode(hub.get("secret", "web", ns)["data"]["generated"])
    target = {"clusters": {}, "release": "web", "namespace": ns}
    project.configure_stack(apps={"web": {"chart": {"path": "chart"}, "targets": [target], "adopt": True}})
    assert "hook" not in project.up().replace(str(project.directory), "")
    assert b64decode(hub.get("secret", "web", ns)["data"]["generated"]) == password


def test_what_flux_has_deployed_is_imported_and_adopted_unchanged(project, hub, ns):
    """Helm and kubectl leave the objects as Flux does, with the release's record in another namespace."""
    chart = write_chart(project.directory / "chart", FILES, values=VALUES)
    assert try_helm(project, ns, "install", "web", chart, "--set=db.password=planted-value")
    record = hub.get("secret", "sh.helm.release.v1.web.v1", ns)
    hub("-n", ns, "delete", "secret", record["metadata"]["name"])
    metadata = {key: record["metadata"][key] for key in ("name", "labels")} | {"namespace": f"{ns}-flux"}
    hub.create(build_namespace(f"{ns}-flux"), record | {"metadata": metadata})
    plain = build_config_map("plain", ns, {"labels": {"kustomize.toolkit.fluxcd.io/name": "base"}}, tag="v2")
    hub("apply", "--server-side", "--field-manager=kustomize-controller", "-f", "-", stdin=json.dumps(plain))
    release = build_flux_release(
        "web",
        chart={"spec": {"chart": "./chart", "sourceRef": {"kind": "GitRepository", "name": "flux-system"}}},
        releaseName="web",
        targetNamespace=ns,
        values={"db": {"password": "${PASSWORD}"}},
    )
    post_build = {"substitute": {"TAG": "v2", "PASSWORD": "planted-value"}}
    files = {
        "flux.yaml": [build_flux_kustomization("base", "./base", postBuild=post_build)],
        "base/all.yaml": [build_config_map("plain", ns, tag="${TAG}"), release],
    }
    write_files(project.directory, files)
    project.configure_stack()

    run_tenantry(project, "import", "flux", "flux.yaml", "--context=hub", "--output=imported.yaml")
    output = project.up()
    assert f"> adopt ConfigMap {ns}/plain (from Flux)" in output
    assert "=>" not in output
    assert "hook Job" not in output
    assert hub.get("secret", metadata["name"], f"{ns}-flux")["metadata"]["labels"]["owner"] == "tenantry"
    project.assert_no_changes()


def test_retain_orphans_a_removed_unit_and_protect_rejects_its_removal(project, hub, ns):
    write_chart(project.directory / "chart", {"templates/secret.yaml": SECRET_TEMPLATE}, values=VALUES)
    targets = [{"clusters": {}, "release": "web", "namespace": name} for name in (ns, f"{ns}-2")]

    def configure_units(app=None, **settings_by_set):
        sets = {
            key: {"clusters": {}, "objects": [build_config_map(key, ns)], **settings}
            for key, settings in settings_by_set.items()
        }
        project.configure_stack(
            manifests=sets, apps={"web": {"chart": {"path": "chart"}, **app}} if app else {}
        )

    configure_units({"targets": targets, "protect": True}, kept={}, plain={}, last={"protect": True})
    project.up()
    secret_data = hub.get("secret", "web", f"{ns}-2")["data"]
    configure_units({"targets": targets, "protect": True})
    assert "manifests.last is protected" in project.preview(fails=True)
    configure_units({"targets": targets[:1]}, last={"protect": True})
    assert "apps.web is protected" in project.preview(fails=True)
    project.destroy(fails=True)

    suspended = {"retain": True, "suspend": True}
    configure_units({"targets": targets, **suspended}, kept=suspended, plain={}, last={"retain": True})
    project.up()
    configure_units({"targets": targets[:1]}, last={"retain": True})
    project.up()
    assert [bool(hub.get("configmap", key, ns)) for key in ("kept", "plain")] == [True, False]
    project.assert_no_changes()
    configure_units({"targets": targets, "retain": True}, last={"retain": True})
    project.up()
    project.destroy()
    assert hub.get("secret", "web", f"{ns}-2")["data"] == secret_data
    assert "tenantry/owner" not in hub.get("configmap", "last", ns)["metadata"].get("labels", {})


def test_an_interrupted_import_leaves_an_invalid_stack_and_can_be_repeated(project, hub, ns):
    chart = write_chart(
        project.directory / "chart", {"templates/secret.yaml": SECRET_TEMPLATE}, values=VALUES
    )
    assert try_helm(project, ns, "install", "web", chart, "--set=db.password=planted-value")
    project.configure_stack()
    arguments = ("import", "helm", "--context=hub", "-n", ns, "--output=imported.yaml")
    (wrapper := project.directory / "bin/pulumi").parent.mkdir()
    real_pulumi = shutil.which("pulumi", path=project.env["PATH"])
    wrapper.write_text(f'#!/bin/sh\n{real_pulumi} "$@" && [ "$3" != set ]\n')
    wrapper.chmod(0o700)
    project.env["PATH"] = f"{wrapper.parent}:{project.env['PATH']}"

    assert "the stack file cannot be written" in run_tenantry(project, *arguments)
    wrapper.unlink()
    assert "imported.yaml cannot be read" in project.preview(fails=True)
    run_tenantry(project, *arguments)
    assert f"> adopt Secret {ns}/web (from Helm)\n" in project.preview()
    assert "declared twice" in run_tenantry(project, *arguments[:-1], "--output=again.yaml")
