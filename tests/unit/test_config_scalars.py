"""An inline scalar has the same value as in a manifest or values file, or is rejected with its line."""

import json
import re
import subprocess

import pytest

from tenantry import toolchain
from tenantry.errors import TenantryError
from tenantry.helm.values import merge_layers
from tenantry.kube.manifests import yaml_parser
from tests.support.answers import read_answers
from tests.support.charts import write_chart
from tests.support.config_drivers import CLUSTERS, PulumiProject, load_stack

YAML_BOOLEANS = [
    spelling
    for word in ("y", "n", "yes", "no", "on", "off")
    for spelling in (word, word.title(), word.upper())
]
AMBIGUOUS_SCALARS = [
    *dict.fromkeys(YAML_BOOLEANS),
    *("[a, no]", "{a: {b: [off]}}", "{on: 1}", "{a: {N: 1}}", "{~: 1}", "{2027-01-02: 1}"),
    *("2027-01-02", "2027-1-2", "2027-01-02T03:04:05Z", "[&word no, *word]"),
    "{a: 2, <<: {a: 1}}",
]
UNAMBIGUOUS_SCALARS = [
    *("true", "False", "TRUE", "yEs", "null", "~", "", '""', "text", "22:22", "=", "1.2.30"),
    *('"no"', "'on'", "!!str off", '"2027-01-02"', '{"on": 1, "y": "n"}', '[&quoted "no", *quoted]'),
    *("0", "-3", "0.5", "0.00001", "12345678.5", "9007199254740991", "1e+21"),
    "[tRue]",
    *("{1: a, 0x10: b, true: c}", "{<<: [{a: 1}, {a: 2, b: 2}], b: 3}", "{a: 1, <<: {a: 1}}", "{}", "[]"),
]
# `helm --set` reads these differently from a values file.
AMBIGUOUS_ANSWERS = [
    *("1.10", "1.0", "0644", "1e3", "0x1f", "1_000", "+5", "99999999999999999999", "tRue"),
    *("{tag: 1.10}", "[0o644, 089, 0b11, .5]"),
]
APP_HEADER = "  tenantry:apps:\n    web:\n      chart: {path: c}\n      targets: [eu:p]\n      answers:\n"
# Each value is a YAML prefix that opens a map, and the indentation of that map's keys.
UNTYPED_FIELDS = {
    "values": (APP_HEADER + "        - values:\n", 12),
    "objects": ("  tenantry:manifests:\n    a:\n      clusters: [eu]\n      objects:\n        - spec:\n", 12),
    "resources": (
        "  tenantry:usageProfiles:\n    a:\n      clusters: [eu]\n      resources:\n        q:\n",
        10,
    ),
    "manifest": ("  tenantry:usageProfiles:\n    a:\n      clusters: [eu]\n      manifest:\n", 8),
    "market": (
        "  tenantry:marketNetworks:\n    m:\n      cluster: eu\n      apps:\n        a:\n"
        "          kind: Gateway\n          objects:\n            - spec:\n",
        16,
    ),
}


@pytest.fixture(scope="module")
def project(tmp_path_factory, binary_overrides):
    project = PulumiProject(tmp_path_factory.mktemp("project"))
    project.run("stack", "init", "test")
    return project


def format_entries(scalars, indentation):
    return "".join(f"{' ' * indentation}k{index}: {scalar}\n" for index, scalar in enumerate(scalars))


def get_rejected_lines(project, stack_yaml):
    project.stack_file.write_text(stack_yaml)
    with pytest.raises(TenantryError) as error:
        load_stack(project.directory, project.read_config())
    return sorted({int(line) for line in re.findall(r"Pulumi\.test\.yaml:(\d+): ", str(error.value))})


@pytest.mark.parametrize("field", UNTYPED_FIELDS)
def test_only_ambiguous_scalars_are_rejected_with_their_line_numbers(project, field):
    header, indentation = UNTYPED_FIELDS[field]
    answer_scalars = AMBIGUOUS_ANSWERS
    accepted, rejected = (
        (UNAMBIGUOUS_SCALARS, AMBIGUOUS_SCALARS + answer_scalars)
        if field == "values"
        else (UNAMBIGUOUS_SCALARS + answer_scalars, AMBIGUOUS_SCALARS)
    )
    first_line = (CLUSTERS + header).count("\n") + 1

    lines = get_rejected_lines(project, CLUSTERS + header + format_entries(rejected + accepted, indentation))

    assert lines == list(range(first_line, first_line + len(rejected)))


