"""The Scheduler resource: runs every job of an update, in the order of the dependency graph.

One resource does this, because the engine's cost grows with the square of the resource count, and it runs
only four operations per core. The Pulumi program computes the plan.

Pulumi stores nothing for a failed operation, which would lose the results of the jobs that succeeded. The
provider therefore succeeds with `failures` as an output, and the program fails the update.
"""

from collections import defaultdict
from contextlib import suppress

import msgspec
import pulumi
from pulumi.dynamic import CreateResult, DiffResult, ReadResult, Resource, UpdateResult

from providers.runtime.base import Provider
from providers.runtime.connection import ClusterForgottenError, open_client, open_client_pool
from providers.runtime.deletion import reclaim_entries, should_delete_objects
from providers.runtime.request import ProviderRequest, handle_request
from tenantry.state.encoding import decode_as, decode_value, encode_value
from tenantry.state.parser import StoredComponent, join_components
from tenantry.state.properties import PropertyMap, encode_properties
from tenantry.state.records import InventoryDocument, NodeRecord, Results
from tenantry.state.schema import SchedulerProperties

INPUTS = ("inventory", "nodes", "previous", "payload", "secrets", "sensitiveFields", "skippedClusters")
SECRET_OUTPUTS = ("results", "failures")


class SchedulerProvider(Provider[SchedulerProperties]):
    schema = SchedulerProperties

    def check_inputs(
        self, olds: SchedulerProperties, news: SchedulerProperties, _request: ProviderRequest
    ) -> SchedulerProperties:
        """Return `news` with the `update_count` of `olds`, incremented if there is a payload."""
        return msgspec.structs.replace(news, update_count=(olds.update_count or 0) + bool(news.payload))

    def diff_inputs(self, olds: SchedulerProperties, news: SchedulerProperties) -> DiffResult:
        """Report a change if `news` has a new payload, or a refresh has stored drift in `olds`."""
        return DiffResult(changes=olds.update_count != news.update_count or bool(olds.drift_summary))

    def create(self, props: PropertyMap) -> CreateResult:
        """Run the payload in `props`, and return a constant resource ID."""
        return CreateResult("scheduler", self.update("", {}, props).outs)

    def update(self, _id: str, _olds: PropertyMap, news: PropertyMap) -> UpdateResult:
        """Run the payload in `news`, and return its results and failures."""
        with handle_request() as request:
            inputs = self.decode_inputs(news)
            results, failures = (
                request.run(_run_payload(inputs, request))
                if inputs.payload
                else (inputs.previous_results, encode_value([]))
            )
        outputs = SchedulerProperties(
            update_count=inputs.update_count, results=results, failures=failures, drift_summary=""
        )
        return UpdateResult(encode_properties(outputs))

    def read(self, id_: str, props: PropertyMap) -> ReadResult:
        """Log the drift, and return `id_` and `props` with a summary of it."""
        with handle_request() as request:
            summary = request.run(
                _report_drift(self.decode_inputs(request.get_latest_properties(props)), request)
            )
        return ReadResult(id_, props | encode_properties(SchedulerProperties(drift_summary=summary)))

    def delete(self, _id: str, props: PropertyMap) -> None:
        """Restore the ownership metadata of the objects recorded in `props`.

        The StackInventory is deleted next and retires them. It stores no UIDs, so it needs that metadata.
        """
        with handle_request() as request:
            if should_delete_objects(self.run_state):
                scheduler = self.decode_inputs(request.get_latest_properties(props))
                self.run_state.deleted_owners.update(scheduler.get_results().deleted_owners)
                request.run(_reclaim_objects(scheduler, request))


