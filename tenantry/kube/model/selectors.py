"""Parses and evaluates label selectors, and builds field selectors."""

import re
from collections.abc import Iterable, Mapping, Sequence

SelectorTerm = tuple[str, str, Sequence[str]]  # key, operator, values
TERM_PATTERN = re.compile(
    r"\s*(?P<not>!)?\s*(?P<key>[\w./-]+)"
    r"(?:\s*(?P<sign>==|=|!=)\s*(?P<value>[\w.-]*)|\s+(?P<word>in|notin)\s*\((?P<values>[\w.,\s-]*)\))?\s*(?:,|$)"
)
OPERATORS = {"=": "In", "==": "In", "in": "In", "!=": "NotIn", "notin": "NotIn"}


def matches_terms(labels: Mapping[str, str], terms: Iterable[SelectorTerm]) -> bool:
    """Return whether `labels` satisfies all `terms`."""
    return all(
        (labels.get(key) in values if values else key in labels) == (operator in ("In", "Exists"))
        for key, operator, values in terms
    )


def parse_label_selector(selector: str) -> list[SelectorTerm]:
    """Return the terms of `selector`. Raise `ValueError` if it is empty or malformed."""
    terms: list[SelectorTerm] = []
    offset = 0
    while offset < len(selector) or not terms:
        match = TERM_PATTERN.match(selector, offset)
        operator = match and (match["sign"] or match["word"])
        if not match or (match["not"] and operator):
            raise ValueError("is not a label selector such as region=eu,tier in (a,b),!canary")
        if operator:
            raw_values = match["value"] if match["sign"] else match["values"]
            terms.append(
                (match["key"], OPERATORS[operator], [value.strip() for value in raw_values.split(",")])
            )
        else:
            terms.append((match["key"], "DoesNotExist" if match["not"] else "Exists", []))
        offset = match.end()
    return terms


def format_label_selector(terms: Iterable[SelectorTerm]) -> str:
    """Return `terms` in the syntax of `parse_label_selector`."""
    templates = {"In": "{} in ({})", "NotIn": "{} notin ({})", "Exists": "{}", "DoesNotExist": "!{}"}
    return ",".join(
        ("{}={}" if (operator, len(values)) == ("In", 1) else templates[operator]).format(
            key, ",".join(values)
        )
        for key, operator, values in terms
    )


def build_name_selector(name: str) -> str:
    """Return the field selector that matches the object `name`."""
    return "metadata.name=" + re.sub(r"[\\,=]", r"\\\g<0>", name)
