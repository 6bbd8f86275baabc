import json
import re

import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from tenantry.errors import TenantryError
from tenantry.kube.manifests import yaml_parser
from tenantry.kube.manifests.documents import parse_manifest

CONFIG_MAP_HEADER = "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: a}\n"
BILLION_LAUGHS = "a0: &a0 [x, x]\n" + "".join(f"a{n}: &a{n} [*a{n - 1}, *a{n - 1}]\n" for n in range(1, 40))
JSON_VALUES = st.recursive(
    st.none() | st.booleans() | st.integers(-(2**63), 2**63 - 1) | st.text(),
    lambda children: st.lists(children) | st.dictionaries(st.text(), children),
)


@settings(derandomize=True, database=None, deadline=None)
@given(JSON_VALUES)
def test_quoted_yaml_and_json_round_trip_every_value(value):
    body = {"apiVersion": "v1", "kind": "Thing", "metadata": {"name": "a"}, "spec": value}
    assert parse_manifest(json.dumps(body).encode(), "f")[0].body == body
    assert [
        document for _, document in yaml_parser.parse_yaml_documents(yaml.safe_dump(body, default_style='"'))
    ] == [body]


@pytest.mark.parametrize(
    ("manifest", "expected_message"),
    [
        (
            CONFIG_MAP_HEADER + "data:\n\ta: b",
            "f:5: this is not valid YAML or JSON: it is indented with a tab",
        ),
        (CONFIG_MAP_HEADER.replace("kind: ", "kind:\xa0"), "there is a no-break space"),
        (
            f"```yaml\n{CONFIG_MAP_HEADER}```",
            "f:1: this is not valid YAML or JSON: it has a Markdown code fence",
        ),
        (CONFIG_MAP_HEADER + "---\nkind: ConfigMap", "f:5: apiVersion is missing"),
        ("apiVersion: v1\nkind: Job\nmetadata: {generateName: a-}", "f:1: metadata.name is missing"),
        (
            CONFIG_MAP_HEADER.replace("name: a", "name: no"),
            "metadata.name must be a string. Put it in quotes",
        ),
        (CONFIG_MAP_HEADER.replace("name: a", "name: a/b"), "metadata.name must not be"),
        (
            CONFIG_MAP_HEADER.replace("name: a", "name: a, labels: {version: 1.10}"),
            "metadata.labels.version must be a string",
        ),
        (
            CONFIG_MAP_HEADER.replace("ConfigMap", "Secret") + "stringData: {pin: 1234}",
            "stringData.pin must be a string",
        ),
        (
            CONFIG_MAP_HEADER + "data: {{ .Values.data }}",
            "f:4: this is not valid YAML or JSON: a key must be a string",
        ),
        (CONFIG_MAP_HEADER + "x: *nothing", "f:4: this is not valid YAML or JSON: this alias has no anchor"),
        (CONFIG_MAP_HEADER + "x: .inf", "cannot be represented in JSON"),
        (CONFIG_MAP_HEADER + "x: \x00", "f:4: this is not valid YAML or JSON: it has a control character"),
        (CONFIG_MAP_HEADER + BILLION_LAUGHS, "its aliases expand to more than 1,000,000 values"),
        (CONFIG_MAP_HEADER + "x: " + "[" * 500, "nested more than 200 levels"),
        ("just some words", "f:1: expected an object"),
        ("kind: List\nitems: [{kind: Pod}]", "f:1 item 1: apiVersion is missing"),
    ],
)
def test_an_invalid_manifest_is_rejected_with_its_location(manifest, expected_message):
    with pytest.raises(TenantryError, match=re.escape(expected_message)):
        parse_manifest(manifest.encode(), "f")


def test_a_non_utf8_manifest_is_rejected():
    with pytest.raises(TenantryError, match="f:4: this is not UTF-8"):
        parse_manifest((CONFIG_MAP_HEADER + "# café").encode("cp1252"), "f")


def test_server_fields_and_ownership_metadata_are_stripped_from_an_exported_object():
    exported_manifest = """
    apiVersion: v1
    kind: Secret
    metadata:
      name: a
      uid: u
      resourceVersion: "1"
      creationTimestamp: null
      labels: {tenantry/owner: other, team: a}
      annotations: {kubectl.kubernetes.io/last-applied-configuration: "{}"}
    data: {a: YQ==, b: YQ==}
    stringData: {b: b}
    status: {}
    """
    (document,) = parse_manifest(exported_manifest.encode(), "f")
    assert document.body["metadata"] == {"name": "a", "labels": {"team": "a"}}
    assert document.body["data"] == {"a": "YQ==", "b": "Yg=="}
    assert set(document.body) == {"apiVersion", "kind", "metadata", "data"}
