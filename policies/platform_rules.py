"""The project's policy rules. Add yours to RULES, which the pack runs after the built-in rules."""

from policies.rule import Finding, Rule  # noqa: F401
from tenantry.kube.model.objects import get_labels as labels  # noqa: F401

RULES: list[Rule] = []
