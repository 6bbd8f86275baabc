"""A misplaced config key that would be ignored is an error, for any project name."""

import json
import re

import pytest

from tenantry.errors import TenantryError
from tests.support.config_drivers import CLUSTERS, fake_pulumi_config, load_stack

MANIFEST_SET = "{clusters: [eu], files: [a.yaml]}"
BLOCK_MANIFEST_SET = "  tenantry:manifests:\n    first:\n      clusters: [eu]\n      files: [a.yaml]\n"
ENTRIES = {
    "clusters": "us: {context: us}",
    "manifests": f"second: {MANIFEST_SET}",
    "apps": "web: {chart: {path: c}, targets: ['eu:p']}",
    "kustomize": "base: {clusters: [eu], path: base}",
    "usageProfiles": "standard: {clusters: [eu], manifest: profile.yaml}",
    "marketNetworks": "market: {cluster: eu, apps: {}}",
    "edge": "eu: {nodes: {}}",
    "externalSecrets": (
        f"eu: {{bundle: {{path: b, sha256: {'a' * 64}}}, legacyNamespace: eso, webhookUrl: 'https://localhost:1'}}"
    ),
}


def load_stack_yaml(directory, stack_yaml, project_name="platform"):
    (directory / "Pulumi.test.yaml").write_text(stack_yaml)
    return load_stack(directory, fake_pulumi_config(stack_yaml, project_name), project_name)


@pytest.mark.parametrize("project_name", ["tenantry", "platform"])
@pytest.mark.parametrize("section", ENTRIES)
def test_an_unindented_entry_is_rejected_with_its_line_number(tmp_path, section, project_name):
    header = CLUSTERS if section == "clusters" else f"{CLUSTERS}  tenantry:{section}:\n"
    name, line_number = ENTRIES[section].split(":")[0], header.count("\n") + 1
    stack = load_stack_yaml(tmp_path, f"{header}    {ENTRIES[section]}", project_name)
    assert name in stack.model_dump(by_alias=True, warnings=False)[section]

    for indentation in ("", "  "):
        with pytest.raises(TenantryError, match=rf"Pulumi\.test\.yaml:{line_number}: {name} is"):
            load_stack_yaml(tmp_path, header + indentation + ENTRIES[section], project_name)


@pytest.mark.parametrize(
    ("stack_yaml", "expected_message"),
    [
        (f"tenantry:manifests: {{a: {MANIFEST_SET}}}", ":4: tenantry:manifests is outside config:"),
        (f"second: &set {MANIFEST_SET}", ":4: second is outside config:"),
        (
            f"---\nconfig: {{tenantry:manifests: {{a: {MANIFEST_SET}}}}}",
            ":5: Pulumi ignores a second document",
        ),
        (f"  manifests: {{a: {MANIFEST_SET}}}", "The nearest is tenantry:manifests"),
        ("  manifests:", "The nearest is tenantry:manifests"),
        (f"  platform:manifest: {{a: {MANIFEST_SET}}}", "The nearest is tenantry:manifests"),
        (f"  tenantry.manifests: {{a: {MANIFEST_SET}}}", "The nearest is tenantry:manifests"),
        (f"  tenantry: {{manifests: {{a: {MANIFEST_SET}}}}}", "The nearest is tenantry:manifests"),
        (f"  tenanty:manifests: {{a: {MANIFEST_SET}}}", "The nearest is tenantry:manifests"),
        (f"  former-name:manifests: {{a: {MANIFEST_SET}}}", "The nearest is tenantry:manifests"),
        (f"  tenantry:manifest: {{a: {MANIFEST_SET}}}", "The nearest is manifests"),
        (f"  own:\n    tenantry:manifests: {{a: {MANIFEST_SET}}}", ":5: tenantry:manifests is inside own"),
        # `pulumi config set` adds the project prefix to the key and moves it.
        (f"  platform:second: {MANIFEST_SET}\n{BLOCK_MANIFEST_SET}", ":4: second is directly under config:"),
        (
            f"{BLOCK_MANIFEST_SET}  second:\n    clusters: [eu]\n    files: [b]\n    third: {MANIFEST_SET}",
            ":8: second is directly",
        ),
        ("  web:\n  chart: {path: c}\n  targets: ['eu:p']", ":5: chart, targets are directly under config:"),
        ("  web: {chart: {path: c}, targets: ['eu:p'], timout: 3}", ":4: web is directly under config:"),
        (
            "  tenantry:apps:\n    web:\n      chart: {path: c}\n      targets: ['eu:p']\n      answers:\n"
            "        - values:\n            tag: v1\n  persistence.enabled: true",
            "fits in tenantry:apps.web.answers[0].values.",
        ),
        (f"{BLOCK_MANIFEST_SET}  recursive: true", "fits in tenantry:manifests.first."),
        (f"{BLOCK_MANIFEST_SET}    recursive: true", "tenantry:manifests.recursive must be a map"),
        (
            "  tenantry:edge:\n    eu:\n      nodes:\n        a: {}\n  b: {access: []}",
            "fits in tenantry:edge.eu.nodes.",
        ),
        (
            "  tenantry:usageProfiles:\n    p:\n      clusters: [eu]\n      resources:\n"
            "        a: {apiVersion: v1, kind: LimitRange}\n  b: {apiVersion: v1, kind: ResourceQuota}",
            "fits in tenantry:usageProfiles.p.resources.",
        ),
    ],
)
def test_other_misplaced_keys_are_rejected(tmp_path, stack_yaml, expected_message):
    with pytest.raises(TenantryError, match=re.escape(expected_message)):
        load_stack_yaml(tmp_path, CLUSTERS + stack_yaml)


