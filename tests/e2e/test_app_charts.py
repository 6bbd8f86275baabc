"""Chart rendering, hooks and chart downloads, compared with the real Helm binary."""

import json
import shutil
import threading
from base64 import b64decode, b64encode
from functools import partial
from hashlib import sha256
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest

from tenantry.state.encoding import decode_value
from tests.support.charts import build_hook, build_web_chart, run_helm, run_tenantry, write_chart
from tests.support.objects import (
    build_claim,
    build_config_map,
    build_crd,
    build_namespace,
    build_object,
    build_widget,
)

RESOURCE_TYPES = (
    "deployments,services,serviceaccounts,configmaps,secrets,jobs,ingresses,horizontalpodautoscalers"
)
GENERATED_SECRETS_TEMPLATE = """
{{- $live := lookup "v1" "Secret" .Release.Namespace "kept" }}
{{- $ca := genCA "ca" 30 }}
apiVersion: v1
kind: Secret
metadata: {name: kept}
data:
  password: {{ dig "data" "password" (randAlphaNum 20 | b64enc) $live | quote }}
---
apiVersion: v1
kind: Secret
metadata: {name: fresh}
stringData:
  ca.crt: {{ $ca.Cert | quote }}
  ca.key: {{ $ca.Key | quote }}
"""
CHECKSUM_DEPLOYMENT_TEMPLATE = """
apiVersion: apps/v1
kind: Deployment
metadata: {name: web}
spec:
  selector: {matchLabels: {app: web}}
  template:
    metadata:
      labels: {app: web}
      annotations:
        checksum: {{ include (print $.Template.BasePath "/secrets.yaml") . | sha256sum | quote }}
        at: {{ now | unixEpoch | quote }}
    spec:
      containers: [{name: main, image: "web:{{ .Values.tag }}"}]
"""
CAPABILITIES_TEMPLATE = """
apiVersion: v1
kind: ConfigMap
metadata: {name: facts}
data:
  version: {{ .Capabilities.KubeVersion.Version }}
  removed: {{ .Capabilities.APIVersions.Has "policy/v1beta1" | quote }}
  widgets: {{ .Capabilities.APIVersions.Has "GROUP.example.com/v1/Widget" | quote }}
  found: {{ dig "data" "key" "none" (lookup "v1" "ConfigMap" "default" "GROUP") | quote }}
  values: {{ toJson .Values | quote }}
  printed: "{{ .Values.big }} {{ .Values.fromFile }}"
"""


def configure_app(project, name, chart=None, **overrides):
    app = {"chart": chart or {"path": "chart"}, "targets": ["hub:a"], "timeout": 30, **overrides}
    project.configure_stack(apps={name: app})


def read_normalized_objects(kubectl, namespace, resource_types=RESOURCE_TYPES):
    """Return the objects in `namespace` as JSON, without ownership metadata and server-assigned fields."""
    json_by_key = {}
    for live in json.loads(kubectl("-n", namespace, "get", resource_types, "-ojson"))["items"]:
        metadata = live.pop("metadata")
        if live.get("type") in ("helm.sh/release.v1", "tenantry/record") or metadata.get("ownerReferences"):
            continue
        ownership_prefixes = ("tenantry/", "mcapp", "meta.helm.sh/", "app.kubernetes.io/managed-by")
        for metadata_field in ("labels", "annotations"):
            live[metadata_field] = {
                k: v
                for k, v in metadata.get(metadata_field, {}).items()
                if not k.startswith(ownership_prefixes)
            }
        live.pop("status", None)
        for assigned_field in ("clusterIP", "clusterIPs"):
            live.get("spec", {}).pop(assigned_field, None)
        json_by_key[live["kind"], metadata["name"]] = json.dumps(live, sort_keys=True).replace(
            metadata["uid"], "uid"
        )
    return json_by_key


def install_with_helm(project, release, *arguments):
    install_flags = ("--kube-context=hub", "-n", release, "--create-namespace", "--wait")
    run_helm(project.env, "install", release, project.directory / "chart", *install_flags, *arguments)


