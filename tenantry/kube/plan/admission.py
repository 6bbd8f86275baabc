"""Makes a custom resource wait for the backend of a registered webhook that admits it."""

from collections.abc import Sequence
from dataclasses import replace

from tenantry.kube.model.change import Change
from tenantry.kube.model.objects import get_labels
from tenantry.kube.model.stages import Stage, get_stage
from tenantry.kube.model.webhooks import list_webhooks
from tenantry.kube.plan.context import PlanContext


def add_webhook_backends(context: PlanContext, changes: Sequence[Change]) -> Sequence[Change]:
    """Return `changes`, with `backends` set on each write that a live webhook of `context` admits.

    A new webhook is registered after the custom resources of its set, so it cannot reject them.
    """
    if not any(get_stage(change.ref.group_kind) is Stage.CUSTOM_RESOURCES for change in changes):
        return changes
    objects = {ref: desired.body for ref, desired in context.desired.items()}
    webhooks = [webhook for webhook in list_webhooks(objects) if webhook.configuration in context.live]

    def add_backends(change: Change) -> Change:
        backends = [
            backend
            for webhook in webhooks
            if webhook.admits_kind(change.ref.group_kind, change.api.plural)
            and webhook.selects_object(change.ref, get_labels(objects[change.ref]), objects)
            for backend in webhook.backends
        ]
        return replace(change, backends=tuple(backends)) if backends else change

    return [
        add_backends(change) if get_stage(change.ref.group_kind) is Stage.CUSTOM_RESOURCES else change
        for change in changes
    ]