def test_accepted_answers_render_like_a_values_file_before_and_after_config_set(project, tmp_path):
    chart = write_chart(tmp_path / "c", {"templates/a.yaml": "v: {{ toJson .Values | quote }}"}, values={})

    def render_values(content, *arguments):
        command = [toolchain.find_binary("helm"), "template", chart, "-f-", *arguments]
        output = subprocess.check_output(command, input=content, env={"HOME": str(tmp_path)})
        return next(yaml_parser.parse_yaml_documents(output.decode()))[1]["v"]

    def render_answers():
        stack = load_stack(project.directory, project.read_config())
        values = merge_layers(read_answers(stack).layers.values())
        return render_values(
            yaml_parser.encode_json(values.tree), *(f"--set={item}" for item in values.integer_assignments)
        )

    project.stack_file.write_text(
        CLUSTERS + UNTYPED_FIELDS["values"][0] + format_entries(UNAMBIGUOUS_SCALARS, 12)
    )
    expected = render_values(format_entries(UNAMBIGUOUS_SCALARS, 0).encode())
    assert len(json.loads(expected)) > 20
    assert render_answers() == expected
    project.run("config", "set", "--stack", "test", "--path", "tenantry:apps.web.timeout", "30")
    assert render_answers() == expected


def test_a_string_field_keeps_its_literal_or_is_rejected_with_its_line_number(project):
    labels = "      labels: {a: no, y: on, tier: 1, ratio: 0.5, canary: true, v: '1.10'}\n"
    header = "config:\n  tenantry:clusters:\n    eu:\n      context: eu\n"
    project.stack_file.write_text(header + labels + "      skip: no\n")
    cluster = load_stack(project.directory, project.read_config()).clusters["eu"]
    assert cluster.labels == {
        "a": "no",
        "y": "on",
        "tier": "1",
        "ratio": "0.5",
        "canary": "true",
        "v": "1.10",
    }
    assert cluster.skip is False

    stack_yaml = (
        f"{header}      labels: {{version: 1.10}}\n"
        "    007: {context: us}\n"
        f"{APP_HEADER}        - stringValues: {{account: 012345}}\n"
        "      timeout: 1.50\n"
        "      rollingUpdate: {waves: [{version: 1.10}]}\n"
    )
    assert get_rejected_lines(project, stack_yaml) == [5, 6, 12, 14]


def test_project_level_config_is_validated_unless_the_stack_overrides_it(tmp_path):
    app = {"chart": {"path": "c"}, "targets": ["eu:p"], "answers": [{"values": {"enabled": "no"}}]}
    config = {"tenantry:clusters": '{"eu": {"context": "eu"}}', "tenantry:apps": json.dumps({"web": app})}
    section = json.dumps({"web": app})
    unquoted = section.replace('"no"', "no")
    (tmp_path / "Pulumi.yaml").write_text(f"name: platform\nconfig:\n  tenantry:apps:\n    value: {unquoted}")
    with pytest.raises(TenantryError, match=r"Pulumi\.yaml:4: .*values\.enabled is no"):
        load_stack(tmp_path, config)

    (tmp_path / "Pulumi.test.yaml").write_text(f"{CLUSTERS}  tenantry:apps: {section}")
    assert load_stack(tmp_path, config).apps["web"].answers[0].values == {"enabled": "no"}


@pytest.mark.parametrize("values", [{"enabled": "no"}, {"a": [{"b": "Off"}]}, {"on": 1}])
def test_an_ambiguous_string_with_no_source_text_is_rejected(tmp_path, values):
    app = {"chart": {"path": "c"}, "targets": ["eu:p"], "answers": [{"values": values}]}
    config = {"tenantry:clusters": '{"eu": {"context": "eu"}}', "tenantry:apps": json.dumps({"web": app})}
    with pytest.raises(TenantryError, match=r"tenantry:apps\.web\.answers\[0\]\.values.* ESC"):
        load_stack(tmp_path, config)