def test_the_helm_create_chart_produces_the_same_objects_as_helm_install(project, proxy, hub, name):
    run_helm(project.env, "create", project.directory / "chart")
    values = {"replicaCount": "2", "ingress.enabled": "true", "podAnnotations.a\\.b/c": "x"}
    configure_app(project, name, answers=[{"values": values}])
    assert f"+ create Deployment {name}-a/{name}-a-chart" in project.preview()
    assert not proxy.list_writes()
    project.up()
    tenantry_objects = read_normalized_objects(hub, f"{name}-a")
    assert hub.get("deployment", f"{name}-a-chart", f"{name}-a")["metadata"]["labels"]["mcapp"] == name
    assert not hub.get("pod", f"{name}-a-chart-test-connection", f"{name}-a")
    proxy.requests.clear()
    project.assert_no_changes()
    project.run_pulumi("refresh", "--yes", "--expect-no-changes")
    assert not proxy.list_writes(dry_runs=True)

    hub("-n", f"{name}-a", "scale", f"deployment/{name}-a-chart", "--replicas=5")
    assert "spec.replicas: 5 => 2" in project.up()
    project.destroy()
    assert not hub.get("namespace", f"{name}-a")
    install_with_helm(project, f"{name}-a", *(f"--set={key}={value}" for key, value in values.items()))
    assert tenantry_objects == read_normalized_objects(hub, f"{name}-a")


def test_a_chart_with_every_feature_produces_the_same_objects_as_helm_install(project, hub, name):
    keep_metadata = {"annotations": {"helm.sh/resource-policy": "keep"}}
    schema = {"type": "object", "properties": {"big": {"type": "integer"}}}
    files = {
        "templates/facts.yaml": CAPABILITIES_TEMPLATE.replace("GROUP", name),
        "templates/all.yaml": [
            *build_web_chart(),
            build_widget(name, "one", None, size=1),
            build_config_map("kept", None, keep_metadata),
        ],
        "templates/hooks.yaml": [
            build_hook("stays", "post-install"),
            build_hook("goes", "pre-install", 0, "hook-succeeded"),
        ],
        "crds/widgets.yaml": [build_crd(name)],
        "values.schema.json": json.dumps(schema),
    }
    dependencies = [
        {"name": subchart, "version": "0.1.0", "condition": f"{subchart}.enabled"}
        for subchart in ("db", "cache")
    ]
    values = {"tag": "v1", "gone": 1, "db": {"enabled": True}, "cache": {"enabled": False}}
    chart = write_chart(project.directory / "chart", files, values=values, dependencies=dependencies)
    write_chart(chart / "charts/cache", {"crds/off.yaml": [build_crd(f"off{name}")]})
    db_chart = write_chart(
        project.directory / "db",
        {"templates/db.yaml": [build_config_map("db", None, tag="{{ .Values.tag }}")]},
    )
    run_helm(project.env, "package", db_chart, "-d", chart / "charts")
    hub.create(build_config_map(name, "default"))
    (project.directory / "more.yaml").write_bytes(
        "\ufefffromFile: 2000000\r\nlist: [{a: 1}, é😀]\r\n".encode()
    )
    flat_values = {
        "big": "3000000",
        "gone": "null",
        "on": "TRUE",
        "zip": "007",
        "list[0].b": "5",
        "l": "{a,1}",
        "db.tag": "v9",
    }
    answer = {
        "values": flat_values | {"text": "a,b\\c=d"},
        "stringValues": {"s": "1"},
        "valuesFiles": ["more.yaml"],
    }

    configure_app(project, name, answers=[answer | {"values": {"big": "many"}}])
    assert "/big" in project.preview(fails=True)
    configure_app(project, name, answers=[answer])
    project.up()
    tenantry_objects = read_normalized_objects(
        hub, f"{name}-a", f"{RESOURCE_TYPES},widgets.{name}.example.com"
    )
    assert hub.get("configmap", "facts", f"{name}-a")["data"]["printed"] == "3000000 2e+06"
    assert not hub.get("crd", f"widgets.off{name}.example.com")
    project.assert_no_changes()
    assert f"< orphan ConfigMap {name}-a/kept (it has helm.sh/resource-policy: keep)" in project.destroy()

    hub("delete", "namespace", f"{name}-a")
    set_flags = [f"--set={key}={value}" for key, value in flat_values.items()]
    other_flags = ("--set-literal=text=a,b\\c=d", "--set-string=s=1", "-f", project.directory / "more.yaml")
    install_with_helm(project, f"{name}-a", *set_flags, *other_flags)
    assert tenantry_objects == read_normalized_objects(
        hub, f"{name}-a", f"{RESOURCE_TYPES},widgets.{name}.example.com"
    )


