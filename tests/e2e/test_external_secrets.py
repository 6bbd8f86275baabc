"""The ESO migration on real API servers. No ESO process runs: a fake serves its webhook."""

import hashlib
import json
import re
import shlex
import ssl
import subprocess
import threading
from base64 import b64decode
from datetime import timedelta
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
import yaml

from tenantry import pki
from tenantry.state.encoding import decode_value, encode_value
from tests.support.charts import run_tenantry
from tests.support.drivers import ROOT, Kubectl
from tests.support.objects import build_object

DEV_BUNDLE = ROOT / "stacks/dev/external-secrets.yaml"
UPSTREAM_BUNDLE_DIRECTORY = ROOT.parent / "shared/data/eso"
WEBHOOK_CONFIGURATION_NAMES = ("secretstore-validate", "externalsecret-validate")
RETAINED_CLUSTER_ROLES = [
    f"external-secrets-{name}" for name in ("controller", "edit", "servicebindings", "view")
]
EXTERNAL_SECRET_CRD = "externalsecrets.external-secrets.io"


def require_upstream_bundle(version):
    bundle = UPSTREAM_BUNDLE_DIRECTORY / f"external-secrets-{version}.yaml"
    if not bundle.exists():
        pytest.skip(f"the upstream bundle {bundle.name} is not in {UPSTREAM_BUNDLE_DIRECTORY}")
    return bundle


def configure_external_secrets(project, cluster, bundle=DEV_BUNDLE, sections=None, **overrides):
    project.clusters = {"eu": {"context": cluster.context}}
    install_spec = {
        "bundle": {"path": str(bundle), "sha256": hashlib.sha256(bundle.read_bytes()).hexdigest()},
        "legacyNamespace": "external-secrets" if bundle == DEV_BUNDLE else "default",
        "webhookUrl": "https://localhost:9443",
    }
    project.configure_stack(externalSecrets={"eu": install_spec | overrides}, **(sections or {}))


def build_external_secret(version="v1", name="app"):
    spec = {"secretStoreRef": {"name": "vault"}, "data": [{"secretKey": "k", "remoteRef": {"key": "k"}}]}
    return build_object(f"external-secrets.io/{version}", "ExternalSecret", name, "default", spec=spec)


def create_user_data(cluster, version="v1"):
    """Create an ExternalSecret and the Secret that it owns, and return their UIDs and its secret key.

    No webhook server runs, so failurePolicy is Ignore while the ExternalSecret is created.
    """
    cluster("wait", "--for=condition=Established", f"crd/{EXTERNAL_SECRET_CRD}")

    def set_failure_policy(failure_policy):
        patch = [{"op": "add", "path": "/webhooks/0/failurePolicy", "value": failure_policy}]
        cluster.patch_object("validatingwebhookconfiguration", "externalsecret-validate", patch)

    set_failure_policy("Ignore")
    cluster.create(build_external_secret(version))
    set_failure_policy("Fail")
    owner_reference = {
        "apiVersion": f"external-secrets.io/{version}",
        "kind": "ExternalSecret",
        "name": "app",
    }
    owner_reference["uid"] = cluster.get_uid(EXTERNAL_SECRET_CRD, "app")
    cluster.create(
        build_object(
            "v1", "Secret", "app", "default", {"ownerReferences": [owner_reference]}, stringData={"k": "v"}
        )
    )
    return read_user_data(cluster)


def read_user_data(cluster):
    live = cluster.get(EXTERNAL_SECRET_CRD, "app")
    return (
        live["metadata"]["uid"],
        live["spec"]["data"][0]["secretKey"],
        cluster.get_uid("secret", "app"),
    )


def install_in_cluster(cluster, bundle=DEV_BUNDLE):
    cluster("create", "namespace", "external-secrets")
    cluster("apply", "--server-side", "-f", bundle)


def list_webhooks(cluster):
    configurations = json.loads(cluster("get", "validatingwebhookconfigurations", "-ojson"))["items"]
    return [webhook for configuration in configurations for webhook in configuration["webhooks"]]


def list_eso_object_names(cluster, resource_types):
    lines = cluster("get", resource_types, "--all-namespaces", "-oname").split()
    return sorted(line.partition("/")[2] for line in lines if "external-secrets" in line.partition("/")[2])


