"""Evaluates one rule against the objects that are not exempt, and groups equal findings into one message."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from difflib import get_close_matches
from fnmatch import fnmatchcase
from typing import Any

from policies.rule import STRING_LIST_SCHEMA, Context, Finding, Rule
from policies.subjects import ObjectsByKind, Subjects
from tenantry.errors import MAX_REPORTED_ERRORS, is_full_output
from tenantry.kube.diff.formatting import escape_unprintable, format_names
from tenantry.kube.model.objects import ObjectRef
from tenantry.user_code import wrap_user_exception

EXEMPTIONS_SCHEMA = {
    "type": "array",
    "default": [],
    "items": {
        "type": "object",
        "required": ["objects", "reason"],
        "additionalProperties": False,
        "properties": {
            "objects": {"type": "array", "minItems": 1, "items": {"type": "string", "pattern": r"^\S+ \S+$"}},
            "clusters": STRING_LIST_SCHEMA | {"minItems": 1},
            "reason": {"type": "string", "pattern": r"\S"},
        },
    },
}


def build_settings_schema(rule: Rule) -> dict[str, Any]:
    """Return the JSON Schema of each setting of `rule`, including `exemptions`."""
    return {**rule.settings, "exemptions": EXEMPTIONS_SCHEMA}


def find_unknown_settings(rules: Sequence[Rule], config: Mapping[str, Iterable[str]]) -> Iterator[str]:
    """Yield an error message for each rule name or setting in `config` that `rules` does not define.

    Pulumi ignores such keys, which would leave a rule weaker than intended.
    """
    known_keys: dict[str, list[str]] = {
        rule.name: [*build_settings_schema(rule), "enforcementLevel"] for rule in rules
    } | {"all": []}
    for name, keys in sorted(config.items()):
        if name not in known_keys:
            yield f"{name} is not a rule. The nearest is {get_close_matches(name, known_keys, 1, 0)[0]}."
            continue
        for key in (key for key in keys if key not in known_keys[name]):
            closest_key = get_close_matches(key, known_keys[name], 1, 0)[0]
            yield f"{name}.{key} is not a known key. The nearest is {closest_key}."


def find_violations(
    rule: Rule,
    config: Mapping[str, Any],
    stack: str,
    subject_groups: Sequence[Subjects],
    known_objects: Mapping[tuple[str, str], ObjectsByKind],
) -> list[str]:
    """Return the messages for the violations of `rule`, configured by `config`, in `subject_groups`.

    `stack` and `known_objects`, keyed by cluster and workspace, are passed to the rule as its Context.
    """
    settings = {
        key: config.get(key, schema["default"]) for key, schema in build_settings_schema(rule).items()
    }
    grouped_findings: defaultdict[tuple[str, ...], dict[str, dict[str, None]]] = defaultdict(
        lambda: defaultdict(dict)
    )
    for subjects in subject_groups:
        context = Context(
            stack,
            settings,
            known_objects.get((subjects.cluster, subjects.workspace), {}),
            subjects.is_complete,
        )
        for ref, finding in _evaluate_rule(rule, subjects, context):
            if not any(
                _matches_exemption(exemption, subjects.cluster, ref) for exemption in settings["exemptions"]
            ):
                name = f"{ref.path} in {subjects.workspace}" if subjects.workspace else ref.path
                grouped_findings[ref.kind, *finding[:3]][subjects.cluster][name] = None
    messages = [
        _format_violation(objects_by_cluster, *key) for key, objects_by_cluster in grouped_findings.items()
    ]
    if len(messages) > MAX_REPORTED_ERRORS and not is_full_output():
        return [
            *messages[:MAX_REPORTED_ERRORS],
            f"and {len(messages) - MAX_REPORTED_ERRORS:,} more (TENANTRY_PLAN=full shows all)",
        ]
    return messages


def _evaluate_rule(rule: Rule, subjects: Subjects, context: Context) -> Iterator[tuple[ObjectRef, Finding]]:
    for obj in (
        obj for kind, objects in subjects.objects.items() if rule.applies_to_kind(kind) for obj in objects
    ):
        try:
            findings = list(rule.check(obj, context))
        except Exception as error:
            subject = f"cluster {subjects.cluster}: {ObjectRef.from_object(obj)}: rule {rule.name}"
            raise wrap_user_exception(subject, error) from None
        for finding in findings:
            if not (finding.is_missing and subjects.is_patch) and not _is_unknown(
                finding, subjects.unknown_paths
            ):
                yield finding.ref or ObjectRef.from_object(obj), finding


def _is_unknown(finding: Finding, unknown_paths: Sequence[str]) -> bool:
    """Return whether `finding` depends on a value in `unknown_paths`.

    A missing field can be set by another unknown value, as containers inherit the pod's securityContext.
    """

    def is_subpath(child_path: str, parent_path: str) -> bool:
        return bool(re.match(rf"{re.escape(parent_path)}($|[.\[])", child_path))

    overlaps = (is_subpath(finding.field, path) or is_subpath(path, finding.field) for path in unknown_paths)
    return any(overlaps) or (finding.is_missing and any("securityContext" in path for path in unknown_paths))


def _matches_exemption(exemption: Mapping[str, Any], cluster: str, ref: ObjectRef) -> bool:
    matches_cluster = cluster in exemption.get("clusters", [cluster])
    return matches_cluster and any(fnmatchcase(str(ref), pattern) for pattern in exemption["objects"])


def _format_violation(
    objects_by_cluster: Mapping[str, Mapping[str, None]], kind: str, field: str, message: str, remedy: str
) -> str:
    clusters_by_objects: defaultdict[tuple[str, ...], list[str]] = defaultdict(list)
    for cluster, objects in sorted(objects_by_cluster.items()):
        clusters_by_objects[tuple(objects)].append(cluster)
    locations = "; ".join(
        f"cluster{'s' * (len(group) > 1)} {format_names(group)}: {kind} {format_names(objects)}"
        for objects, group in clusters_by_objects.items()
    )
    return escape_unprintable(f"{locations}: {field} {message}. {remedy}.")
