"""An empty file or directory is an error, because its objects would be retired."""

import json
import re

import pytest

from components.framework.snapshot import InputSnapshot
from components.framework.sources import read_files
from tenantry.errors import TenantryError
from tests.support.objects import build_config_map
from tests.unit.test_apps import build_app

MANIFEST = json.dumps(build_config_map("a", "default"))


def read_tree(root, tree, names, recursive=True):
    """Write `tree` under `root`, then read `base` and `names`. A None value creates a directory."""
    for name, content in {"base/a.yaml": MANIFEST, **tree}.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        if content is None:
            (root / name).mkdir()
        else:
            (root / name).write_text(content)
    paths = [str(root / name) for name in ("base", *names)]
    return read_files(paths, "manifests.main", InputSnapshot(), recursive=recursive)[0]


@pytest.mark.parametrize(
    ("tree", "names", "expected_path"),
    [
        ({"generated": None}, ["generated"], "generated"),
        ({"generated/README.md": "text", "generated/.gitkeep": ""}, ["generated"], "generated"),
        ({"generated/a.yaml": "# nothing"}, ["generated"], "generated"),
        ({"b.yaml": ""}, ["b.yaml"], "b.yaml"),
        ({"b.yaml": "# generated\n---\n"}, ["b.yaml"], "b.yaml"),
        ({"base/b.yaml": ""}, [], "base/b.yaml"),
        ({"base/b.yaml": "\n---\n"}, [], "base/b.yaml"),
        ({"base/b.json": '{"apiVersion": "v1", "kind": "List", "items": []}'}, [], "base/b.json"),
        ({"base/deep/generated": None}, [], "base/deep/generated"),
        ({"base/submodule/.git": "gitdir: x"}, [], "base/submodule"),
        ({"base/generated/.gitignore": "*"}, [], "base/generated"),
    ],
)
def test_one_empty_source_among_others_is_rejected_by_name(tmp_path, tree, names, expected_path):
    with pytest.raises(TenantryError, match=re.escape(str(tmp_path / expected_path)) + "[.,] "):
        read_tree(tmp_path, tree, names)


@pytest.mark.parametrize(
    ("tree", "recursive"),
    [
        ({"base/disabled.yaml": "---\n# Source: chart/templates/disabled.yaml\n"}, True),
        ({"base/later/.gitkeep": ""}, True),
        ({"base/docs/README.md": "text"}, True),
        ({"base/.cache": None}, True),
        ({"base/unread": None, "base/other/b.yaml": ""}, False),
    ],
)
def test_placeholders_are_accepted(tmp_path, tree, recursive):
    assert [body["metadata"]["name"] for body, _ in read_tree(tmp_path, tree, [], recursive)] == ["a"]


def test_the_error_for_a_directory_with_only_subdirectories_suggests_recursive(tmp_path):
    with pytest.raises(TenantryError, match=r"Set manifests\.main\.recursive"):
        read_tree(tmp_path, {"tree/deep/b.yaml": MANIFEST}, ["tree"], recursive=False)


@pytest.mark.parametrize("content", ["", " \n", "---\n"])
def test_an_empty_values_file_is_rejected(tmp_path, content):
    (tmp_path / "values.yaml").write_text(content)
    with pytest.raises(TenantryError, match=r"values\.yaml is empty"):
        build_app(answers=[{"valuesFiles": [str(tmp_path / "values.yaml")]}])


@pytest.mark.parametrize("content", ["{}", "# no overrides\n"])
def test_a_placeholder_values_file_is_accepted(tmp_path, content):
    (tmp_path / "values.yaml").write_text(content)
    assert build_app(answers=[{"valuesFiles": [str(tmp_path / "values.yaml")]}])[0]["eu:shop"] == {}
