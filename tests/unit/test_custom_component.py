import pytest

from components.config.files import read_config_files
from components.custom import CustomSpec, call_render, convert_to_documents
from components.stack import StackSpec, check_config, parse_stack, reject_redefined_sections
from tenantry.errors import TenantryError
from tests.support.config_drivers import CLUSTERS, fake_pulumi_config
from tests.support.objects import build_config_map


class TeamSpec(CustomSpec):
    members: list[str]


class PlatformSpec(StackSpec):
    teams: dict[str, TeamSpec] = {}
    owners: list[str] = []
    domains: dict[str, str] = {}
    default_team: TeamSpec | None = None


def load_platform(directory, sections):
    (directory / "Pulumi.yaml").write_text("name: platform")
    (directory / "Pulumi.test.yaml").write_text(CLUSTERS + sections)
    files = read_config_files(directory, "platform", "test", None)
    config = check_config(fake_pulumi_config(CLUSTERS + sections), files, set, "stack test", PlatformSpec)
    return parse_stack(config, "stack test", PlatformSpec)


def test_a_project_section_can_have_any_type(tmp_path):
    sections = """\
  tenantry:owners: [ada]
  tenantry:domains: {eu: example.com}
  tenantry:defaultTeam: {clusters: [eu], members: [grace]}
  unrelated: {key: value}
"""
    stack = load_platform(tmp_path, sections)

    assert (stack.owners, stack.domains) == (["ada"], {"eu": "example.com"})
    assert stack.default_team == TeamSpec(clusters=["eu"], members=["grace"])


def test_an_unindented_entry_of_a_project_section_is_rejected(tmp_path):
    with pytest.raises(TenantryError, match="payments is directly under config:, but fits in tenantry:teams"):
        load_platform(tmp_path, "  tenantry:teams:\n  payments: {clusters: [eu], members: [ada]}\n")


def test_a_rendered_tuple_becomes_a_list():
    [document] = convert_to_documents([build_config_map("a", "b") | {"args": ("x", "y")}], "teams.a")

    assert document.body["args"] == ["x", "y"]


@pytest.mark.parametrize(
    ("rendered", "expected_message"),
    [
        (build_config_map("a", "b") | {"data": {"key": {"x"}}}, "tenantry:teams.a: .* not JSON: .* set"),
        ({"apiVersion": "v1", "kind": "ConfigMap"}, r"teams\.a\.objects\[0\]: metadata\.name is missing"),
    ],
)
def test_an_invalid_rendered_object_is_reported_with_its_entry(rendered, expected_message):
    with pytest.raises(TenantryError, match=expected_message):
        convert_to_documents([rendered], "teams.a")


@pytest.mark.parametrize(
    ("rendered", "expected_message"),
    [
        (None, "returned NoneType. It must return a list"),
        ({}, "returned dict. It must return a list"),
        (build_config_map("a", "b"), "returned dict. It must return a list"),
        ([build_config_map("a", "b"), None], "item 1 is not a Kubernetes object"),
        ([{}], "item 0 is not a Kubernetes object"),
    ],
)
def test_a_render_result_that_would_retire_objects_by_mistake_is_rejected(rendered, expected_message):
    with pytest.raises(TenantryError, match=f"teams.a on cluster eu: .*{expected_message}"):
        call_render(lambda: rendered, "teams.a", "eu")


@pytest.mark.parametrize("rendered", [[], [build_config_map("a", "b")]])
def test_a_render_function_can_be_a_generator(rendered):
    assert call_render(lambda: (obj for obj in rendered), "teams.a", "eu") == rendered


def test_an_exception_in_a_render_function_has_its_line_and_omits_its_message():
    password = "planted"

    def render():
        yield {}[password.upper()]

    with pytest.raises(TenantryError) as error:
        call_render(render, "teams.a", "eu")

    assert f"raised KeyError at {__file__}:{render.__code__.co_firstlineno + 1} " in str(error.value)
    assert "PLANTED" not in str(error.value)


def test_a_project_section_cannot_have_the_name_of_a_built_in_one():
    class ConflictingSpec(StackSpec):
        edge: dict[str, TeamSpec] = {}

    reject_redefined_sections(PlatformSpec)
    with pytest.raises(TenantryError, match=r"ConflictingSpec\.edge redefines a built-in section"):
        reject_redefined_sections(ConflictingSpec)
