"""Runs the real External Secrets Operator (ESO) v0.16.2."""

import json
import os
import shlex
import socket
import ssl
import subprocess
from base64 import b64decode
from contextlib import contextmanager, suppress

import psutil
import pytest

from interop import programs
from tests.e2e.test_external_secrets import (
    build_external_secret,
    configure_external_secrets,
    install_in_cluster,
    list_webhooks,
    require_upstream_bundle,
    store_expiring_certificates,
)
from tests.support.charts import run_tenantry
from tests.support.objects import build_object, wait_until


@pytest.fixture(scope="module")
def eso_binary(install_or_skip):
    return install_or_skip(programs.build_go_program, "external-secrets")


@pytest.fixture
def port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


@contextmanager
def run_process(project, command):
    env = {"PATH": project.env["PATH"]}  # to find `tenantry` and `env`
    with (project.directory / "eso.log").open("a") as log:
        process = subprocess.Popen(shlex.split(command), env=env, stdout=log, stderr=log)
    try:
        yield process
        assert process.poll() is None, (project.directory / "eso.log").read_text()
    finally:
        process.terminate()
        process.wait(30)


def is_secret_synced(cluster, name):
    secret = cluster.get("secret", name)
    return secret and b64decode(secret["data"]["k"]) == b"value"


def build_secret_store():
    provider = {"fake": {"data": [{"key": "k", "value": "value"}]}}
    return build_object(
        "external-secrets.io/v1", "SecretStore", "vault", "default", spec={"provider": provider}
    )


def get_served_certificate(port):
    with suppress(OSError):
        return ssl.get_server_certificate(("127.0.0.1", port))


def test_eso_runs_with_only_the_exported_commands_and_files(project, new_cluster, eso_binary, port):
    bundle, output_directory = require_upstream_bundle("v0.16.2"), project.directory / "my files"
    install_in_cluster(new_cluster, bundle)
    new_cluster("wait", "--for=condition=Established", "crds", "--all")
    # The sandbox runs no containers, so the old controller is the same binary run locally, without a webhook.
    new_cluster("delete", "validatingwebhookconfigurations", "--all")
    admin_kubeconfig = project.directory / "admin.kubeconfig"
    admin_kubeconfig.write_text(new_cluster("config", "view", "--minify", "--raw"))
    with run_process(
        project, shlex.join(["env", f"KUBECONFIG={admin_kubeconfig}", str(eso_binary), "--metrics-addr=0"])
    ):
        new_cluster.create(build_secret_store(), build_external_secret(name="before"))
        wait_until(lambda: is_secret_synced(new_cluster, "before"))
    apply_result = new_cluster.run("apply", "--server-side", "-f", bundle)
    assert apply_result.returncode == 0, apply_result.stderr
    original_uid = new_cluster.get_uid("secret", "before")

    settings = {
        "writeFilesTo": "my files",
        "program": str(eso_binary),
        "webhookUrl": f"https://localhost:{port}",
    }
    configure_external_secrets(project, new_cluster, bundle, **settings)
    project.up()
    assert "unhealthy" in run_tenantry(project, "status")
    commands = project.read_outputs()["externalSecrets"]["eu"]["commands"]

    with (
        run_process(project, commands["controller"]) as controller,
        run_process(project, commands["webhook"]) as webhook,
    ):
        wait_until(lambda: "the webhook responds" in run_tenantry(project, "status"))
        assert "unhealthy" not in run_tenantry(project, "status")
        new_cluster.create(build_external_secret(name="after"))
        wait_until(lambda: is_secret_synced(new_cluster, "after"))
        assert new_cluster.get_uid("secret", "before") == original_uid and is_secret_synced(
            new_cluster, "before"
        )
        invalid_secret = build_external_secret(name="empty")
        del invalid_secret["spec"]["data"]
        assert (
            "either data or dataFrom"
            in new_cluster.run("create", "-f", "-", stdin=json.dumps(invalid_secret)).stderr
        )
        assert {hook["failurePolicy"] for hook in list_webhooks(new_cluster)} == {"Ignore"}

        pids = {controller.pid, webhook.pid, *(child.pid for child in psutil.Process(webhook.pid).children())}
        listeners = [
            tuple(connection.laddr)
            for connection in psutil.net_connections()
            if connection.pid in pids and connection.status == "LISTEN"
        ]
        assert listeners == [("127.0.0.1", port)]

        original_certificate = get_served_certificate(port)
        store_expiring_certificates(project)
        project.up()
        assert original_certificate != (output_directory / "tls.crt").read_text()
        wait_until(lambda: get_served_certificate(port) == (output_directory / "tls.crt").read_text())
        assert "the webhook responds" in run_tenantry(project, "status")


def test_the_sandbox_runs_the_controller_and_the_webhook(project, sandbox, new_cluster, eso_binary, port):
    configure_external_secrets(
        project, new_cluster, require_upstream_bundle("v0.16.2"), webhookUrl=f"https://localhost:{port}"
    )
    project.stack_file.write_text(project.stack_file.read_text().replace(" eu:", f" {new_cluster.context}:"))
    project.up()
    assert "is not on PATH" in run_tenantry(project, "sandbox", "external-secrets", new_cluster.context)
    project.env["PATH"] += os.pathsep + str(eso_binary.parent)

    assert "ESO runs for" in run_tenantry(project, "sandbox", "external-secrets", new_cluster.context)

    wait_until(lambda: "the webhook responds" in run_tenantry(project, "status"))
    new_cluster.create(build_secret_store(), build_external_secret())
    wait_until(lambda: is_secret_synced(new_cluster, "app"))
    assert all(
        daemon.find_process() for daemon in sandbox.get_cluster(new_cluster.context).external_secrets_daemons
    )