def list_resource_versions(cluster):
    resource_types = "crds,clusterroles,clusterrolebindings,validatingwebhookconfigurations,csr"
    return cluster("get", resource_types, "-ocustom-columns=N:.metadata.name,V:.metadata.resourceVersion")


def assert_migrated(cluster):
    assert (
        list_eso_object_names(cluster, "deployments,pods,services,secrets,serviceaccounts,roles,rolebindings")
        == []
    )
    assert list_eso_object_names(cluster, "clusterroles") == RETAINED_CLUSTER_ROLES
    assert list_eso_object_names(cluster, "clusterrolebindings") == ["socialweb-external-secrets"]
    for webhook in list_webhooks(cluster):
        assert webhook["failurePolicy"] == "Ignore"
        assert set(webhook["clientConfig"]) == {"url", "caBundle"}
        assert re.fullmatch(
            r"https://localhost:9443/validate-external-secrets-io-\S+", webhook["clientConfig"]["url"]
        )
    assert set(cluster("get", "crds", "-ojsonpath={.items[*].spec.conversion}").split()) == {
        '{"strategy":"None"}'
    }


@pytest.mark.parametrize(
    "version", ["dev", "v0.16.2", *(pytest.param(v, marks=pytest.mark.slow) for v in ("v0.15.1", "v2.9.0"))]
)
def test_migration_retires_the_in_cluster_install_and_preserves_user_data(project, new_cluster, version):
    bundle = DEV_BUNDLE if version == "dev" else require_upstream_bundle(version)
    if version == "v2.9.0":
        new_cluster.require_version(30, "selectableFields in CRDs")
    install_in_cluster(new_cluster, bundle)
    user_data = create_user_data(new_cluster, "v1beta1" if version == "v0.15.1" else "v1")
    configure_external_secrets(project, new_cluster, bundle)
    versions_before = list_resource_versions(new_cluster)

    preview = project.preview()

    assert list_resource_versions(new_cluster) == versions_before
    assert re.search(r"- retire Deployment \S+/external-secrets-webhook", preview)
    assert "+ create ClusterRoleBinding socialweb-external-secrets" in preview
    for document in filter(None, yaml.load_all(bundle.read_text(), yaml.CBaseLoader)):
        assert document["metadata"]["name"] in preview
    project.up()
    assert_migrated(new_cluster)
    assert len(list_webhooks(new_cluster)) == (2 if version == "dev" else 3)
    versions_after = list_resource_versions(new_cluster)
    project.assert_no_changes()
    assert list_resource_versions(new_cluster) == versions_after

    assert EXTERNAL_SECRET_CRD in project.destroy()

    assert list_webhooks(new_cluster) == []
    assert list_eso_object_names(new_cluster, "clusterroles,clusterrolebindings") == []
    assert read_user_data(new_cluster) == user_data


@pytest.mark.slow
def test_upgrade_from_v0_16_to_v2_9(project, new_cluster):
    new_cluster.require_version(30, "selectableFields in CRDs")
    old_bundle, new_bundle = require_upstream_bundle("v0.16.2"), require_upstream_bundle("v2.9.0")
    install_in_cluster(new_cluster, old_bundle)
    user_data = create_user_data(new_cluster)
    configure_external_secrets(project, new_cluster, old_bundle)
    project.up()
    files = project.read_outputs()["externalSecrets"]["eu"]["files"]
    configure_external_secrets(project, new_cluster, new_bundle)

    preview = project.preview()

    assert "+ create 5 CustomResourceDefinition objects" in preview
    assert "spec.versions[v1beta1].served: true => false" in preview
    assert len(preview.splitlines()) < 300
    project.up()
    project.assert_no_changes()
    assert_migrated(new_cluster)
    assert len(list_eso_object_names(new_cluster, "crds")) == 25
    outputs = project.read_outputs()["externalSecrets"]["eu"]
    assert outputs["files"] == files
    assert outputs["commands"]["controller"].endswith("--live-addr=0")
    project.destroy()
    assert read_user_data(new_cluster) == user_data


