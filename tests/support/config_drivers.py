"""Runs the config checks in-process, and the real Pulumi CLI with no cluster."""

import json
import os
import subprocess
import sys
from pathlib import Path

import yaml

from components.config.files import read_config_files
from components.stack import check_config, parse_stack
from tenantry import toolchain

ROOT = Path(__file__).resolve().parents[2]
CLUSTERS = "config:\n  tenantry:clusters:\n    eu: {context: eu}\n"


def load_stack(directory, config, project_name="platform", config_file=None):
    """Return the spec for `config`, which has no secrets, checked against the files in `directory`."""
    files = read_config_files(directory, project_name, "test", config_file)
    return parse_stack(check_config(config, files, set, "stack test"), "stack test")


def fake_pulumi_config(stack_yaml, project_name="platform"):
    """Return the config that Pulumi passes to the program for `stack_yaml`, which has no ambiguous scalar."""
    config = next(yaml.safe_load_all(stack_yaml)).get("config") or {}
    return {
        key if ":" in key else f"{project_name}:{key}": "" if value is None else json.dumps(value)
        for key, value in config.items()
    }


class PulumiProject:
    def __init__(self, directory, backend_url=None):
        self.directory, self.stack_file = directory, directory / "Pulumi.test.yaml"
        self.binary = toolchain.find_binary("pulumi")
        self.environment = {
            "PATH": f"{Path(self.binary).parent}{os.pathsep}{os.defpath}",
            "HOME": str(directory),
            "PYTHONPATH": str(ROOT),
            "PULUMI_BACKEND_URL": backend_url or f"file://{directory}",
            "PULUMI_ACCESS_TOKEN": "fake",
            "PULUMI_CONFIG_PASSPHRASE": "test",
            "PULUMI_SKIP_UPDATE_CHECK": "true",
        }
        runtime = {"name": "python", "options": {"virtualenv": sys.prefix}}
        (directory / "Pulumi.yaml").write_text(yaml.safe_dump({"name": "platform", "runtime": runtime}))
        (directory / "pip.py").write_text("print([])")  # Pulumi runs `pip list` to find plugins

    def run(self, *arguments, cwd=None, fails=False):
        command = [self.binary, "--non-interactive", *map(str, arguments)]
        result = subprocess.run(
            command,
            cwd=cwd or self.directory,
            env=self.environment,
            capture_output=True,
            text=True,
            timeout=120,
        )
        assert bool(result.returncode) == fails, result.stdout + result.stderr
        return result.stdout

    def read_config(self):
        entries = json.loads(self.run("config", "--json", "--show-secrets", "--stack", "test"))
        return {key: entry["value"] for key, entry in entries.items()}
