"""No secret is in plaintext in the state, the output, process arguments or temporary files (promise 8)."""

import json
import subprocess
import time
from base64 import b64encode
from contextlib import suppress
from pathlib import Path

import psutil
import yaml

from tests.support.objects import build_object

FIRST_SECRET = "planted-first-secret"
SECOND_SECRET = "planted-second-secret"
OUT_OF_BAND_SECRET = "planted-by-hand-secret"


def assert_no_secrets(content, *secrets):
    for secret in secrets:
        assert secret not in content
        assert b64encode(secret.encode()).decode()[:24] not in content


def test_no_secret_is_in_state_output_arguments_or_temporary_files(project, env, hub, ns, tmp_path):
    kubeconfig = Path(env["KUBECONFIG"]).read_text()
    client_key = next(user for user in yaml.safe_load(kubeconfig)["users"] if user["name"] == "hub")["user"][
        "client-key-data"
    ]
    (temp_directory := tmp_path / "tmp").mkdir()
    project.env |= {"TMPDIR": str(temp_directory), "KUBECONFIG": "/dev/null"}

    def declare_secret(password, **fields):
        project.write_manifest(
            "main.yaml", build_object("v1", "Secret", "s", ns, stringData={"password": password}, **fields)
        )

    project.declare_objects()
    set_config_command = ["pulumi", "config", "set", "--secret", "--path", "tenantry:clusters.hub.kubeconfig"]
    subprocess.run(
        set_config_command, input=kubeconfig, text=True, cwd=project.directory, env=project.env, check=True
    )
    declare_secret(FIRST_SECRET)
    process, command_lines = project.start("up", "--yes", "--diff", use_fork_server=False), set()
    while process.poll() is None:
        with suppress(psutil.Error):
            command_lines |= {
                " ".join(child.cmdline()) for child in psutil.Process(process.pid).children(recursive=True)
            }
        time.sleep(0.05)
    output = process.communicate()[0]
    assert process.returncode == 0, output
    assert any("pulumi.dynamic" in line for line in command_lines)

    hub(
        "apply",
        "-f",
        "-",
        stdin=json.dumps(build_object("v1", "Secret", "s", ns, stringData={"password": OUT_OF_BAND_SECRET})),
    )
    output += project.run_pulumi("refresh", "--yes", "--skip-preview", "--diff")
    declare_secret(SECOND_SECRET)
    output += project.preview("--json") + project.up("--diff")
    assert "data.password: (secret) => (secret)" in output
    project.write_manifest(
        "main.yaml", build_object("v1", "Secret", "bad", ns, data={"password": f"{SECOND_SECRET}!"})
    )
    output += project.preview(fails=True)
    (project.directory / "main.yaml").write_text(f"stringData:\n  password: {SECOND_SECRET}: x\n")
    output += project.preview(fails=True) + project.destroy("--diff")

    temp_file_contents = "".join(
        file.read_text(errors="ignore") for file in temp_directory.rglob("*") if file.is_file()
    )
    for content in (output, project.read_state_files(), "\n".join(command_lines), temp_file_contents):
        assert_no_secrets(
            content, FIRST_SECRET, SECOND_SECRET, OUT_OF_BAND_SECRET, client_key[60:100], "PRIVATE KEY"
        )
    plaintext_keys = {
        key
        for resource in iter_checkpoint_resources(project)
        if "tenantry" in resource["type"]
        for properties in (resource.get("inputs", {}), resource.get("outputs", {}))
        for key, value in properties.items()
        if isinstance(value, str) and value
    }
    assert plaintext_keys == {"__provider", "drift"}, (
        "a substring search misses compressed secrets, so all must be encrypted"
    )


def iter_checkpoint_resources(project):
    for file in project.state.rglob("*.checkpoint.json"):
        yield from json.loads(file.read_text())["checkpoint"]["latest"].get("resources", [])