@pytest.mark.parametrize(
    "stack_yaml",
    [
        "  domain: example.com\n  timeout: 30\n  aws:region: x",
        "  timeout: 30",
        "  apps: [one, two]",
        "  database: {host: db, port: 5432}",
        "  build: {context: ./web, dockerfile: Dockerfile}",
        "  images: {web: {context: ./web}}",
        "  monitoring: {clusters: [eu], retention: 7d}",
        f"  custom:second: {MANIFEST_SET}",
        "---\n# end",
    ],
)
def test_keys_for_the_users_own_code_are_accepted(tmp_path, stack_yaml):
    assert list(load_stack_yaml(tmp_path, CLUSTERS + BLOCK_MANIFEST_SET + stack_yaml).manifests) == ["first"]


def test_anchors_may_be_defined_before_config(tmp_path):
    stack_yaml = (
        f"defaults: &set {MANIFEST_SET}\n{CLUSTERS}"
        "  tenantry:manifests: {first: *set, second: {<<: *set}}"
    )
    assert list(load_stack_yaml(tmp_path, stack_yaml).manifests) == ["first", "second"]


def test_duplicate_keys_that_pulumi_accepts_are_rejected(tmp_path):
    with pytest.raises(TenantryError, match=":8: manifests is a duplicate key"):
        load_stack_yaml(
            tmp_path, f"{CLUSTERS}{BLOCK_MANIFEST_SET}  manifests: {{second: {MANIFEST_SET}}}", "tenantry"
        )

    stack_yaml = (
        '{"config": {"tenantry:clusters": {"eu": {"context": "\\ud83d\\ude00"},\n\t"eu": {"context": "b"}}}}'
    )
    (tmp_path / "other.json").write_text(stack_yaml)
    with pytest.raises(TenantryError, match=r"other\.json:2: eu is a duplicate key"):
        load_stack(tmp_path, {"tenantry:clusters": '{"eu": {"context": "b"}}'}, config_file="other.json")


@pytest.mark.parametrize(
    ("project_file", "settings", "config_file", "stack_file"),
    [
        ("Pulumi.yaml", {}, None, "Pulumi.test.yaml"),
        ("Pulumi.yml", {"stackConfigDir": "env"}, None, "env/Pulumi.test.yml"),
        ("Pulumi.json", {"config": "env"}, None, "env/Pulumi.test.json"),
        ("Pulumi.yaml", {"stackConfigDir": "env"}, "other.yaml", "subdirectory/other.yaml"),
    ],
)
def test_the_stack_file_that_pulumi_reads_is_validated(
    tmp_path, project_file, settings, config_file, stack_file
):
    for name in ("env", "subdirectory"):
        (tmp_path / name).mkdir()
    (tmp_path / project_file).write_text(json.dumps({"name": "platform", **settings}))
    (tmp_path / stack_file).write_text('{"config": {}, "second": {}}')
    with pytest.raises(TenantryError, match=re.escape(f"{stack_file.split('/')[-1]}:1: second is outside")):
        load_stack(tmp_path / "subdirectory", {"tenantry:clusters": "{}"}, config_file=config_file)


def test_the_project_file_and_config_without_a_stack_file_are_validated(tmp_path):
    config = {"tenantry:clusters": "{}"}
    with pytest.raises(TenantryError, match="second is directly under config:"):
        load_stack(tmp_path, config | {"platform:second": '{"clusters": ["eu"], "files": ["a"]}'})

    (tmp_path / "Pulumi.yaml").write_text(
        f"name: platform\noptions: {{refresh: always}}\nsecond: {MANIFEST_SET}"
    )
    with pytest.raises(TenantryError, match=r"^stack test: Pulumi\.yaml:3: second is outside config:"):
        load_stack(tmp_path, config)
