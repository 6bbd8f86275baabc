"""Projects from `tenantry init`, which import the framework from their virtualenv."""

import re
import subprocess
import sys
import sysconfig
import textwrap
import tomllib
from contextlib import closing
from pathlib import Path

import pytest
import yaml

from tenantry.filesystem import get_cache_directory
from tests.support.drivers import ROOT
from tests.support.proxy import Proxy
from tests.support.stored import FIXTURE_ENVIRONMENT, list_object_writes, read_dev_stack

COPYING_RELEASE = "30b74b6"  # its `tenantry init` copies the framework into the project
TRANSFORMERS_PATH, RULES_PATH = "components/usage_profiles/transformers.py", "policies/platform_rules.py"
UP_COMMAND = "pulumi up --yes --skip-preview --policy-pack policies"
VERIFY_CODE = """
from pathlib import Path
from tenantry.state.reader import read_deployment
from tenantry.watch.verify import verify_code
[snapshot] = read_deployment(None).state.get_snapshots().values()
verify_code(Path.cwd(), ["policies"], snapshot)
"""


def read_example(document, heading):
    """Return the first code block after `heading`."""
    section = (ROOT / document).read_text().partition(f"# {heading}\n")[2]
    return textwrap.dedent(re.search(r"(?s)```\w+\n(.*?) *```", section)[1])


EXAMPLES = {
    TRANSFORMERS_PATH: read_example("docs/usage-profiles.md", "Your own transformers"),
    RULES_PATH: read_example("docs/policies.md", "Your own rules"),
}


def build_wheel(source_directory, output_directory):
    command = [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", output_directory]
    subprocess.run(command, cwd=source_directory, check=True, capture_output=True)
    return next(output_directory.glob("*.whl"))


def install_wheel(wheel, virtualenv):
    """Create `virtualenv` with `wheel` and the current environment's libraries, but no editable install."""
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", virtualenv], check=True)
    (site_packages,) = virtualenv.glob("lib/*/site-packages")
    (site_packages / "libraries.pth").write_text(sysconfig.get_path("purelib"))
    options = ["--no-index", "--no-deps", "--no-compile", "--ignore-installed"]
    subprocess.run([virtualenv / "bin/python", "-m", "pip", "install", *options, wheel], check=True)
    (virtualenv / "bin/pip").write_text(f'#!/bin/sh\nexec "{virtualenv}/bin/python" -m pip "$@"\n')
    (virtualenv / "bin/pip").chmod(0o755)
    return virtualenv


class UserProject:
    """The result of `tenantry init` and the docs' examples, with the stack `test` on its own backend."""

    def __init__(self, root, virtualenv, env):
        self.directory = root / "platform"
        self.env = env | FIXTURE_ENVIRONMENT
        self.env |= {
            "PULUMI_BACKEND_URL": f"file://{root}",
            "PULUMI_HOME": str(root / "pulumi-home"),
            "TENANTRY_SANDBOX": str(root / "no-sandbox"),
            "XDG_CACHE_HOME": str(get_cache_directory().parent),
            "PIP_NO_INDEX": "1",
        }
        subprocess.run([virtualenv / "bin/tenantry", "init", self.directory], env=self.env, check=True)
        self.run("pulumi stack init test")
        self.stack_file = self.directory / "stacks/Pulumi.test.yaml"
        self.key_settings = yaml.safe_load(self.stack_file.read_text())
        for path, example in EXAMPLES.items():
            self.append_source(path, example)

    def append_source(self, path, source_code):
        with (self.directory / path).open("a") as file:
            file.write(source_code)

    def configure_stack(self, config):
        self.stack_file.write_text(yaml.safe_dump(self.key_settings | {"config": config}))

    def run(self, script, fails=False, **env):
        result = subprocess.run(
            ["sh", "-ec", script],
            cwd=self.directory,
            env=self.env | env,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=300,
        )
        assert bool(result.returncode) == fails, result.stdout + result.stderr
        return result.stdout + result.stderr


@pytest.fixture(params=["wheel", "editable"])
def virtualenv(request, tmp_path):
    if request.param == "editable":
        return Path(sys.prefix)
    return install_wheel(build_wheel(ROOT, tmp_path / "dist"), tmp_path / "venv")


def test_the_documented_transformer_and_rule_run_and_the_watch_verifies_them(
    virtualenv, env, hub, name, tmp_path
):
    project = UserProject(tmp_path, virtualenv, env)
    labels = {"cost-centre": "c42", name: "tenant"}
    namespace = {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name, "labels": labels}}
    quota = {"apiVersion": "v1", "kind": "ResourceQuota", "spec": {"hard": {"pods": 1}}}
    config = {
        "tenantry:clusters": {"hub": {"context": "hub"}},
        "tenantry:manifests": {"main": {"clusters": ["hub"], "objects": [namespace]}},
        "tenantry:usageProfiles": {
            name: {"clusters": ["hub"], "organizationLabel": name, "resources": {"compute": quota}}
        },
    }
    project.configure_stack(config)
    assert f"Namespace {name}: metadata.labels.team is not set" in project.run(UP_COMMAND, fails=True)
    assert not hub.get("namespace", name)

    labels["team"] = "shop"
    project.configure_stack(config)
    project.run(UP_COMMAND)
    assert hub.get("resourcequota", "compute", name)["metadata"]["labels"]["cost-centre"] == "c42"

    verify_command = '.venv/bin/python -P -c "$CODE"'
    project.run(verify_command, CODE=VERIFY_CODE)
    project.append_source(TRANSFORMERS_PATH, "# edited")
    assert "usage_profiles.transformers differs" in project.run(verify_command, fails=True, CODE=VERIFY_CODE)