def test_generated_values_persist_when_lookups_and_capabilities_change(project, hub, name):
    templates = {
        "secrets": GENERATED_SECRETS_TEMPLATE,
        "web": CHECKSUM_DEPLOYMENT_TEMPLATE,
        "facts": CAPABILITIES_TEMPLATE.replace("GROUP", name),
    }
    write_chart(
        project.directory / "chart",
        {f"templates/{stem}.yaml": template for stem, template in templates.items()},
    )
    configure_app(project, name)
    project.up()
    project.assert_no_changes()

    def read_secret_data():
        return [hub.get("secret", secret, f"{name}-a")["data"] for secret in ("kept", "fresh")]

    initial_data = read_secret_data()
    hub.create(build_crd(name), build_config_map(name, "default"))
    hub("-n", f"{name}-a", "delete", "secret/fresh")
    output = project.up()
    assert 'data.found: "none" => "value"' in output
    assert 'data.widgets: "false" => "true"' in output
    assert "Deployment" not in output
    assert read_secret_data() == initial_data
    project.assert_no_changes()

    configure_app(project, name, answers=[{"values": {"tag": "v2"}}])
    project.up()
    assert read_secret_data()[0] == initial_data[0]
    assert read_secret_data()[1] != initial_data[1]
    assert b64decode(initial_data[0]["password"]).decode() not in project.read_state_files()

    hub.patch_object("secret", "kept", {"stringData": {"password": "rotated"}}, f"{name}-a")
    for answers in ([{"values": {"tag": "v2"}}], []):
        configure_app(project, name, answers=answers)
        project.up()
        assert b64decode(read_secret_data()[0]["password"]) == b"rotated"
    project.assert_no_changes()


def test_a_reinstall_adopts_the_orphaned_claim_and_keeps_the_password(project, hub, name):
    hook_metadata = {"annotations": {"helm.sh/hook": "pre-install,pre-delete"}}
    secret_template = GENERATED_SECRETS_TEMPLATE.split("---")[0].replace(
        "{name: kept}", json.dumps({"name": "kept"} | hook_metadata)
    )
    service_account = build_object("v1", "ServiceAccount", "both")
    same_name_hook = build_object(
        "v1",
        "ServiceAccount",
        "both",
        metadata=build_hook("both", "pre-upgrade", 0, "hook-succeeded")["metadata"],
    )
    files = {
        "templates/key.yaml": secret_template,
        "templates/all.yaml": [
            *build_web_chart(),
            build_claim("data", None),
            service_account,
            service_account,
            same_name_hook,
        ],
    }
    write_chart(project.directory / "chart", files)
    configure_app(project, name, answers=[{"values": {"tag": "broken"}}], timeout=4, onFailure="rollback")
    assert f"< orphan PersistentVolumeClaim {name}-a/data" in project.up(fails=True)
    secret_data, claim_uid = (
        hub.get("secret", "kept", f"{name}-a")["data"],
        hub.get_uid("pvc", "data", f"{name}-a"),
    )

    configure_app(project, name)
    assert f"> adopt PersistentVolumeClaim {name}-a/data" in project.up()
    assert (hub.get("secret", "kept", f"{name}-a")["data"], hub.get_uid("pvc", "data", f"{name}-a")) == (
        secret_data,
        claim_uid,
    )
    configure_app(project, name, answers=[{"values": {"tag": "v2"}}])
    project.up()
    assert hub.get("serviceaccount", "both", f"{name}-a")
    project.assert_no_changes()
    project.destroy()
    assert hub.get("secret", "kept", f"{name}-a")["data"] == secret_data


