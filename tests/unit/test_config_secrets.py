"""The type of a value, and whether it is redacted, do not depend on the source of the config."""

import json

import pytest

from components.config.files import read_config_files
from components.config.provenance import match_nodes
from components.config.secret_paths import find_secret_paths
from components.framework.stack_file import list_secret_values, type_encrypted_answers
from tenantry.errors import TenantryError
from tests.support.config_drivers import PulumiProject
from tests.support.fake_cloud import Secret, serve_fake_cloud

PROGRAM = """
import json
from pathlib import Path
from components.faults import plain_errors
from components.stack import read_stack
from components.framework.run_context import get_run_context
from components.framework.stack_file import get_secrets_by_path, list_stack_secrets
from tests.support.answers import read_answers

with plain_errors():
    stack, inputs = read_stack(), get_run_context().inputs
    [layer] = read_answers(stack, get_secrets_by_path(inputs), inputs).layers.values()
    result = {"values": layer.values, "secrets": list_stack_secrets(inputs)}
    Path("result.json").write_text(json.dumps(result))
"""
CLUSTERS = {"eu": {"context": "eu"}}
PLAIN_VALUES = {"enabled": "false", "replicas": "2", "ratio": 0.5}
EXPECTED_RESULT = {
    "values": {"enabled": False, "replicas": 2, "ratio": 0.5, "pin": "1234", "db": {"password": "true"}},
    "secrets": ["1234", "planted", "true"],
}
ANSWER_VALUES_PATH = ("apps", "web", "answers", 0, "values")


def build_apps(values, **settings):
    return {"web": {"chart": {"path": "c"}, "targets": ["eu:p"], "answers": [{"values": values}], **settings}}


def run_program(project, *arguments, **options):
    (project.directory / "__main__.py").write_text(PROGRAM)
    project.run("preview", *arguments, **options)
    return json.loads((project.directory / "result.json").read_text())


def test_a_config_file_relative_to_cwd_has_the_same_types_and_secrets(tmp_path, binary_overrides):
    (tmp_path / "project/env").mkdir(parents=True)
    project = PulumiProject(tmp_path / "project")
    project.run("stack", "init", "test")
    config = {"tenantry:clusters": CLUSTERS, "tenantry:apps": build_apps(PLAIN_VALUES)}
    (tmp_path / "project/env/other.yml").write_text(
        f"{project.stack_file.read_text()}config: {json.dumps(config)}"
    )
    secrets = {
        "answers[0].values.pin": "1234",
        "answers[0].values.db.password": "true",
        "namespaceLabels.a": "planted",
    }
    options = [f"--secret=tenantry:apps.web.{key}={value}" for key, value in secrets.items()]
    project.run("config", "set-all", "--config-file", "env/other.yml", "--path", *options)

    result = run_program(project, "-C", "project/env", "--config-file", "other.yml", cwd=tmp_path)

    assert result == EXPECTED_RESULT


def test_an_environment_merged_with_the_stack_file_has_the_same_types_and_secrets(tmp_path, binary_overrides):
    values = PLAIN_VALUES | {"pin": Secret("1234"), "db": {"password": Secret("true")}}
    with serve_fake_cloud({"tenantry:apps": build_apps(values)}) as url:
        project = PulumiProject(tmp_path, url)
        stack = {"environment": ["shared"], "config": {"tenantry:clusters": CLUSTERS}}
        project.stack_file.write_text(json.dumps(stack))
        selection = ["--stack", "acme/platform/test"]
        project.run(
            "config",
            "set",
            *selection,
            "--secret",
            "--path",
            "tenantry:apps.web.namespaceLabels.a",
            "planted",
        )

        assert run_program(project, *selection) == EXPECTED_RESULT


def find_paths(directory, declared, received, listing=None):
    def list_config():
        assert listing is not None, "the stack file declares every value, so `pulumi config` must not run"
        return listing

    (directory / "Pulumi.test.yaml").write_text(json.dumps({"config": {"tenantry:apps": declared}}))
    nodes = match_nodes({"apps": received}, read_config_files(directory, "platform", "test", None))
    return find_secret_paths({"apps": received}, ["apps"], nodes, list_config)


def test_the_stack_file_alone_identifies_its_secrets(tmp_path):
    plain_values = {"tls": {"secure": True}, "cookie": {"secure": "always", "name": "id"}}
    declared = build_apps(plain_values | {"users": [{"password": {"secure": "ciphertext"}}]})
    received = build_apps(plain_values | {"users": [{"password": "planted"}]})
    assert find_paths(tmp_path, declared, received) == {(*ANSWER_VALUES_PATH, "users", 0, "password")}


@pytest.mark.parametrize("key", ["tenantry:apps", "apps"])
def test_the_cli_identifies_secrets_that_are_not_in_the_stack_file(tmp_path, key):
    listing = f"KEY  VALUE\n{key}  {json.dumps(build_apps({'a': '[secret]', 'b': 'false'}))}\n"
    assert find_paths(tmp_path, {}, build_apps({"a": "planted", "b": "false"}), listing) == {
        (*ANSWER_VALUES_PATH, "a")
    }


@pytest.mark.parametrize(
    "listed_value",
    [
        "",
        "[unknown]",
        json.dumps(build_apps({"a": "x", "b": "x"})),
        json.dumps(build_apps({"b": "[secret]"})),
    ],
)
def test_a_config_listing_that_differs_from_the_received_config_is_an_error(tmp_path, listed_value):
    with pytest.raises(TenantryError, match="cannot determine which values of tenantry:apps") as error:
        find_paths(
            tmp_path,
            {},
            build_apps({"a": "planted", "b": "x"}),
            f"KEY  VALUE\ntenantry:apps  {listed_value}\n",
        )
    assert "planted" not in str(error.value)


@pytest.mark.parametrize(
    ("declared", "listing"), [({"secure": "ciphertext"}, None), ({}, "tenantry:apps  [secret]")]
)
def test_a_section_that_is_one_secret_keeps_its_types_and_is_redacted(tmp_path, declared, listing):
    apps = build_apps({"enabled": "false", "pin": "1234", "db": {"password": "planted"}})
    paths = find_paths(tmp_path, declared, apps, listing)

    values = type_encrypted_answers({"apps": apps}, paths)["apps"]["web"]["answers"][0]["values"]
    assert values == {"enabled": False, "pin": 1234, "db": {"password": "planted"}}
    assert {value for _, value in list_secret_values({"apps": apps}, paths)} == {
        "1234",
        "planted",
        "c",
        "eu:p",
    }


def test_the_kind_and_name_of_an_object_are_not_redacted_with_its_section():
    body = {
        "apiVersion": "v1",
        "kind": "Secret",
        "metadata": {"name": "a"},
        "stringData": {"kind": "planted"},
    }
    secrets = list_secret_values({"manifests": {"main": {"objects": [body]}}}, {("manifests",)})
    assert [value for _, value in secrets] == ["planted"]


@pytest.mark.parametrize(
    "patch", ["{data: {k: planted}}", '[{"op": "add", "path": "/data/k", "value": "planted"}]']
)
def test_the_values_in_a_secret_patch_are_secret(patch):
    sections, path = {"apps": {"a": {"patches": [{"patch": patch}]}}}, ("apps", "a", "patches", 0, "patch")
    assert {value for _, value in list_secret_values(sections, {path})} == {patch, "planted"}
