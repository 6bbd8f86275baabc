"""Seeded property tests of user input: answers, quota overrides, request keys and label selectors."""

import re

from hypothesis import given, settings
from hypothesis import strategies as st

from components.usage_profiles.quota_overrides import OVERRIDE_PREFIX, apply_quota_overrides
from tenantry.edge.request_target import RequestTarget
from tenantry.errors import TenantryError
from tenantry.helm.values import AnswerLayer, format_value_path, merge_layers, parse_value_path, walk_leaves
from tenantry.kube.model.selectors import matches_terms, parse_label_selector
from tests.support.objects import build_object
from tests.unit.test_stack import build_stack_spec

seeded_settings = settings(derandomize=True, max_examples=150, deadline=None)
ANSWER_KEYS = st.text("ab.,=[]\\ é", min_size=1, max_size=4)
VALUE_TREES = st.dictionaries(
    ANSWER_KEYS,
    st.recursive(
        st.integers(0, 9) | st.text("xy"),
        lambda children: st.dictionaries(ANSWER_KEYS, children, min_size=1, max_size=3),
        max_leaves=6,
    ),
    max_size=4,
)
LABEL_KEYS = st.sampled_from(["a", "b", "in", "example.com/a"])
LABEL_VALUES = st.sampled_from(["", "x", "y", "notin"])
CONFIG_VALUES = st.recursive(
    st.none() | st.booleans() | st.integers(-1, 2) | st.sampled_from(["", "a", "eu", "eu:a", "a b", "25%"]),
    lambda children: (
        st.lists(children, max_size=2)
        | st.dictionaries(
            st.sampled_from(
                [
                    "eu",
                    "a",
                    "clusters",
                    "files",
                    "chart",
                    "path",
                    "targets",
                    "nodes",
                    "access",
                    "apps",
                    "values",
                    "answers",
                    "resources",
                    "adopt",
                ]
            ),
            children,
            max_size=4,
        )
    ),
)


@seeded_settings
@given(ANSWER_KEYS, st.lists(ANSWER_KEYS | st.integers(0, 99), max_size=3))
def test_a_value_path_round_trips(first, rest):
    assert parse_value_path(format_value_path((first, *rest))) == (first, *rest)


@seeded_settings
@given(VALUE_TREES, VALUE_TREES)
def test_the_later_layer_takes_precedence_and_flat_keys_equal_a_values_file(base, override):
    flat_answers = {format_value_path(path): value for path, value in walk_leaves(override)}
    merged = merge_layers([AnswerLayer(base, {}), AnswerLayer({}, flat_answers)]).tree
    assert merged == merge_layers([AnswerLayer(base, {}), AnswerLayer(override, {})]).tree
    assert dict(walk_leaves(override)).items() <= dict(walk_leaves(merged)).items()


@seeded_settings
@given(
    st.dictionaries(
        st.sampled_from(["q.pods", "q.storageclasses", "q.count_a", "q.", "q", "other.cpu"]) | st.text(),
        st.text() | st.sampled_from(["2", "1Gi", "{}", '{"a": 1}']),
    )
)
def test_no_annotation_produces_an_invalid_quota(annotations):
    quota = build_object("v1", "ResourceQuota", "q", spec={"hard": {"cpu": "1"}})
    namespace = build_object(
        "v1",
        "Namespace",
        "n",
        metadata={"annotations": {OVERRIDE_PREFIX + k: v for k, v in annotations.items()}},
    )
    apply_quota_overrides(quota, namespace, lambda _: None)
    assert quota["spec"]["hard"]["cpu"] == "1"
    assert all(re.fullmatch(r"\+?[0-9.]+[A-Za-z0-9+-]*", value) for value in quota["spec"]["hard"].values())


@seeded_settings
@given(
    st.lists(
        st.tuples(LABEL_KEYS, st.sampled_from(["=", "==", "!=", "in", "notin", "has", "!"]), LABEL_VALUES),
        min_size=1,
    ),
    st.dictionaries(LABEL_KEYS, LABEL_VALUES),
    st.sampled_from(["", " "]),
)
def test_a_parsed_selector_matches_the_reference_implementation(terms, labels, space):
    def format_term(key, operator, value):
        term_by_operator = {
            "has": key,
            "!": f"!{key}",
            "in": f"{key} in ({value},{space}z)",
            "notin": f"{key} notin (z,{value})",
        }
        return term_by_operator.get(operator, f"{key}{space}{operator}{space}{value}")

    def evaluate_term(key, operator, value):
        return (
            (key in labels) == (operator == "has")
            if operator in ("has", "!")
            else (labels.get(key) == value) != (operator in ("!=", "notin"))
        )

    selector = f",{space}".join(format_term(*term) for term in terms)
    assert matches_terms(labels, parse_label_selector(selector)) == all(
        evaluate_term(*term) for term in terms
    )


@seeded_settings
@given(
    st.sampled_from(["core", "apps"]),
    st.sampled_from(["null", "shop", "namespaces"]),
    st.sampled_from(["null", "a", "status", "a:b"]),
)
def test_a_key_and_its_url_parse_to_the_same_target(group, namespace, name):
    target = RequestTarget.from_key(f"/{group}/v1/pods/{namespace}/{name}")
    assert RequestTarget.from_path(target.path) == (target, False)


@seeded_settings
@given(
    st.sampled_from(
        [
            "clusters",
            "manifests",
            "apps",
            "edge",
            "usageProfiles",
            "marketNetworks",
            "externalSecrets",
            "kustomize",
        ]
    ),
    CONFIG_VALUES,
)
def test_any_stack_file_is_accepted_or_rejected_with_a_key_path(section, value):
    try:
        build_stack_spec(**{section: {"a": value}})
    except TenantryError as error:
        assert f"tenantry:{section}.a" in str(error)