def test_hooks_run_by_event_and_weight_and_follow_their_delete_policies(project, proxy, hub, name):
    pod = build_object("v1", "Pod", "pod", metadata={"annotations": {"helm.sh/hook": "post-install"}})
    pod["spec"] = build_hook("", "")["spec"]["template"]["spec"]
    hooks = [
        build_hook("a-late", "pre-install, pre-upgrade", 10),
        build_hook("z-early", "pre-install", -1, "hook-succeeded"),
        build_hook("check", "post-upgrade", 0, "hook-failed", "task:{{ .Values.check }}"),
        *(build_hook(event, event) for event in ("pre-rollback", "post-rollback", "post-delete", "test")),
        build_hook("pre-delete", "pre-delete"),
        pod,
    ]
    files = {"templates/hooks.yaml": hooks, "templates/web.yaml": build_web_chart()[1:]}
    write_chart(project.directory / "chart", files, values={"tag": "v1", "check": "v1"})

    def record_writes(command, **options):
        proxy.requests.clear()
        output = command(**options)
        writes = ((method, url.split("?")[0].split("/")[-1]) for method, url in proxy.list_writes())
        return [
            ("-" if method == "DELETE" else "") + object_name
            for method, object_name in writes
            if name not in object_name
        ], output

    configure_app(project, name)
    assert "! run pre-install hook Job z-early" in project.preview()
    assert record_writes(project.up)[0] == ["z-early", "a-late", "-z-early", "web", "pod"]
    hub("-n", f"{name}-a", "delete", "configmap/web")
    assert record_writes(project.up)[0] == ["web"]

    configure_app(
        project, name, answers=[{"values": {"tag": "v2", "check": "broken"}}], timeout=3, onFailure="rollback"
    )
    write_sequence, output = record_writes(project.up, fails=True)
    assert write_sequence == [
        "-a-late",
        "a-late",
        "web",
        "check",
        "-check",
        "pre-rollback",
        "web",
        "post-rollback",
    ]
    assert f"its post-upgrade hook failed: Job {name}-a/check is not ready after 3 s" in output

    project.configure_stack()
    assert "! run pre-delete hook Job pre-delete" in project.preview()
    assert record_writes(project.up)[0][:3] == ["pre-delete", "-web", "post-delete"]
    assert not hub.get("namespace", f"{name}-a")


@pytest.mark.slow
def test_a_failing_delete_hook_blocks_the_uninstall_until_it_is_skipped(project, hub, name):
    files = {
        "templates/a.yaml": [build_web_chart()[1], build_hook("backup", "pre-delete", image="task:broken")]
    }
    write_chart(project.directory / "chart", files)
    configure_app(project, name, retireTimeout=10)
    project.up()
    assert f"run with TENANTRY_SKIP_DELETE_HOOKS={name}" in project.destroy(fails=True)
    assert hub.get("configmap", "web", f"{name}-a")
    project.destroy(TENANTRY_SKIP_DELETE_HOOKS=name)
    assert not hub.get("namespace", f"{name}-a")


