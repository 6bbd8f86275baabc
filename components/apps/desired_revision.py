"""Resolves an app's desired revision: its chart and answers, or those of the `rollbackTo` revision."""

from dataclasses import dataclass

import msgspec

from components.apps.answers import Answers
from components.apps.spec import AppSpec
from components.framework.run_context import RunContext
from tenantry.errors import TenantryError
from tenantry.helm.chart import Chart
from tenantry.helm.chart_loader import ChartLoader
from tenantry.kube.model.json_values import walk_values
from tenantry.rollout.revisions import Revision, RevisionHistory, decode_history
from tenantry.state.records import AppResult


@dataclass(frozen=True)
class DesiredRevision:
    chart: Chart
    revision: Revision
    history: RevisionHistory  # excludes `revision` until it is recorded
    rollout_id: str  # identifies the rollout to `revision`
    answers: Answers  # where the answers of `revision` come from. It is empty for a rollback

    def get_chart(self, revision: Revision) -> Chart:
        """Return the chart of `revision`, which is this or a recorded one."""
        return self.chart if revision.chart_digest == self.chart.digest else self.history.get_chart(revision)


async def resolve_desired_revision(
    spec: AppSpec,
    chart_loader: ChartLoader,
    answers: Answers,
    stored: AppResult,
    config_path: str,
    run_context: RunContext,
) -> DesiredRevision:
    """Return the `stored` revision `spec.rollback_to`, or a new one from `chart_loader` and `answers`.

    A new revision records the run's secrets that occur in it. Raise a `TenantryError` that names
    `config_path` if the revision does not exist or the chart cannot be loaded.
    """
    history, rollout_id = decode_history(stored.history), stored.rollout_id
    if spec.rollback_to:
        try:
            rollback_revision = history.get_revision(spec.rollback_to)
        except TenantryError as error:
            raise TenantryError(f"tenantry:{config_path}.rollbackTo: {error}") from None
        run_context.redactor.add_secrets(rollback_revision.secrets)
        return DesiredRevision(
            history.get_chart(rollback_revision),
            msgspec.structs.replace(rollback_revision, restored_number=rollback_revision.number),
            history,
            rollout_id,
            answers,
        )
    source = spec.chart
    try:
        stored_archive = run_context.inputs.get_archive(config_path)
        chart = (
            Chart(stored_archive) if stored_archive else await chart_loader.start_load(source.build_source())
        )
        digest, title = chart.digest, chart.title
        run_context.inputs.add_archive(config_path, digest, chart.archive)
    except (TenantryError, OSError) as error:
        cause = error.strerror if isinstance(error, OSError) else error
        name = source.path or source.oci or f"{source.name} of {source.repo}"
        raise TenantryError(f"tenantry:{config_path}.chart: {name} cannot be used: {cause}.") from None
    patches = spec.build_patches()
    scalars = (
        value for _, value in walk_values([answers.layers, patches]) if isinstance(value, str | int | float)
    )
    used_secrets = sorted(run_context.secrets.intersection(map(str, scalars)))
    revision = Revision(
        digest, title, answers.layers, used_secrets, patches=patches, substitutes=spec.substitute
    )
    return DesiredRevision(chart, revision, history, rollout_id, answers)