def test_a_retire_timeout_reports_every_object_and_leaves_no_failing_webhook(project, new_cluster):
    install_in_cluster(new_cluster)
    unowned_configuration = new_cluster.get(
        "validatingwebhookconfiguration", WEBHOOK_CONFIGURATION_NAMES[0]
    ) | {"metadata": {"name": "someone-elses"}}
    new_cluster.create(unowned_configuration)
    objects_with_finalizer = [("secret", "external-secrets-webhook"), ("serviceaccount", "external-secrets")]
    for kind, name in objects_with_finalizer:
        new_cluster.patch_object(
            kind, name, {"metadata": {"finalizers": ["example.com/hold"]}}, "external-secrets"
        )
    configure_external_secrets(project, new_cluster, retireTimeout=4)

    output = project.up(fails=True)

    assert "Secret external-secrets/external-secrets-webhook is not deleted after 4 s" in output
    assert "ServiceAccount external-secrets/external-secrets is not deleted after 4 s" in output
    assert not new_cluster.get("service", "external-secrets-webhook", "external-secrets")
    assert [webhook["failurePolicy"] for webhook in list_webhooks(new_cluster)] == ["Ignore"] * 3
    for kind, name in objects_with_finalizer:
        new_cluster.patch_object(kind, name, {"metadata": {"finalizers": None}}, "external-secrets")
    new_cluster("delete", "validatingwebhookconfiguration", "someone-elses")
    project.up()
    assert_migrated(new_cluster)

    recreated_service = next(
        document for document in yaml.safe_load_all(DEV_BUNDLE.read_text()) if document["kind"] == "Service"
    )
    new_cluster.create(recreated_service)
    assert "- retire Service external-secrets/external-secrets-webhook" in project.preview()
    project.up()
    assert_migrated(new_cluster)


def test_destroy_after_a_failed_migration_deletes_the_webhook_configurations(project, new_cluster):
    install_in_cluster(new_cluster)
    finalizer_patch = {"metadata": {"finalizers": ["example.com/hold"]}}
    new_cluster.patch_object("secret", "external-secrets-webhook", finalizer_patch, "external-secrets")
    configure_external_secrets(project, new_cluster, retireTimeout=1, failurePolicy="Fail")
    project.up(fails=True)
    assert ["url" in webhook["clientConfig"] for webhook in list_webhooks(new_cluster)] == [True, True]
    project.destroy()
    assert list_webhooks(new_cluster) == []
    assert new_cluster.get("crd", EXTERNAL_SECRET_CRD)


def store_expiring_certificates(project):
    state = json.loads(project.run_pulumi("stack", "export", "--show-secrets"))
    credential_outputs = next(
        resource for resource in state["deployment"]["resources"] if resource["type"].endswith(":Credentials")
    )["outputs"]
    serving = decode_value(json.loads(credential_outputs["serving"]["plaintext"]))
    ca = pki.KeyPair(serving["ca_cert"], serving["ca_key"])
    expiring_pair = pki.issue_certificate(
        ca, "localhost", timedelta(days=364), hosts=["localhost", "127.0.0.1"]
    )
    credential_outputs["serving"]["plaintext"] = json.dumps(
        encode_value(serving | {"cert": expiring_pair.cert, "key": expiring_pair.key})
    )
    credential_outputs["client"]["plaintext"] = json.dumps(
        encode_value(list(pki.issue_certificate(ca, "client", timedelta(minutes=5))))
    )
    (project.directory / "aged.json").write_text(json.dumps(state))
    project.run_pulumi("stack", "import", "--file", "aged.json")


def test_expiring_certificates_are_renewed(project, new_cluster):
    configure_external_secrets(project, new_cluster)
    project.up()
    files_before = project.read_outputs("--show-secrets")["externalSecrets"]["eu"]["files"]
    store_expiring_certificates(project)

    output = project.up()

    assert "+ issue the webhook's serving certificate" in output
    assert "+ issue a client certificate" in output
    files_after = project.read_outputs("--show-secrets")["externalSecrets"]["eu"]["files"]
    assert [name for name in sorted(files_after) if files_after[name] == files_before[name]] == ["ca.crt"]
    assert pki.get_remaining_lifetime(files_after["tls.crt"]) > timedelta(days=700)
    project.assert_no_changes()