def test_a_helm_release_is_adopted_on_request_with_no_pod_restarted(project, hub, name):
    hooks = [build_hook("migrate", "post-install,pre-upgrade"), build_hook("wipe", "pre-delete")]
    files = {
        "templates/secrets.yaml": GENERATED_SECRETS_TEMPLATE,
        "templates/web.yaml": CHECKSUM_DEPLOYMENT_TEMPLATE,
        "templates/hooks.yaml": hooks,
    }
    write_chart(project.directory / "chart", files)
    install_with_helm(project, namespace := f"{name}-a")
    objects_before, pods_before = (
        read_normalized_objects(hub, namespace),
        hub("-n", namespace, "get", "pods", "-oname"),
    )

    configure_app(project, name)
    assert f"to apps.{name}.adopt" in project.preview(fails=True)
    configure_app(project, name, adopt=True)
    assert f"> adopt Deployment {namespace}/web" in project.up()
    configure_app(project, name)
    project.assert_no_changes()
    run_helm(project.env, "uninstall", namespace, "-n", namespace, "--kube-context=hub", "--ignore-not-found")
    assert (read_normalized_objects(hub, namespace), hub("-n", namespace, "get", "pods", "-oname")) == (
        objects_before,
        pods_before,
    )

    configure_app(project, name, answers=[{"values": {"tag": "v2"}}])
    assert "! run pre-upgrade hook Job migrate" in project.up()


@pytest.mark.slow
def test_apps_share_namespaces_and_crds_with_each_other_and_with_manifests(project, hub, name):
    def create_app(chart_path, *project_names):
        files = {
            "templates/a.yaml": [
                build_widget(name, "{{ .Release.Name }}", None),
                build_widget(f"m{name}", "{{ .Release.Name }}", None),
            ]
        }
        write_chart(project.directory / chart_path, files | {"crds/w.yaml": [build_crd(name)]})
        return {
            "chart": {"path": chart_path},
            "targets": [
                {"project": f"hub:{project_name}", "namespace": f"{name}-{project_name}"}
                for project_name in project_names
            ],
        }

    manifests = {
        "m": {
            "clusters": ["hub"],
            "files": [project.write_manifest("m.yaml", build_namespace(f"{name}-x"), build_crd(f"m{name}"))],
        }
    }
    project.configure_stack(
        manifests=manifests, apps={"one": create_app("one", "x", "y"), "two": create_app("two", "x", "y")}
    )
    project.up()
    project.assert_no_changes()
    project.configure_stack(
        manifests=manifests, apps={"renamed": create_app("two", "x", "y") | {"name": "two"}}
    )
    assert "< orphan" not in project.up()
    assert hub(f"-n={name}-y", "get", f"widgets.{name}.example.com", "-oname").split("/")[1:] == ["two-y\n"]
    project.assert_no_changes()
    assert "orphaned" not in project.destroy()
    assert not hub.get("crd", f"widgets.{name}.example.com")


def test_a_secret_answer_appears_in_neither_output_nor_state(project, hub, name):
    template = build_config_map(
        "conf",
        None,
        plain="{{ .Values.db.password }}",
        url="{{ print `db://u:` .Values.db.password | b64enc }}",
    )
    chart = write_chart(project.directory / "chart", {"templates/a.yaml": [template]})
    configure_app(project, name, answers=[{"values": {"db.password": "none"}}])
    output, passwords = "", ["123456789012", "sec\\ret,and more"]
    for password in passwords:
        config_path = f'tenantry:apps.{name}.answers[0].values["db.password"]'
        project.run_pulumi("config", "set", "--secret", "--path", config_path, password)
        output += project.preview("--diff") + project.up()
        assert hub.get("configmap", "conf", f"{name}-a")["data"]["plain"] == password
    (chart / "templates/b.yaml").write_text("{{ fail (b64enc .Values.db.password) }}")
    output += project.preview(fails=True)
    (chart / "templates/b.yaml").unlink()
    configure_app(project, name, answers=[{"values": {"db.password": "none"}}])
    output += (
        project.preview()
        + run_tenantry(project, "history", name, "1", "2")
        + run_tenantry(project, "history", name, "1")
    )

    assert "data.url: (secret) => (secret)" in output
    assert "db.password: (secret) => (secret)" in output
    # The stack forgets a rotated secret in time, so each revision must record its own.
    resources = json.loads(project.run_pulumi("stack", "export", "--show-secrets"))["deployment"]["resources"]
    [scheduler] = [resource for resource in resources if resource["type"].endswith(":Scheduler")]
    results = decode_value(json.loads(scheduler["outputs"]["results"]["plaintext"]))
    history = decode_value(results["apps"][name]["history"])
    assert [revision["secrets"] for revision in history["revisions"]] == [[p] for p in passwords]
    for secret in (*passwords, "and more", *(f"db://u:{password}" for password in passwords)):
        for representation in (secret, b64encode(secret.encode()).decode()):
            assert representation not in output + project.read_state_files()


