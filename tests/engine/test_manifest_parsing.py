"""Manifests are parsed exactly as the real kubectl parses them."""

import json

import pytest

from tenantry.kube.manifests.documents import parse_manifest
from tests.support.objects import build_config_map

HEADER = "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: a}\n"
SCALARS = """
y n Y yes On OFF oN ~ Null 0644 0o644 08 0x1F 0b101 -0b1 1_000 1e3 1.0 1.5 .5 +1 22:22 2027-01-02
2027-01-02T03:04:05Z = 9223372036854775807 -9223372036854775808 1e30 1. -.5 0. 1_0.5 0X1f 1e _1 1__ + .
<< 1e400 -0 00 0_8 1E3 .5_0 0x -0x1f 1.2.3 12e03 0.0.0.0
"""
MANIFESTS = {
    "scalars": HEADER + "x:\n" + "".join(f"- {scalar}\n" for scalar in SCALARS.split()),
    "tags": HEADER + "x: [!!str 1, !!int '3', !!float 3, !!binary aGk=, !foo 3, !!timestamp 2027-01-02]",
    "keys": HEADER + "x: {1: a, on: b, 1.5: c, 2027-01-02: d, 0x10: e, n: f, twice: 1, twice: 2}",
    "merges": HEADER + "b: &b {a: 1, b: 2}\nx: [{a: 9, <<: *b}, {<<: *b, a: 9}, {<<: [{a: 5}, *b]}, *b]",
    "windows": "\ufeff" + (HEADER + "data:\n  text: |\n    one\n    two\n").replace("\n", "\r\n"),
    "empty documents": f"---\n# nothing\n---\n{HEADER}---\n---\n{HEADER.replace('a}', 'b}')}...\n",
    "list": "apiVersion: v1\nkind: List\nitems:\n- " + HEADER.replace("\n", "\n  "),
    "typed list": "apiVersion: v1\nkind: ConfigMapList\nitems: [{metadata: {name: a}}]",
    "json stream": "\n".join(
        json.dumps(build_config_map(name, None, text="😀"), indent="\t") for name in "ab"
    ),
}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
@pytest.mark.parametrize("content", MANIFESTS.values(), ids=MANIFESTS)
def test_parsed_objects_equal_those_of_kubectl(hub, tmp_path, content, encoding):
    file = tmp_path / "file.yaml"
    file.write_bytes((content.lstrip("\ufeff") if encoding == "utf-16" else content).encode(encoding))
    output, expected = hub("label", "--local", "-f", file, "nothing-", "-ojson"), []
    while remainder := output.partition("{")[2]:
        value, end_index = json.JSONDecoder().raw_decode("{" + remainder)
        del value["metadata"]["labels"]
        expected.append(value)
        output = remainder[end_index - 1 :]

    actual = [document.body for document in parse_manifest(file.read_bytes(), "file.yaml")]

    assert actual
    assert json.dumps(actual, sort_keys=True) == json.dumps(expected, sort_keys=True)
