"""Formats what an import has written, what it has not translated, and the steps that follow."""

from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence

from tenantry.kube.diff.formatting import escape_unprintable
from tenantry.kube.diff.redaction import Redactor
from tenantry.kube.diff.secret_index import MIN_FRAGMENT_LENGTH
from tenantry.migration.grouping import UnitGroup
from tenantry.migration.model import ImportResult


def format_findings(groups: Sequence[UnitGroup], result: ImportResult) -> list[str]:
    """Return the lines about what the user must complete or review. The include file repeats them."""
    blockers = [
        f"{group.address}: {text}" for group in groups for text in dict.fromkeys(group.units[0].blockers)
    ]
    lines_by_heading = {
        "Suspended, as they are incomplete. Complete each, and then remove its `suspend`:": blockers,
        "Not translated:": _format_by_origin(result.origins_by_omission),
        "Notes:": _format_by_origin(result.origins_by_note),
    }
    redactor = Redactor(secret for secret in result.secrets if len(secret) >= MIN_FRAGMENT_LENGTH)
    return [
        line
        for heading, lines in lines_by_heading.items()
        if lines
        for line in (heading, *(f"  {escape_unprintable(redactor.redact_text(text))}" for text in lines))
    ]


def format_summary(groups: Sequence[UnitGroup], output_name: str, secret_count: int) -> str:
    counts = ", ".join(
        f"{number:,} in {name}" for name, number in Counter(item.section for item in groups).items()
    )
    secrets = f" Pulumi secrets added to the stack file: {secret_count:,}." if secret_count else ""
    return f"Wrote {output_name}. Units: {counts}.{secrets}"


def format_steps(result: ImportResult, output_name: str, *, is_included: bool) -> Iterator[str]:
    """Yield the numbered steps that complete the migration."""
    commands_by_step: dict[str, Sequence[str]] = {}
    if not is_included:
        commands_by_step[f"Add {output_name} to `tenantry:include` in the stack file."] = ()
    commands_by_step["Run `pulumi preview`. It should adopt objects, and change no field."] = ()
    if result.stop_commands:
        commands_by_step["Stop the controller, in this order. It then deletes nothing:"] = (
            result.stop_commands
        )
    else:
        commands_by_step["Stop the jobs that run Helm for these releases."] = ()
    commands_by_step[f"Run `pulumi up`, and then remove `adopt` from {output_name}."] = ()
    if result.cleanup_commands:
        step = "Delete the stopped objects. Remove no file from Git before the controller is stopped:"
        commands_by_step[step] = result.cleanup_commands
    yield "Next:"
    for number, (step, commands) in enumerate(commands_by_step.items(), 1):
        yield from (f"  {number}. {step}", *(f"     {command}" for command in commands))


def _format_by_origin(origins_by_text: Mapping[str, Collection[str]]) -> list[str]:
    return [f"{text}: {', '.join(sorted(origins))}" for text, origins in sorted(origins_by_text.items())]