class FakeRegistryHandler(SimpleHTTPRequestHandler):
    """A static file server on loopback, which suffices as a chart repository and a read-only OCI registry."""

    def guess_type(self, path):
        return "application/vnd.oci.image.manifest.v1+json" if "/manifests/" in path else "application/gzip"

    def end_headers(self):
        if "/v2/" in self.path and (file := self.server.root_directory / self.path[1:]).is_file():
            self.send_header("Docker-Content-Digest", f"sha256:{sha256(file.read_bytes()).hexdigest()}")
        super().end_headers()


@pytest.fixture
def registry(tmp_path):
    (registry_directory := tmp_path / "served").mkdir()
    with ThreadingHTTPServer(
        ("127.0.0.1", 0), partial(FakeRegistryHandler, directory=registry_directory)
    ) as server:
        server.root_directory = registry_directory
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield registry_directory, f"127.0.0.1:{server.server_port}"
        server.shutdown()


def push_oci_chart(registry_directory, archive):
    def write_blob(content, media_type, subdirectory="blobs", *tags):
        digest = f"sha256:{sha256(content).hexdigest()}"
        (registry_directory / "v2/web" / subdirectory).mkdir(parents=True, exist_ok=True)
        for reference in (digest, *tags):
            (registry_directory / "v2/web" / subdirectory / reference).write_bytes(content)
        return {"mediaType": media_type, "digest": digest, "size": len(content)}

    config = write_blob(
        b'{"apiVersion": "v2", "name": "web", "version": "0.1.0"}', "application/vnd.cncf.helm.config.v1+json"
    )
    layer = write_blob(archive, "application/vnd.cncf.helm.chart.content.v1.tar+gzip")
    write_blob(
        json.dumps({"schemaVersion": 2, "config": config, "layers": [layer]}).encode(),
        "",
        "manifests",
        "0.1.0",
    )


def test_switching_the_source_of_a_chart_is_no_change_and_downloads_are_cached(project, hub, name, registry):
    registry_directory, host = registry
    run_helm(project.env, "package", write_chart(project.directory / "web"), "-d", registry_directory)
    run_helm(project.env, "repo", "index", registry_directory)
    push_oci_chart(registry_directory, archive := (registry_directory / "web-0.1.0.tgz").read_bytes())
    repo_source = {
        "repo": f"http://{host}",
        "name": "web",
        "version": "0.1.0",
        "sha256": sha256(archive).hexdigest(),
    }
    oci_source = {"oci": f"oci://{host}/web", "version": "0.1.0", "plainHttp": True}

    configure_app(project, name, repo_source | {"sha256": "0" * 64})
    assert f"has sha256 {repo_source['sha256']}, not the pinned" in project.preview(fails=True)
    configure_app(project, name, repo_source | {"version": "9.0.0"})
    assert f"apps.{name}.chart: web of http://{host} cannot be used" in project.preview(fails=True)
    configure_app(project, name, repo_source)
    project.up()
    assert hub.get("deployment", "web", f"{name}-a")
    for source in (oci_source, {"path": str(registry_directory / "web-0.1.0.tgz")}, {"path": "web"}):
        configure_app(project, name, source)
        project.assert_no_changes()
    cached_archives = list(project.directory.glob("cache/tenantry/charts/*.tgz"))
    assert len(cached_archives) == 2
    for cached_archive in cached_archives:
        cached_archive.write_bytes(archive[:100])
    for source in (repo_source, oci_source):
        configure_app(project, name, source)
        project.assert_no_changes()
    shutil.rmtree(registry_directory)
    for source in (repo_source, oci_source):
        configure_app(project, name, source)
        project.assert_no_changes()
