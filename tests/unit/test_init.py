import re
import subprocess
import sys
from importlib.metadata import version
from pathlib import Path

import pytest
from typer.testing import CliRunner

from tenantry.cli import init
from tenantry.cli.main import app
from tenantry.sandbox.projects import find_project, list_registered_projects


@pytest.mark.parametrize(
    ("directory", "expected_prefix"),
    [
        ("platform", "platform"),
        ("My Platform (2)", "my-platform-2"),
        ("Größe/Café", "cafe"),
        ("平台", "platform"),
        ("...", "platform"),
        ("a: b\n#c", "a-b-c"),
        ("x" * 39 + " " + "y" * 200, "x" * 39),
        (".", "team"),
        ("..", "parent"),
    ],
)
def test_project_names_are_valid_and_unique(directory, expected_prefix, tmp_path, monkeypatch):
    (working_directory := tmp_path / "parent/team").mkdir(parents=True)
    monkeypatch.chdir(working_directory)
    first, second = (init.generate_project_name(Path(directory)) for _ in range(2))
    assert first != second
    assert re.fullmatch(f"{expected_prefix}-[0-9a-f]{{10}}", first)


def test_init_names_and_registers_each_project(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
    monkeypatch.delenv("TENANTRY_SANDBOX", raising=False)
    names = [init.create_project(tmp_path / team / "platform") for team in ("a", "b")]
    assert len(set(names)) == 2
    assert [find_project(tmp_path / team / "platform/stacks").name for team in ("a", "b")] == names
    (tmp_path / "a/platform/Pulumi.yaml").unlink()
    assert [project.name for project in list_registered_projects()] == names[1:]


@pytest.fixture
def new_project(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
    monkeypatch.delenv("TENANTRY_SANDBOX", raising=False)
    init.create_project(tmp_path / "platform")
    return tmp_path / "platform"


def run_python(directory, *arguments):
    return subprocess.run([sys.executable, *arguments], cwd=directory, capture_output=True, text=True)


def test_a_new_project_has_only_the_users_python_files(new_project):
    paths = sorted(new_project.rglob("*.py"))
    assert [str(path.relative_to(new_project)) for path in paths] == [
        "__main__.py",
        "components/usage_profiles/transformers.py",
        "policies/__main__.py",
        "policies/platform_rules.py",
        "tests/test_platform.py",
    ]
    assert not any(path.is_symlink() for path in paths)
    assert sum(len(path.read_text().splitlines()) for path in paths) < 300
    top_level = {"Pulumi.yaml", "__main__.py", "providers", "components", "stacks", "tests", "policies"}
    assert top_level <= {path.name for path in new_project.iterdir()}


def test_the_projects_tests_run_against_its_own_transformers(new_project):
    with (new_project / "components/usage_profiles/transformers.py").open("a") as file:
        file.write("TRANSFORMERS.clear()")
    output = run_python(new_project, "-P", "-m", "pytest", "-q").stdout
    assert "1 failed, 1 passed" in output and "FAILED tests/test_platform.py::test_a_namespace" in output


def test_the_projects_modules_are_importable_after_the_program_has_returned(new_project):
    (new_project / "__main__.py").write_text("import components.framework")
    for package in ("components", "providers"):
        (new_project / package / "lazy.py").touch()
    launcher = "import runpy; runpy.run_path('.'); import components.lazy, providers.lazy"
    assert run_python(new_project, "-P", "-c", launcher).stderr == ""


@pytest.mark.parametrize("package", ["components", "policies", "providers"])
def test_a_regular_package_that_shadows_the_installed_one_is_rejected(new_project, package):
    (new_project / package / "__init__.py").write_text("import tenantry")
    result = run_python(new_project, "-c", f"import {package}")
    assert result.returncode == 1
    assert result.stderr.startswith(f"error: {package}/__init__.py shadows")


def test_the_requirements_pin_the_version_that_the_cli_prints(new_project):
    assert CliRunner().invoke(app, ["--version"]).output == f"tenantry {version('tenantry')}\n"
    assert f"tenantry=={version('tenantry')}" in (new_project / "requirements.txt").read_text().splitlines()


@pytest.mark.parametrize(
    ("origin", "expected_source"),
    [
        ({}, "./vendor/tenantry-1.2.3-py3-none-any.whl"),
        ({"url": "file:///clone", "dir_info": {"editable": True}}, "tenantry @ file:///clone"),
        (
            {"url": "https://user:token@example.com/t.git", "vcs_info": {"vcs": "git", "commit_id": "abc"}},
            "tenantry @ git+https://example.com/t.git@abc",
        ),
    ],
)
def test_the_requirements_always_specify_a_source(origin, expected_source):
    lines = init.format_requirements("1.2.3", origin).splitlines()
    assert [line for line in lines if not line.startswith("#")] == [expected_source, "tenantry==1.2.3"]