class Scheduler(Resource, module="tenantry", name="Scheduler"):
    def __init__(
        self, name: str, inputs: pulumi.Output[SchedulerProperties], opts: pulumi.ResourceOptions
    ) -> None:
        encoded_inputs = inputs.apply(encode_properties)
        props = dict.fromkeys(SECRET_OUTPUTS) | {
            key: pulumi.Output.secret(encoded_inputs[key]) for key in INPUTS
        }
        opts = opts.merge(pulumi.ResourceOptions(additional_secret_outputs=list(SECRET_OUTPUTS)))
        super().__init__(SchedulerProvider(), name, props, opts)
        self.results: pulumi.Output[str] = pulumi.get(self, "results")
        self.failures: pulumi.Output[str] = pulumi.get(self, "failures")


def _list_components(properties: SchedulerProperties, results: Results) -> list[StoredComponent]:
    inventory = decode_as(properties.inventory or "", InventoryDocument)
    return join_components(inventory, decode_as(properties.nodes or "", list[NodeRecord]), results)


def _group_by_cluster(components: list[StoredComponent]) -> list[list[StoredComponent]]:
    groups: defaultdict[str, list[StoredComponent]] = defaultdict(list)
    for component in components:
        groups[component.identity].append(component)
    return list(groups.values())


async def _run_payload(inputs: SchedulerProperties, request: ProviderRequest) -> tuple[str, str]:
    """Return the encoded results and failures of the payload in `inputs`."""
    # Imported lazily: a run without changes does not need the engine.
    from tenantry.kube.diff.formatting import format_orphaned
    from tenantry.kube.engine.payload import decode_payload
    from tenantry.update.payload import UpdatePayload
    from tenantry.update.runner import UpdateRunner

    payload = decode_payload(decode_value(inputs.payload or ""), UpdatePayload)
    previous = decode_as(inputs.previous_results or "", Results)
    components = {component.owner: component for component in _list_components(inputs, previous)}
    async with open_client_pool(request.run_state) as connect:
        runner = UpdateRunner(
            payload,
            components,
            connect,
            request.report_progress,
            request.log_info,
            lambda cluster, job, orphaned: request.log_info(
                format_orphaned(cluster, job.filter_unplanned_orphans(orphaned))
            ),
        )
        results, failures = await runner.run(previous)
    request.has_failed = bool(failures)
    redact_text = request.run_state.redactor.redact_text
    return encode_value(results), encode_value(
        [msgspec.structs.replace(item, message=redact_text(item.message)) for item in failures]
    )


async def _report_drift(scheduler: SchedulerProperties, request: ProviderRequest) -> str:
    """Log through `request` how the live objects differ from `scheduler`, and return the redacted summary."""
    from tenantry.health.drift import detect_drift
    from tenantry.kube.client.discovery import discover_resources
    from tenantry.kube.client.tasks import gather_all_errors
    from tenantry.state.deployed import list_deployed_components

    redactor, summaries = request.run_state.redactor, []

    async def report_cluster(components: list[StoredComponent]) -> None:
        deployed = list_deployed_components(components, scheduler.skipped_clusters or (), redactor)
        if not (compared := [item for item in deployed if not item.is_excluded]):
            return
        with suppress(ClusterForgottenError):
            async with open_client(
                components[0].connection, components[0].identity, request.run_state
            ) as client:
                discovery = await discover_resources(client)
                reports = await gather_all_errors(detect_drift(client, discovery, item) for item in compared)
            for item, report in zip(compared, reports, strict=True):
                if details := report.format_details(client.cluster):
                    request.log_info(f"{item.component} on {details}")
                    summaries.append(redactor.redact_text(details.partition("\n")[0]))

    await gather_all_errors(
        map(report_cluster, _group_by_cluster(_list_components(scheduler, scheduler.get_results())))
    )
    return "; ".join(sorted(summaries))


async def _reclaim_objects(scheduler: SchedulerProperties, request: ProviderRequest) -> None:
    from tenantry.kube.client.tasks import gather_all_errors

    await gather_all_errors(
        reclaim_entries(
            group[0].connection, group[0].identity, {item.owner: item.result for item in group}, request
        )
        for group in _group_by_cluster(_list_components(scheduler, scheduler.get_results()))
    )
