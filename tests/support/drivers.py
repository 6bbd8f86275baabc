"""Drives the real `pulumi` and `kubectl`, as a user would."""

import hashlib
import itertools
import json
import os
import re
import shutil
import subprocess
from contextlib import suppress
from pathlib import Path

import psutil
import pytest
import yaml

from tenantry.filesystem import get_cache_directory
from tenantry.sandbox.transit import SECRETS_PROVIDER
from tests.support.forking_virtualenv import SERVER_COUNT, SERVER_INDEX_VARIABLE, VIRTUALENV_VARIABLE
from tests.support.object_reader import ObjectReader

ROOT = Path(__file__).resolve().parents[2]
# Pulumi, kubectl and Helm exit within seconds, and would spend a third of that collecting garbage.
GO_ENVIRONMENT = {"GOGC": "off", "GOMEMLIMIT": "1GiB"}
# No test connects to a public server, and each load of the system's CA bundle takes tens of milliseconds.
NO_SYSTEM_CERTIFICATES = {"SSL_CERT_FILE": os.devnull}
# Pulumi prints one whenever a second passes without output, so their count depends on the machine's load.
PROGRESS_LINE_PATTERN = re.compile(r"(?m)^@ [\w ]+\.+\n")


def build_isolated_environment(sandbox, home):
    excluded_prefixes = (
        "PULUMI_",
        "KUBE",
        "HELM_",
        "TENANTRY_",
        "XDG_",
        "PYTHONDONTWRITEBYTECODE",
        "PYTHONUNBUFFERED",
    )
    env = {key: value for key, value in os.environ.items() if not key.startswith(excluded_prefixes)}
    return env | sandbox.get_environment() | GO_ENVIRONMENT | NO_SYSTEM_CERTIFICATES | {"HOME": str(home)}


class Kubectl:
    def __init__(self, context, env, control_plane=None):
        """With `control_plane`, `get` reads built-in kinds as its administrator, without a process."""
        self.context, self.env = context, env
        self.reader = control_plane and ObjectReader(control_plane)

    def run(self, *arguments, stdin=None):
        command = ["kubectl", "--context", self.context, *map(str, arguments)]
        return subprocess.run(command, env=self.env, input=stdin, capture_output=True, text=True, timeout=120)

    def __call__(self, *arguments, stdin=None):
        result = self.run(*arguments, stdin=stdin)
        assert result.returncode == 0, result.stderr
        return result.stdout

    def require_version(self, minor, feature):
        if int(json.loads(self("get", "--raw=/version"))["minor"]) < minor:
            pytest.skip(f"Kubernetes before 1.{minor} lacks {feature}")

    def create(self, *objects):
        # To validate, kubectl parses the group's OpenAPI document once for each object.
        self("create", "--validate=false", "-f", "-", stdin=yaml.safe_dump_all(objects))

    def get(self, kind, name, namespace="default"):
        if self.reader and self.reader.supports_kind(kind):
            return self.reader.get_object(kind, name, namespace)
        output = self(
            "get", kind, name, "-n", namespace, "--ignore-not-found", "--show-managed-fields", "-ojson"
        )
        return json.loads(output) if output else None

    def get_uid(self, kind, name, namespace="default"):
        return self.get(kind, name, namespace)["metadata"]["uid"]

    def patch_object(self, kind, name, patch, namespace="default", *options):
        patch_type = "json" if isinstance(patch, list) else "merge"
        self("patch", kind, name, "-n", namespace, "--type", patch_type, "-p", json.dumps(patch), *options)


