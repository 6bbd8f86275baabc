import json
import subprocess
import sys
from pathlib import Path

import pytest
import yaml
from jsonschema import Draft202012Validator
from referencing import Registry, Resource

from benchmarks import chart
from components.framework.plan_export import PlanSection, format_plan_markdown
from tenantry import toolchain

ROOT = Path(__file__).resolve().parents[2]
ACTIONLINT = toolchain.Package(
    "actionlint-1.7.12-h8bc977c_0.conda",
    "1fff5ee0d83045ef90104ca83f52b4c44feb4ab2036fc7903fe9733f50721209",
    2131192,
    ("actionlint",),
)
SCHEMA_VALIDATOR = Draft202012Validator(json.loads((ROOT / "stacks/schema.json").read_text()))


def test_the_schema_and_the_reference_match_the_specs(tmp_path):
    for directory in ("stacks", "docs"):
        (tmp_path / directory).mkdir()
    subprocess.run([sys.executable, "-m", "components.reference"], cwd=tmp_path, check=True)
    for name in ("stacks/schema.json", "stacks/include.schema.json", "docs/reference.md"):
        assert (tmp_path / name).read_text() == (ROOT / name).read_text(), "run `make reference`"


@pytest.mark.parametrize("stack", ["dev", "staging", "prod"])
def test_the_schema_accepts_the_stack_files_and_rejects_misspelled_keys(stack):
    stack_yaml = (ROOT / f"stacks/Pulumi.{stack}.yaml").read_text()
    SCHEMA_VALIDATOR.validate(
        yaml.safe_load(stack_yaml.replace("image.tag: v1", "image.tag: {secure: x}") + "  aws:region: x")
    )
    for valid_key, misspelled_key in (
        ("tenantry:apps", "tenantry:app"),
        ("context:", "contxt:"),
        ("answers:", "answer:"),
    ):
        assert not SCHEMA_VALIDATOR.is_valid(yaml.safe_load(stack_yaml.replace(valid_key, misspelled_key)))


def test_an_entry_may_be_incomplete_only_with_includes():
    config = {"tenantry:clusters": {}, "tenantry:apps": {"web": {"chart": {"version": "1.0.0"}}}}
    assert not SCHEMA_VALIDATOR.is_valid({"config": config})
    SCHEMA_VALIDATOR.validate({"config": config | {"tenantry:include": ["a.yaml"]}})

    registry = Registry().with_resource("schema.json", Resource.from_contents(SCHEMA_VALIDATOR.schema))
    schema = json.loads((ROOT / "stacks/include.schema.json").read_text())
    validator, included = (
        Draft202012Validator(schema, registry=registry),
        (ROOT / "stacks/shared/web.yaml").read_text(),
    )
    validator.validate(yaml.safe_load(included))
    assert not validator.is_valid(yaml.safe_load(included.replace("targets:", "target:")))


def test_the_workflow_passes_actionlint():
    directory = toolchain.install_toolchain([ACTIONLINT], "actionlint")
    command = [(directory or Path()) / "actionlint", ROOT / ".github/workflows/platform.yml"]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout


@pytest.mark.parametrize(
    "value", ["```\n# @all <img src=x>", "\n`````\n~~~", "`" * 100_000, "\r```\x1b[2J"], ids=len
)
def test_user_input_cannot_escape_the_markdown_code_block(value):
    heading, _, opening_fence, *block_lines, closing_fence = format_plan_markdown(
        "prod", [PlanSection("a", "manifests.a", value)], []
    ).splitlines()
    assert heading == "### Plan for `prod`: no objects change"
    assert opening_fence == f"{closing_fence}text" and len(closing_fence) >= 3
    assert not any(closing_fence in line for line in block_lines)
    assert sum(map(len, block_lines)) < 65_000


def test_the_benchmark_chart_matches_the_published_results():
    assert chart.draw_chart(chart.BENCHMARKS_PAGE.read_text()) == chart.CHART_FILE.read_text(), (
        "run `make bench BENCH=chart`"
    )