def test_every_precondition_is_checked_before_the_first_delete(project, new_cluster):
    install_in_cluster(new_cluster)
    configure_external_secrets(project, new_cluster, legacyNamespace="default")
    assert "Set legacyNamespace to the namespace that ESO runs in" in project.up(fails=True)

    crd_version = new_cluster.get("crd", EXTERNAL_SECRET_CRD)["spec"]["versions"][0]
    add_version_patch = [
        {
            "op": "add",
            "path": "/spec/versions/-",
            "value": crd_version | {"name": "v1alpha1", "storage": False},
        }
    ]
    new_cluster.patch_object("crd", EXTERNAL_SECRET_CRD, add_version_patch)
    new_cluster.patch_object(
        "crd",
        EXTERNAL_SECRET_CRD,
        {"status": {"storedVersions": ["v1alpha1", "v1"]}},
        "default",
        "--subresource=status",
    )
    new_cluster("label", "clusterrole", "external-secrets-view", "app.kubernetes.io/name=mine", "--overwrite")
    new_cluster(
        "-n", "external-secrets", "label", "secret", "external-secrets-webhook", "app.kubernetes.io/name-"
    )
    configure_external_secrets(project, new_cluster)
    versions_before = list_resource_versions(new_cluster)

    output = project.up(fails=True)

    assert f"{EXTERNAL_SECRET_CRD} has v1alpha1 in status.storedVersions" in output
    assert (
        "ClusterRole external-secrets-view has the name of one of ESO's objects, but is not ESO's" in output
    )
    assert "Secret external-secrets/external-secrets-webhook has the name of one of ESO's" in output
    assert list_resource_versions(new_cluster) == versions_before
    assert len(list_eso_object_names(new_cluster, "deployments")) == 2


@pytest.mark.parametrize("release", ["external-secrets", "eso"])
@pytest.mark.slow
def test_a_later_helm_uninstall_preserves_the_migration_and_user_data(
    project, new_cluster, env, tmp_path, release
):
    def run_helm(*arguments):
        command = ["helm", "--kube-context", new_cluster.context, "-n", "external-secrets", *arguments]
        return subprocess.run(command, env=env, check=True, capture_output=True, text=True).stdout

    prefix = "" if release == "external-secrets" else f"{release}-"
    manifest = re.sub(
        r"(?<![/\w])(name|Name): external-secrets", rf"\1: {prefix}external-secrets", DEV_BUNDLE.read_text()
    )
    manifest = manifest.replace("labels: {app", f"labels: {{app.kubernetes.io/instance: {release}, app")
    (tmp_path / "chart/templates").mkdir(parents=True)
    (tmp_path / "chart/Chart.yaml").write_text("{apiVersion: v2, name: external-secrets, version: 1.0.0}")
    (tmp_path / "chart/templates/all.yaml").write_text(manifest)
    run_helm("install", release, tmp_path / "chart", "--create-namespace", "--set", "note=mine")
    user_data = create_user_data(new_cluster)
    configure_external_secrets(project, new_cluster)

    assert f"- retire Deployment external-secrets/{prefix}external-secrets-webhook" in project.up()

    assert "note: mine" in run_helm("get", "values", release)
    project.assert_no_changes()
    assert f"[CustomResourceDefinition] {EXTERNAL_SECRET_CRD}" in run_helm("uninstall", release)
    assert read_user_data(new_cluster) == user_data
    assert_migrated(new_cluster)
    project.assert_no_changes()


class RejectingWebhookHandler(BaseHTTPRequestHandler):
    def do_POST(self):
        review = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        response = {"uid": review.pop("request")["uid"], "allowed": False, "status": {"message": self.path}}
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps(review | {"response": response}).encode())

    def log_message(self, *_):
        pass