class Project:
    """The Pulumi program with its own stack file, state backend and Pulumi home."""

    def __init__(self, directory, env, stack="test", checkout=ROOT, secrets_provider=SECRETS_PROVIDER):
        """`secrets_provider` defaults to the sandbox's key server: a passphrase slows commands by 10%."""
        self.directory, self.stack = directory, stack
        self.state = directory / "state"
        self.state.mkdir(parents=True)
        (directory / "stacks").mkdir()
        for name in ("Pulumi.yaml", "__main__.py", "components", "providers"):
            (directory / name).symlink_to(checkout / name)
        forking_virtualenv = env.get(VIRTUALENV_VARIABLE) if checkout == ROOT else None
        (directory / ".venv").symlink_to(forking_virtualenv or checkout / ".venv")
        self.server_indexes = itertools.cycle(range(SERVER_COUNT))
        (directory / "cache/tenantry").mkdir(parents=True)
        (directory / "cache/tenantry/toolchain").symlink_to(get_cache_directory() / "toolchain")
        self.env = env | {
            "PULUMI_BACKEND_URL": f"file://{self.state}",
            "PULUMI_HOME": str(directory / "pulumi-home"),
            "XDG_CACHE_HOME": str(directory / "cache"),
        }
        self.stack_file = directory / f"stacks/Pulumi.{stack}.yaml"
        # Pulumi runs `python -m pip list` to find plugins. There are none, and it takes a sixth of the time.
        (directory / "pip.py").write_text("print([])")
        if (checkout, secrets_provider) == (ROOT, SECRETS_PROVIDER):
            self.init_stack_from_template()
        else:
            self.run_pulumi("stack", "init", stack, "--secrets-provider", secrets_provider)
        self.key_settings = yaml.safe_load(self.stack_file.read_text())
        self.clusters = {"hub": {"context": "hub"}}

    def init_stack_from_template(self):
        """Run `pulumi stack init` once for each stack name and HOME, and copy its files from then on."""
        template = Path(self.env["HOME"], "stack-templates", self.stack)
        if template.exists():
            shutil.copytree(template, self.directory, dirs_exist_ok=True)
            # Pulumi keeps the selected stack in a file that is named after the project file's path.
            path_digest = hashlib.sha1(bytes(self.directory / "Pulumi.yaml")).hexdigest()
            (workspaces := self.directory / "pulumi-home/workspaces").mkdir(parents=True)
            (workspaces / f"tenantry-{path_digest}-workspace.json").write_text(
                json.dumps({"stack": self.stack})
            )
            return
        self.run_pulumi("stack", "init", self.stack, "--secrets-provider", SECRETS_PROVIDER)
        for name in ("state", "stacks"):
            shutil.copytree(self.directory / name, template / name)

    def configure_stack(self, **sections):
        config = {
            f"tenantry:{name}": value for name, value in {"clusters": self.clusters, **sections}.items()
        }
        self.stack_file.write_text(yaml.safe_dump(self.key_settings | {"config": config}))

    def enable_policies(self, config=None):
        """Return the Pulumi arguments that enable the policy pack with `config`."""
        if not (self.directory / "policies").exists():
            (self.directory / "policies").symlink_to(ROOT / "policies")
        (self.directory / "policies.json").write_text(json.dumps(config))
        return ["--policy-pack", "policies", *(["--policy-pack-config", "policies.json"] if config else [])]

    def write_program(self, source):
        (self.directory / "__main__.py").unlink()
        (self.directory / "__main__.py").write_text(source)

    def write_manifest(self, name, *objects):
        (self.directory / name).parent.mkdir(exist_ok=True)
        (self.directory / name).write_text(yaml.safe_dump_all(objects))
        return name

    def declare_objects(self, *objects, **settings):
        """Configure one manifest set with `objects` and the stack file keys `settings`, on every cluster."""
        files = [self.write_manifest("main.yaml", *objects)]
        self.configure_stack(
            manifests={"main": {"clusters": list(self.clusters), "files": files, **settings}}
        )

    def start(self, *arguments, output=subprocess.PIPE, use_fork_server=True, **env):
        """Without `use_fork_server`, Pulumi starts new interpreters, as it does for a user."""
        server_index = str(next(self.server_indexes)) if use_fork_server else ""
        return subprocess.Popen(
            ["pulumi", "--non-interactive", *arguments],
            cwd=self.directory,
            env=self.env | {SERVER_INDEX_VARIABLE: server_index} | env,
            stdout=output,
            stderr=subprocess.STDOUT,
            text=True,
            start_new_session=True,
        )

    def kill_process_tree(self, process):
        """Kill `process` and its descendants: the language host and program have separate process groups."""
        for member in [psutil.Process(process.pid), *psutil.Process(process.pid).children(recursive=True)]:
            with suppress(psutil.NoSuchProcess):
                member.kill()
        process.communicate()

    def run_pulumi(self, *arguments, fails=False, timeout=300, **env):
        process = self.start(*arguments, **env)
        output, _ = process.communicate(timeout=timeout)
        assert bool(process.returncode) == fails, output
        assert "Traceback" not in output and "RuntimeWarning" not in output, output
        return PROGRESS_LINE_PATTERN.sub("", output)

    def preview(self, *arguments, **options):
        return self.run_pulumi("preview", *arguments, **options)

    def up(self, *arguments, **options):
        return self.run_pulumi("up", "--yes", "--skip-preview", *arguments, **options)

    def destroy(self, *arguments, **options):
        return self.run_pulumi("destroy", "--yes", "--skip-preview", *arguments, **options)

    def assert_no_changes(self):
        self.up("--expect-no-changes")

    def read_outputs(self, *arguments):
        return json.loads(self.run_pulumi("stack", "output", "--json", *arguments))

    def find_urn(self, kind):
        resources = json.loads(self.run_pulumi("stack", "export"))["deployment"]["resources"]
        return next(resource["urn"] for resource in resources if resource["type"].endswith(f":{kind}"))

    def read_state_files(self):
        return "".join(file.read_text() for file in self.state.rglob("*.json*"))
