"""Serves the rules to Pulumi as a policy pack."""

import gc
import io
import sys
from functools import partial
from threading import Lock
from typing import Any

import grpc
from pulumi_policy import (
    EnforcementLevel,
    PolicyConfigSchema,
    PolicyPack,
    ReportViolation,
    ResourceValidationArgs,
    ResourceValidationPolicy,
    policy,
)

from policies import component_rules, platform_rules, pod_security, rbac, workloads
from policies.rule import Rule
from policies.subjects import SubjectReader, Subjects
from policies.violations import build_settings_schema, find_unknown_settings, find_violations
from tenantry.errors import escape_pulumi_markup

RULES = [*pod_security.RULES, *rbac.RULES, *workloads.RULES, *component_rules.RULES, *platform_rules.RULES]


class _ResourceValidator:
    """Caches the parsed objects of each resource, because Pulumi validates it once per rule."""

    def __init__(self) -> None:
        self._reader, self._lock = SubjectReader(), Lock()
        self._subjects_by_urn: dict[str, list[Subjects]] = {}

    def validate_resource(
        self, rule: Rule, resource: ResourceValidationArgs, report: ReportViolation
    ) -> None:
        """Call `report` with the redacted violations of `rule` in `resource`, if there are any."""
        with self._lock:
            if resource.urn not in self._subjects_by_urn:
                self._subjects_by_urn[resource.urn] = self._reader.read_resource(resource)
            stack, subject_groups = (
                resource.urn.removeprefix("urn:pulumi:").partition("::")[0],
                self._subjects_by_urn[resource.urn],
            )
            if violations := find_violations(
                rule, resource.get_config(), stack, subject_groups, self._reader.known_objects
            ):
                report(escape_pulumi_markup(self._reader.redactor.redact_text("\n".join(violations))), None)


class _Servicer(policy._PolicyAnalyzerServicer):
    """Validates the whole config, because pulumi_policy passes each rule only its own section."""

    def Configure(self, request: Any, context: grpc.ServicerContext) -> Any:
        """Apply the config in `request`, or abort `context` if it has an unknown rule or setting."""
        if errors := [
            *find_unknown_settings(
                RULES, {name: rule_config.properties for name, rule_config in request.policyConfig.items()}
            )
        ]:
            context.abort(grpc.StatusCode.INVALID_ARGUMENT, " ".join(errors))
        return super().Configure(request, context)  # type: ignore[no-untyped-call]


def serve_policy_pack() -> None:
    """Run the policy pack's gRPC server until Pulumi stops it."""
    gc.disable()  # the objects have no reference cycles, and the process exits with the run
    # pulumi_policy prints its port without flushing, and not every Pulumi version runs it unbuffered.
    sys.stdout = io.TextIOWrapper(io.FileIO(sys.stdout.fileno(), "w", closefd=False), write_through=True)
    validate_resource = _ResourceValidator().validate_resource
    policies = [
        ResourceValidationPolicy(
            rule.name,
            rule.description,
            partial(validate_resource, rule),
            EnforcementLevel(rule.level),
            PolicyConfigSchema(build_settings_schema(rule)),
        )
        for rule in RULES
    ]
    policy._PolicyAnalyzerServicer = _Servicer  # type: ignore[misc]
    PolicyPack("tenantry", [*policies])
