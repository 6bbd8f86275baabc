"""Runs the real `sops`, with an age key."""

import os
import subprocess
from base64 import b64decode

import pytest

from interop import programs
from tests.e2e.test_secrets import assert_no_secrets
from tests.e2e.test_watch import run_watcher
from tests.support.charts import run_tenantry, write_chart
from tests.support.objects import build_config_map, build_object, wait_until

TEMPLATE = """
apiVersion: v1
kind: ConfigMap
metadata: {name: chart}
data:
  key: {{ upper .Values.password }}
  pin: {{ quote .Values.pin }}
"""


@pytest.fixture
def encrypt_file(project, install_or_skip):
    """A function that encrypts a file of `project` in place, with the given options of sops."""
    project.env["PATH"] += f"{os.pathsep}{install_or_skip(programs.install_sops)}"
    key_file = project.env["SOPS_AGE_KEY_FILE"] = str(project.directory / "age.key")
    subprocess.run(["age-keygen", "-o", key_file], env=project.env, check=True, capture_output=True)
    recipient = subprocess.check_output(["age-keygen", "-y", key_file], env=project.env, text=True).strip()

    def run_sops(name, *options):
        command = ["sops", "--encrypt", "--in-place", f"--age={recipient}", *options, name]
        subprocess.run(command, cwd=project.directory, env=project.env, check=True)

    return run_sops


def test_encrypted_files_are_applied_as_plaintext_and_never_shown(project, hub, ns, encrypt_file):
    def write_files(version):
        encrypt_file(
            project.write_manifest(
                "a.yaml", *(build_config_map(key, ns, key=f"planted-{key}-{version}") for key in "ab")
            )
        )
        encrypt_file(
            project.write_manifest(
                "values.yaml", {"password": f"planted-value-{version}", "pin": int(version, 36) * 9001}
            )
        )
        for name in ("base", "patch"):
            secret = build_object("v1", "Secret", "merged", stringData={name: f"planted-{name}-{version}"})
            encrypt_file(
                project.write_manifest(f"overlay/{name}.yaml", secret), "--encrypted-regex=^stringData$"
            )
        for name, content in (
            ("a.env", f"env=planted-env-{version}\n"),
            ("tls.key", f"planted-key-{version}\n"),
        ):
            (project.directory / "overlay" / name).write_text(content)
            encrypt_file(f"overlay/{name}")

    def read_secret(name):
        return {key: b64decode(value).decode() for key, value in hub.get("secret", name, ns)["data"].items()}

    generator = {
        "name": "generated",
        "envs": ["a.env"],
        "files": ["tls.key"],
        "options": {"disableNameSuffixHash": True},
    }
    kustomization = {
        "resources": ["base.yaml"],
        "patches": [{"path": "patch.yaml"}],
        "secretGenerator": [generator],
    }
    project.write_manifest("overlay/kustomization.yaml", kustomization)
    write_chart(project.directory / "chart", {"templates/a.yaml": TEMPLATE})
    targets = [{"clusters": {}, "release": "a", "namespace": ns}]
    project.configure_stack(
        manifests={"a": {"clusters": {}, "files": ["a.yaml"]}},
        kustomize={"a": {"clusters": {}, "path": "overlay", "namespace": ns}},
        apps={
            "a": {
                "chart": {"path": "chart"},
                "targets": targets,
                "answers": [{"valuesFiles": ["values.yaml"]}],
            }
        },
    )
    write_files("one")
    assert "a.yaml cannot be decrypted" in project.up(fails=True, SOPS_AGE_KEY_FILE=os.devnull)
    output = project.up()
    write_files("two")
    output += project.up(TENANTRY_PLAN_JSON="plan.json")
    project.assert_no_changes()

    assert hub.get("configmap", "b", ns)["data"] == {"key": "planted-b-two"}
    assert hub.get("configmap", "chart", ns)["data"]["key"] == "PLANTED-VALUE-TWO"
    assert "data.pin: (secret) => (secret)" in output
    assert read_secret("merged") == {"base": "planted-base-two", "patch": "planted-patch-two"}
    assert read_secret("generated") == {"env": "planted-env-two", "tls.key": "planted-key-two\n"}

    (project.directory / "age.key").unlink()
    hub.patch_object("configmap", "b", {"data": {"key": "edited"}}, ns)
    output += run_tenantry(project, "status") + run_tenantry(project, "history", "a", "1", "2")
    with run_watcher(project) as watcher:
        wait_until(lambda: hub.get("configmap", "b", ns)["data"] == {"key": "planted-b-two"})
    output += watcher.log_path.read_text() + (project.directory / "plan.json").read_text()
    assert_no_secrets(output + project.read_state_files(), "planted-", "PLANTED-")
