import json

import pytest

from tenantry.project_file import find_project_file
from tenantry.sandbox.projects import find_project


@pytest.mark.parametrize(
    ("paths", "expected"),
    [
        ([], None),
        (["a/b/Pulumi.yml", "a/b/Pulumi.yaml", "a/b/Pulumi.json"], "a/b/Pulumi.json"),
        (["a/b/Pulumi.yml", "a/b/Pulumi.yaml"], "a/b/Pulumi.yaml"),
        (["a/Pulumi.yml", "Pulumi.json"], "a/Pulumi.yml"),
        (["a/b/Pulumi.yaml/file", "Pulumi.yaml"], "Pulumi.yaml"),
        (["a/b/c/Pulumi.yaml"], None),
    ],
)
def test_the_project_file_is_selected_by_nearest_directory_then_suffix_order(tmp_path, paths, expected):
    for path in paths:
        (tmp_path / path).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / path).touch()
    assert find_project_file(tmp_path / "a/b") == (expected and tmp_path / expected)


def test_the_sandbox_reads_the_project_and_stack_files_that_pulumi_reads(tmp_path):
    for suffix in ("json", "yaml"):
        (tmp_path / f"Pulumi.{suffix}").write_text(json.dumps({"name": suffix}))
        (tmp_path / f"Pulumi.dev.{suffix}").touch()
    project = find_project(tmp_path)
    assert (project.name, project.list_stack_files()) == ("json", {"dev": tmp_path / "Pulumi.dev.json"})
