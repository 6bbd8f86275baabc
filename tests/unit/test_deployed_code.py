"""The watch runs only deployed code. The manifest comes from a real interpreter, launched as in Pulumi."""

import json
import os
import shutil
import subprocess
import venv
from pathlib import Path

import msgspec
import orjson
import pytest

import tenantry
from tenantry.code.imports import scan_imports
from tenantry.code.manifest import MANIFEST_KEY, load_manifest
from tenantry.errors import TenantryError
from tenantry.state.encoding import encode_value
from tenantry.watch.verify import verify_code

LAUNCHER_SCRIPT = """
import json, msgspec, pathlib, runpy, sys
from tenantry.code.running import open_running_program, snapshot_program
sys.argv = ["."]
runpy.run_path(".", run_name="__main__")
program = open_running_program()
packs = [program.hash_policy_pack(pathlib.Path("policies"))]
print(json.dumps(msgspec.to_builtins(snapshot_program(program)) | {"policy_packs": packs}))
"""
MAIN_SCRIPT = """
import importlib, runpy, sys
sys.path.insert(0, "vendor")
import team.network.rules, on_python_path, editable, hooked, local_wheel, library, vendored
import components.stack
from scripts import shared
importlib.import_module("com" + "puted")
runpy.run_path("tools/by_path.py")
try:
    import optional
except ImportError:
    pass
def on_drift():
    from late import (  # not run by an update (only by the watch)
        nested,
    )
"""
IMPORT_HOOK = """
import importlib.util, sys
class Finder:
    def find_spec(name, path=None, target=None):
        return importlib.util.spec_from_file_location(name, {!r}) if name == "hooked" else None
sys.meta_path.append(Finder)
"""
PROJECT_FILE = "runtime: {name: python, options: {virtualenv: .venv}}\n"
FIRST_PARTY_FILES = [
    "project/team/__init__.py",
    "project/team/network/__init__.py",
    "project/team/network/rules.py",
    "project/team/plugins/__init__.py",
    "project/scripts/shared.py",
    "project/late/nested/__init__.py",
    "project/computed.py",
    "project/tools/by_path.py",
    "project/vendor/vendored.py",
    "python_path/on_python_path.py",
    "checkout/editable/__init__.py",
    "elsewhere/hooked/__init__.py",
    "site/local_wheel/__init__.py",
    "project/components/usage_profiles/transformers.py",
    "project/components/own.py",
]
# The portions of the namespace packages that are installed beside `tenantry`.
FRAMEWORK_FILES = {
    "components/stack.py": "import components.usage_profiles.transformers, providers.inventory",
    "components/usage_profiles/profile.py": "",
    "components/usage_profiles/transformers.py": "",
    "providers/inventory.py": "",
    "providers/runtime/__init__.py": "",
    "policies/pack.py": "",
}


class Installation:
    """A project, a virtualenv with Tenantry and other packages, and directories outside both."""

    def __init__(self, root, *, is_editable=False):
        self.root, self.project = root, root / "project"
        venv.create(self.project / ".venv", symlinks=True)
        (root / "site").symlink_to(next(self.project.glob(".venv/lib/*/site-packages")))
        source = Path(tenantry.__file__).parent
        destination = root / ("checkout" if is_editable else "site") / "tenantry"
        shutil.copytree(source, destination, ignore=shutil.ignore_patterns("__pycache__", "template"))
        for path, source_code in FRAMEWORK_FILES.items():
            self.write_file(destination.parent / path, source_code)
        (root / "site/orjson").symlink_to(Path(orjson.__file__).parent)
        (root / "site/msgspec").symlink_to(Path(msgspec.__file__).parent)
        for path in [*FIRST_PARTY_FILES, "site/library/__init__.py", "project/policy_library.py"]:
            self.write_file(path, "\n")
        self.write_file("site/local_wheel-1.dist-info/direct_url.json", "{}")
        self.write_file("site/local_wheel-1.dist-info/RECORD", "local_wheel/__init__.py,,\n")
        self.write_file("site/hook.py", IMPORT_HOOK.format(str(root / "elsewhere/hooked/__init__.py")))
        self.write_file("site/editable.pth", f"{root / 'checkout'}\nimport hook\n")
        self.write_file("project/__main__.py", MAIN_SCRIPT)
        self.write_file("project/Pulumi.yaml", PROJECT_FILE)
        self.write_file("project/policies/PulumiPolicy.yaml", "runtime: python")
        self.write_file("project/policies/__main__.py", "import policy_library, policies.pack")

    def write_file(self, path, content):
        (self.root / path).parent.mkdir(parents=True, exist_ok=True)
        (self.root / path).write_text(content)

    def record_manifest(self):
        output = subprocess.check_output(
            [self.project / ".venv/bin/python", "-B", "-P", "-c", LAUNCHER_SCRIPT],
            cwd=self.project,
            env={"PYTHONPATH": str(self.root / "python_path")},
        )
        return json.loads(output)

    def verify_snapshot(self, snapshot):
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("PYTHONPATH", str(self.root / "python_path"))
            verify_code(self.project, ["policies"], encode_value([snapshot, {}]))


@pytest.fixture(scope="module")
def snapshot(tmp_path_factory):
    return {MANIFEST_KEY: Installation(tmp_path_factory.mktemp("ci")).record_manifest()}


@pytest.fixture
def installation(tmp_path):
    return Installation(tmp_path)


