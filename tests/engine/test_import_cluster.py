"""Imports from a real API server. Flux's and Argo CD's objects have open CRDs, and no controller."""

import json
import shlex

from tenantry.helm.chart import Chart
from tenantry.migration.checkouts import Checkouts
from tests.support.charts import run_helm, write_chart
from tests.support.imports import (
    build_application,
    build_flux_kustomization,
    build_flux_object,
    build_flux_release,
    run_import,
    write_files,
)
from tests.support.objects import build_config_map, build_crd, build_object

TEMPLATE = """
apiVersion: v1
kind: Secret
metadata: {name: {{ .Release.Name }}}
stringData: {key: "{{ .Values.license }}"}
---
apiVersion: v1
kind: ConfigMap
metadata: {name: {{ .Release.Name }}}
data: {sizes: "{{ .Values.fromSet }} {{ .Values.fromFile }}"}
"""


def create_with_crds(kubectl, *objects):
    for api_version, kind in {
        (body["apiVersion"], body["kind"]) for body in objects if "/" in body["apiVersion"]
    }:
        (group, version), crd = api_version.split("/"), build_crd("")
        crd["metadata"]["name"] = f"{kind.lower()}s.{group}"
        crd["spec"] |= {"group": group, "names": {"kind": kind, "plural": f"{kind.lower()}s"}}
        crd["spec"]["versions"][0]["name"] = version
        kubectl.create(crd)
        kubectl("wait", "--for=condition=Established", "crd", crd["metadata"]["name"])
    kubectl.create(*objects)


def run_printed_commands(kubectl, report, verb):
    commands = [shlex.split(line)[2:] for line in report.splitlines() if line.lstrip().startswith("kubectl")]
    for command in commands:
        if command[1] == verb:
            kubectl(*command)


def test_a_chart_is_matched_or_rebuilt_or_named_and_the_import_only_reads(
    helm_env, hub_proxy, ns, tmp_path, file_server
):
    site, url = file_server
    files = {"templates/a.yaml": TEMPLATE}
    run_helm(helm_env, "package", write_chart(tmp_path / "public", files), "-d", site)
    run_helm(
        helm_env, "package", write_chart(tmp_path / "own", {"templates/other.yaml": "# other"}), "-d", site
    )
    run_helm(helm_env, "repo", "index", site)
    run_helm(helm_env, "repo", "add", "site", url)
    own = write_chart(tmp_path / "private/own", files, values={"license": "planted-default", "size": 1})
    umbrella = write_chart(tmp_path / "umbrella", {}, dependencies=[{"name": "sub", "version": "0.1.0"}])
    write_chart(umbrella / "charts/sub", files)
    (tmp_path / "values.yaml").write_text("fromFile: 3000000\nremoved: null")
    options = ("-n", ns, "--kube-context=hub")
    values = ("--set=fromSet=2000000,license=planted-value", "-f", tmp_path / "values.yaml")
    run_helm(helm_env, "install", "public", "site/public", *options, *values)
    run_helm(helm_env | {"HELM_DRIVER": "configmap"}, "install", "own", own, *options)
    run_helm(helm_env, "install", "umbrella", umbrella, *options)

    clusters = {"main": {"context": "proxied", "kubeconfig": hub_proxy.render_kubeconfig()}}
    output = run_import(tmp_path, lambda item: item.import_helm(["proxied"], (), [ns]), clusters=clusters)

    apps = output.sections["apps"]
    assert not hub_proxy.list_writes()
    assert apps["public"]["chart"] == {"repo": url, "name": "public", "version": "0.1.0"}
    assert apps["public"]["answers"][0]["values"] == {"fromSet": 2000000}
    assert output.read_values("public") == {"fromSet": 2000000, "fromFile": 3000000, "removed": None}
    rebuilt = Chart((tmp_path / apps["own"]["chart"]["path"]).read_bytes())
    assert (rebuilt.files["templates/a.yaml"].decode(), rebuilt.files["values.yaml"]) == (
        TEMPLATE,
        b"size: 1\n",
    )
    assert output.secrets == {
        "apps.own.answers.0.values.license": "planted-default",
        "apps.public.answers.0.values.license": "planted-value",
    }
    assert "planted" not in output.read_all_text()
    assert apps["umbrella"]["suspend"]
    assert "chart umbrella 0.1.0 is in none of your Helm repositories" in output.report


def test_flux_objects_are_read_from_the_cluster_and_the_printed_commands_run(helm_env, hub, ns, tmp_path):
    def move_object(body, **fields):
        return json.loads(json.dumps(body).replace('"flux-system"', f'"{ns}"')) | fields

    release = build_flux_release("web", version="1.x", valuesFrom=[{"kind": "Secret", "name": "values"}])
    create_with_crds(
        hub,
        build_object("v1", "Secret", "values", ns, stringData={"values.yaml": "a: planted-value"}),
        move_object(release, status={"history": [{"chartVersion": "1.4.0"}]}),
        move_object(build_flux_object("HelmRepository", "charts", url="oci://registry.example.com/charts")),
        move_object(build_flux_object("GitRepository", "flux-system", url="https://git.example.com/a")),
        move_object(build_flux_kustomization("base", "./base")),
    )
    write_files(tmp_path, {"git/base/a.yaml": [build_config_map("a", ns)]})
    checkouts = Checkouts.from_options([f"https://git.example.com/a={tmp_path}/git"], ())
    output = run_import(tmp_path, lambda item: item.import_flux(["hub"], (), checkouts))

    assert output.sections["apps"]["web"]["chart"] == {
        "oci": "oci://registry.example.com/charts/web",
        "version": "1.4.0",
    }
    assert output.sections["manifests"]["base"]["files"] == ["git/base"]
    assert output.secrets == {"apps.web.answers.0.values.a": "planted-value"}
    run_printed_commands(hub, output.report, "patch")
    assert hub.get("kustomization", "base", ns)["spec"].items() >= {"suspend": True, "prune": False}.items()
    assert hub.get("helmrelease", "web", ns)["spec"]["suspend"]
    run_printed_commands(hub, output.report, "delete")
    assert not hub.get("helmrelease", "web", ns)


def test_the_printed_commands_delete_an_application_without_its_finalizer(
    helm_env, hub, ns, tmp_path, file_server
):
    site, url = file_server
    run_helm(helm_env, "package", write_chart(tmp_path / "web", version="1.4.0"), "-d", site)
    run_helm(helm_env, "repo", "index", site)
    source = {"repoURL": url, "chart": "web", "targetRevision": "1.*"}
    metadata = {"namespace": ns, "finalizers": ["resources-finalizer.argocd.argoproj.io"]}
    application = build_application("web", source, metadata, syncPolicy={"automated": {"prune": True}})
    create_with_crds(hub, application | {"status": {"sync": {"revision": "1.4.0"}}})
    output = run_import(tmp_path, lambda item: item.import_argocd(["hub"], (), Checkouts(), ()))

    assert output.sections["apps"]["web"]["chart"]["version"] == "1.4.0"
    run_printed_commands(hub, output.report, "patch")
    assert hub.get("application", "web", ns)["spec"]["syncPolicy"] == {}
    run_printed_commands(hub, output.report, "delete")
    assert not hub.get("application", "web", ns)