@pytest.fixture
def old_checkout(tmp_path):
    archive = subprocess.run(["git", "archive", COPYING_RELEASE], cwd=ROOT, capture_output=True)
    if archive.returncode:
        pytest.skip(f"the git history does not have commit {COPYING_RELEASE}")
    (tmp_path / "old").mkdir()
    subprocess.run(["tar", "-x"], input=archive.stdout, cwd=tmp_path / "old", check=True)
    return tmp_path / "old"


@pytest.mark.slow
def test_the_changelog_procedure_upgrades_a_project_with_a_copy_of_the_framework(
    old_checkout, sandbox, env, new_cluster, tmp_path
):
    old_virtualenv = install_wheel(build_wheel(old_checkout, tmp_path / "old-dist"), tmp_path / "venv")
    project = UserProject(tmp_path, old_virtualenv, env)
    (project.directory / "levels.json").write_text('{"owned": "advisory"}')
    up_command = f"{UP_COMMAND} --policy-pack-config levels.json"
    _, config = read_dev_stack(old_checkout)
    config["tenantry:apps"]["web"]["namespaceLabels"]["cost-centre"] = "c42"
    cluster = {"context": "proxied", "kubeconfig": "kubeconfig", "labels": {"role": "tenants"}}
    project.configure_stack(config | {"tenantry:clusters": {"eu": cluster}})
    new_wheel = str(build_wheel(ROOT, tmp_path / "dist"))

    with closing(Proxy(sandbox.get_cluster(new_cluster.context))) as proxy:
        (project.directory / "kubeconfig").write_text(proxy.render_kubeconfig())
        project.run(up_command)
        assert (
            new_cluster.get("resourcequota", "compute", "web-shop")["metadata"]["labels"]["cost-centre"]
            == "c42"
        )
        proxy.requests.clear()

        project.run('.venv/bin/pip install "$SOURCE"', SOURCE=new_wheel)
        output = project.run("pulumi up --yes --skip-preview", fails=True)
        assert "Delete the copied framework" in output and "Traceback" not in output
        assert "Delete the copied framework" in project.run("pulumi destroy -y --skip-preview", fails=True)
        assert proxy.requests == []

        project.run(read_example("CHANGELOG.md", "Delete the copied framework"), SOURCE=new_wheel)
        for path in EXAMPLES:
            edited_source = (project.directory / "upgrade.old" / path).read_text()
            project.append_source(path, edited_source.removeprefix((old_checkout / path).read_text()))
        project.run("rm -r upgrade.old upgrade.new; .venv/bin/pip install -r requirements.txt")
        version = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["version"]
        assert project.run(".venv/bin/tenantry --version") == f"tenantry {version}\n"
        assert f"tenantry=={version}\n" in (project.directory / "requirements.txt").read_text()
        project.run(".venv/bin/python -m pytest")

        assert "metadata.labels.team is not set" in project.run(up_command)
        assert proxy.requests and list_object_writes(proxy) == []

        project.run("pulumi destroy --yes --skip-preview")
    assert new_cluster("get", "namespaces,crds,clusterroles", "-l", "tenantry/owner", "-oname") == ""