@pytest.mark.parametrize(
    ("path", "expected"),
    [
        *((path, "differs") for path in FIRST_PARTY_FILES),
        ("project/__main__.py", "__main__ differs"),
        ("site/tenantry/kube/apply/executor.py", "tenantry.kube.apply.executor differs"),
        ("site/components/usage_profiles/profile.py", "components.usage_profiles.profile differs"),
        ("site/providers/runtime/__init__.py", "providers.runtime differs"),
        ("site/policies/pack.py", "policy pack policies"),
        ("project/components/stack.py", "components.stack differs"),
        ("project/components/__init__.py", "components is new"),
        ("project/components/usage_profiles/added.py", "components.usage_profiles.added is new"),
        ("project/providers/inventory.py", "providers.inventory differs"),
        ("project/team/plugins/added.py", "team.plugins.added is new"),
        ("project/optional.py", "optional is new"),
        ("project/json.py", "json is new"),
        ("project/library/__init__.py", "library is new"),
        ("project/editable.py", "editable differs"),
        ("project/computed/__init__.py", "computed differs"),
        ("project/vendor/json.py", "json is new"),
        ("python_path/sitecustomize.py", "sitecustomize is new"),
        ("project/policies/__main__.py", "policy pack policies"),
        ("project/policies/rules/added.py", "policy pack policies"),
        ("project/policies/PulumiPolicy.yaml", "policy pack policies"),
        ("project/policy_library.py", "policy pack policies"),
    ],
)
def test_undeployed_code_is_rejected_without_running_it(snapshot, installation, path, expected):
    installation.write_file(path, f"open({str(installation.root / 'executed')!r}, 'w')")
    with pytest.raises(TenantryError, match=expected):
        installation.verify_snapshot(snapshot)
    assert not (installation.root / "executed").exists()


@pytest.mark.parametrize(
    ("project_file", "expected"),
    [
        (f"{PROJECT_FILE}main: other/", "__main__ differs"),
        (f"{PROJECT_FILE}main: other/__main__.py", "__main__ differs"),
        (PROJECT_FILE.replace(".venv", "absent"), "does not run"),
        ("runtime: nodejs", "not python"),
        ("runtime: [", "valid Pulumi.yaml"),
    ],
)
def test_the_project_file_selects_the_code(snapshot, installation, project_file, expected):
    installation.write_file("project/other/__main__.py", "")
    installation.write_file("project/Pulumi.yaml", project_file)
    with pytest.raises(TenantryError, match=expected):
        installation.verify_snapshot(snapshot)


def test_an_installed_default_does_not_replace_a_deleted_module_of_the_project(snapshot, installation):
    (installation.project / "components/usage_profiles/transformers.py").unlink()
    with pytest.raises(TenantryError, match=r"components\.usage_profiles\.transformers differs"):
        installation.verify_snapshot(snapshot)


def test_a_deleted_module_is_reported_by_name(snapshot, installation):
    (installation.project / "computed.py").unlink()
    with pytest.raises(TenantryError, match="computed is missing"):
        installation.verify_snapshot(snapshot)


def test_the_digest_ignores_install_paths_and_files_outside_the_program(snapshot, tmp_path):
    installation = Installation(tmp_path, is_editable=True)
    for path in [
        "project/unrelated_script.py",
        "project/tests/__init__.py",
        "project/team/tests/__init__.py",
        "project/team/test_rules.py",
        "project/team/__pycache__/rules.cpython-311.pyc",
        "project/stacks/Pulumi.dev.yaml",
        "project/json/manifest.json",
        "project/policies/tests/test_pack.py",
        "project/policies/venv/pyvenv.cfg",
        "project/policies/venv/module.py",
        "checkout/tenantry/template/__main__.py",
        "checkout/team/__init__.py",
        "checkout/components/usage_profiles/transformers.py",
        "site/tests/__init__.py",
        "site/library/__init__.py",
    ]:
        installation.write_file(path, "unrelated = True")
    installation.write_file("project/Pulumi.yaml", f"{PROJECT_FILE}description: edited")
    (installation.project / "__main__.py").write_bytes(MAIN_SCRIPT.replace("\n", "\r\n").encode())
    shutil.move(tmp_path / "site/local_wheel", tmp_path / "python_path")

    installation.verify_snapshot(snapshot)
    assert installation.record_manifest() == snapshot[MANIFEST_KEY]
    assert os.fspath(tmp_path) not in json.dumps(installation.record_manifest())


def test_a_symlink_cycle_in_a_package_does_not_change_the_digest(snapshot, installation):
    (installation.project / "team/network/loop").symlink_to(installation.project / "team")
    assert (
        load_manifest({MANIFEST_KEY: installation.record_manifest()}).digest == load_manifest(snapshot).digest
    )


def test_a_state_without_a_manifest_is_rejected_until_the_next_update(installation):
    with pytest.raises(TenantryError, match=r"did not record all its code.*next `pulumi up`"):
        installation.verify_snapshot({"program": "0" * 64})


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("import a.b as c, d  # e, f", {"a.b", "d"}),
        ("if x: import a; import b", {"a", "b"}),
        ("from a import \\\n b", {"a", "a.b"}),
        ("from . import a", {"top.inner", "top.inner.a"}),
        ("from ..a import (b as c,  # )\n d)", {"top.a", "top.a.b", "top.a.d"}),
        ("import_module('.a', __package__); __import__(\"b\")", {"top.inner.a", "b"}),
        ("# we import tests here\nimportant = reimport", set()),
    ],
)
def test_import_statements_are_found(source, expected):
    assert scan_imports(source, "top.inner").module_names == expected
