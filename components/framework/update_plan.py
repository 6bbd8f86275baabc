"""Supports Pulumi's update plans: `preview --save-plan`, then `up --plan`.

The engine compares each resource with the plan just before it writes that resource, and before 3.262 it
prints both values of a secret property that differs. Generated passwords and certificates always differ. So
the plan records Tenantry's secret properties as unknown, which leaves them unconstrained. It constrains
fingerprints instead, which are outputs of the Fleet, and so are compared before the first write.
"""

import os
from collections.abc import Collection, Mapping, Sequence
from hashlib import sha256
from typing import Any

import msgspec
import orjson
import pulumi

from components.framework.component_plan import ComponentPlan, StackPlan
from components.framework.plan_export import PlanSection
from components.framework.state import PreviousState
from providers.runtime.base import PLAN_PREVIEW_INPUT
from tenantry.kube.model.json_values import map_strings
from tenantry.pulumi_command import get_option_values, has_flag, is_true, is_update_command
from tenantry.state.encoding import encode_value
from tenantry.state.parser import DYNAMIC_TYPE_PREFIX
from tenantry.state.properties import decode_properties
from tenantry.state.schema import DeclaredObjects

GENERATED_PLACEHOLDER = "(generated)"
# These decide which resources have constraints, so the update must be given the same ones.
SELECTION_OPTIONS = ("--target", "-t", "--replace", "--target-replace", "--exclude")


def uses_update_plan() -> bool:
    """Return whether the running command saves an update plan, or is constrained by one."""
    if get_option_values("--save-plan", "--plan"):
        return True
    is_experimental = is_true(os.environ.get("PULUMI_EXPERIMENTAL", ""))
    # Such an update is constrained by its own preview.
    has_preview = is_update_command() and not has_flag("--skip-preview", "-f")
    return has_preview and (is_experimental or has_flag("--strict"))


def is_plan_preview() -> bool:
    return pulumi.runtime.is_dry_run() and uses_update_plan()


def unconstrain_outputs(outputs: Mapping[str, Any]) -> dict[str, Any]:
    """Return a component's `outputs`, as unknown values if a plan is being recorded."""
    return dict.fromkeys(outputs, pulumi.UNKNOWN) if is_plan_preview() else dict(outputs)


def unconstrain_inputs(args: pulumi.ResourceTransformationArgs) -> pulumi.ResourceTransformationResult | None:
    """Transform the resource in `args` so that its provider hides its inputs from the update plan.

    Return None for other providers' resources, and for the Review, whose inputs policies need.
    """
    if not args.type_.startswith(DYNAMIC_TYPE_PREFIX) or args.type_ == f"{DYNAMIC_TYPE_PREFIX}Review":
        return None
    return pulumi.ResourceTransformationResult({**args.props, PLAN_PREVIEW_INPUT: True}, args.opts)


def build_review_contents(component_plan: ComponentPlan) -> DeclaredObjects:
    """Return the encoded objects of `component_plan` for policies, identical in preview and update."""
    encoded = {key: encode_value(value) for key, value in _build_contents(component_plan).items()}
    return decode_properties(encoded, DeclaredObjects)


def list_review_secrets(plan: StackPlan, secrets: Sequence[str]) -> list[str]:
    """Return `secrets` and those in `plan` to redact from policy violations, except generated values."""
    generated = "\n".join(value for item in plan.selected_plans for value in item.result.generated_values)
    return sorted({*secrets, *(value for value in plan.releases.list_values() if value not in generated)})


def compute_fingerprints(
    plan: StackPlan,
    state: PreviousState,
    secrets: Sequence[str],
    sections: Sequence[PlanSection],
    inputs_digest: str,
) -> dict[str, pulumi.Output[str]]:
    """Return the Fleet outputs that constrain an update to `plan`, the previous `state` and the inputs.

    Of `sections`, only the headings count, as other lines can have generated values.
    """
    fingerprints = {
        f"{item.component}@{item.cluster}": _compute_component_fingerprint(item)
        for item in plan.selected_plans
    }
    section_texts = [*plan.notes, *(section.text.partition("\n")[0] for section in sections)]
    fingerprints["stack"] = _compute_fingerprint(
        msgspec.to_builtins(plan.connections),
        inputs_digest,
        state.stack.fleet.attempted_digest,
        list_review_secrets(plan, secrets),
        section_texts,
    )
    return {f"plan of {name}": pulumi.Output.secret(value) for name, value in fingerprints.items()}


def _compute_component_fingerprint(component_plan: ComponentPlan) -> str:
    """Return a digest of the objects of one component on one cluster, and of the planned changes to them."""
    changes = [
        [
            change.action,
            change.workspace_path,
            list(change.ref),
            change.uid,
            [[field.location, field.old] for field in change.fields],
            [dependent.uid for dependent in change.dependents],
        ]
        for change in component_plan.plan.changes
    ]
    masked_changes = _mask_and_sort(changes, component_plan.result.generated_values)
    return _compute_fingerprint(
        component_plan.identity,
        component_plan.endpoint and component_plan.endpoint.server,
        _build_contents(component_plan),
        masked_changes,
    )


def _compute_fingerprint(*values: Any) -> str:
    """Hash `values`. They must include a cluster identity, so that a log cannot confirm a guessed secret."""
    selection = [sorted(get_option_values(option)) for option in SELECTION_OPTIONS]
    return sha256(orjson.dumps([selection, values], option=orjson.OPT_SORT_KEYS)).hexdigest()[:16]


def _build_contents(component_plan: ComponentPlan) -> dict[str, Any]:
    return {
        "objects": _mask_and_sort(
            list(component_plan.plan.objects.values()), component_plan.result.generated_values
        ),
        "inside": component_plan.plan.workspace_objects,
        "about": _mask_and_sort(component_plan.result.policy_inputs, component_plan.result.generated_values),
    }


def _mask_and_sort(items: Sequence[Any], generated_values: Collection[str]) -> list[Any]:
    """Mask `generated_values` in `items`, then sort. Sorting comes last, as a name can be generated too."""
    masked = map_strings(
        list(items), lambda value: GENERATED_PLACEHOLDER if value in generated_values else value
    )
    return sorted(masked, key=lambda item: orjson.dumps(item, option=orjson.OPT_SORT_KEYS))