def test_the_written_files_suffice_for_the_controller_and_the_webhook(project, new_cluster, env):
    server = HTTPServer(("127.0.0.1", 0), RejectingWebhookHandler)
    output_directory = project.directory / "my files"
    overrides = {"writeFilesTo": "my files", "webhookUrl": f"https://127.0.0.1:{server.server_port}"}
    output_directory.mkdir()
    (output_directory / "tls.key").write_text("someone's own")
    configure_external_secrets(project, new_cluster, **overrides)
    assert "tls.key exists and is not owned by this stack" in project.preview(fails=True)
    (output_directory / "tls.key").rename(output_directory / "own.key")
    (output_directory / "own.key").chmod(0o600)
    configure_external_secrets(project, new_cluster, **overrides, failurePolicy="Fail")

    output = project.run_pulumi("up", "--yes", "--diff")

    outputs = project.read_outputs("--show-secrets")["externalSecrets"]["eu"]
    assert {name: (output_directory / name).read_text() for name in outputs["files"]} == outputs["files"]
    assert sorted(outputs["files"]) == ["ca.crt", "kubeconfig", "tls.crt", "tls.key"]
    assert {file.stat().st_mode & 0o777 for file in output_directory.iterdir()} == {0o600}
    client_key = yaml.safe_load(outputs["files"]["kubeconfig"])["users"][0]["user"]["client-key-data"]
    for content in (output, project.read_state_files(), json.dumps(project.read_outputs())):
        assert "PRIVATE KEY" not in content
        assert client_key[60:100] not in content
    assert {f"--cert-dir={output_directory}", "--lookahead-interval=720h"} < set(
        shlex.split(outputs["commands"]["webhook"])
    )

    controller = Kubectl("external-secrets", env | {"KUBECONFIG": str(output_directory / "kubeconfig")})
    assert controller("auth", "can-i", "create", "secrets").strip() == "yes"
    assert controller.run("auth", "can-i", "create", "deployments").stdout.strip() == "no"
    assert new_cluster("get", "csr", "-oname") == ""

    tls_context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    tls_context.load_cert_chain(output_directory / "tls.crt", output_directory / "tls.key")
    server.socket = tls_context.wrap_socket(server.socket, server_side=True)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    rejection = new_cluster.run("create", "-f", "-", stdin=json.dumps(build_external_secret())).stderr
    assert "the webhook responds" in run_tenantry(project, "status")
    server.shutdown()
    server.server_close()
    assert re.search(r"(?s)unhealthy.*the webhook does not respond", run_tenantry(project, "status"))
    assert "denied the request: /validate-external-secrets-io-v1-externalsecret" in rejection
    assert {webhook["failurePolicy"] for webhook in list_webhooks(new_cluster)} == {"Fail"}
    assert (
        b64decode(list_webhooks(new_cluster)[0]["clientConfig"]["caBundle"]).decode()
        == outputs["files"]["ca.crt"]
    )

    (output_directory / "tls.crt").unlink()
    project.up()
    assert (output_directory / "tls.crt").read_text() == outputs["files"]["tls.crt"]
    project.destroy()
    assert [file.name for file in output_directory.iterdir()] == ["own.key"]


def test_a_user_supplied_ca_signs_and_manifests_can_use_the_crds_in_the_same_run(project, new_cluster):
    authority = pki.create_authority("the user's", 3 * pki.YEAR)
    (project.directory / "ca.crt").write_text(authority.cert)
    manifest_set = {
        "clusters": ["eu"],
        "files": [project.write_manifest("app.yaml", build_external_secret())],
    }
    ca_spec = {"cert": "ca.crt", "key": authority.key}
    configure_external_secrets(
        project, new_cluster, sections={"manifests": {"app": manifest_set}}, ca=ca_spec, issueKubeconfig=False
    )

    project.run_pulumi("up", "--yes")

    files = project.read_outputs()["externalSecrets"]["eu"]["files"]
    assert sorted(files) == ["ca.crt", "tls.crt", "tls.key"]
    assert files["ca.crt"] == authority.cert
    assert pki.is_valid_for_hosts(files["tls.crt"], authority.cert, ["localhost"])
    assert new_cluster.get(EXTERNAL_SECRET_CRD, "app")
    project.assert_no_changes()
    project.destroy()
    assert not new_cluster.get(EXTERNAL_SECRET_CRD, "app")


def test_the_sandbox_starts_the_configured_binary_only_for_its_own_api_server(project, new_cluster):
    (binary := project.directory / "my eso").write_text('#!/bin/sh\necho "started with $1"\n')
    binary.chmod(0o700)

    def deploy_and_start(**overrides):
        configure_external_secrets(project, new_cluster, program=str(binary), **overrides)
        project.stack_file.write_text(
            project.stack_file.read_text().replace(" eu:", f" {new_cluster.context}:")
        )
        project.up()
        return run_tenantry(project, "sandbox", "external-secrets", new_cluster.context)

    assert "started with --" in deploy_and_start()
    assert "has no kubeconfig for the sandbox's" in deploy_and_start(apiServer="https://127.0.0.1:1")
