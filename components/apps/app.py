"""The component for one app: its releases on each of its clusters, and its rollout plan."""

import asyncio
from dataclasses import dataclass, replace
from functools import cached_property, partial

import pulumi

from components.apps.adoption import HelmHistoryIndex
from components.apps.answers import AnswerReader, Answers
from components.apps.cluster_plan import declare_releases
from components.apps.desired_revision import DesiredRevision, resolve_desired_revision
from components.apps.release_plan import ReleasePlanner
from components.apps.rename import RenameCheck
from components.apps.requests import RequestBuilder
from components.apps.rollout_plan import build_rollout_plan
from components.apps.spec import AppSpec
from components.apps.targets import Target, list_targets, split_into_batches
from components.fleet import Fleet
from components.framework.component_plan import RolloutPlan, StackPlan
from components.framework.declare import DeclareContext, DeclareResult, DeclareStage, Registration
from components.framework.stack_file import get_secrets_by_path
from components.framework.units import Unit, list_tree_files
from tenantry.helm.chart_loader import ChartLoader
from tenantry.kube.model.objects import Object, build_policy_input
from tenantry.rollout.revisions import COMPONENT_PREFIX
from tenantry.state.records import AppResult


@dataclass(frozen=True)
class MultiClusterAppArgs:
    fleet: Fleet
    spec: AppSpec
    chart_loader: ChartLoader
    helm_histories: HelmHistoryIndex


class MultiClusterApp(pulumi.ComponentResource):
    def __init__(
        self, name: str, args: MultiClusterAppArgs, opts: pulumi.ResourceOptions | None = None
    ) -> None:
        """Register the app on each cluster that `args.spec` targets. `name` is the key in `apps`."""
        self._args, self._config_path = args, (address := f"apps.{name}")
        fleet, spec = args.fleet, args.spec
        self.name = name = spec.name or name
        super().__init__("tenantry:index:MultiClusterApp", name, None, opts)
        file_names = [
            spec.chart.path,
            *(file_name for answer in spec.answers for file_name in answer.values_files),
        ]
        uses_clusters = spec.substitute or any(answer.clusters is not None for answer in spec.answers)
        fleet.add_unit(Unit(address, spec, partial(list_tree_files, file_names), uses_clusters))
        self.targets: list[Target] = []
        with fleet.isolate_errors(address):
            self.targets = list_targets(name, spec, fleet.clusters, address)
        self._resolved_spec = fleet.resolve_spec(COMPONENT_PREFIX + name, spec)
        self._targets_by_cluster: dict[str, list[Target]] = {}
        for target in self.targets:
            self._targets_by_cluster.setdefault(target.cluster, []).append(target)
        for cluster in sorted(self._targets_by_cluster):
            fleet.add_component(
                self,
                Registration(
                    COMPONENT_PREFIX + name, cluster, [address], self._declare_cluster, DeclareStage.CHARTS
                ),
            )
        if any(fleet.scope.is_selected(address, cluster) for cluster in self._targets_by_cluster):
            fleet.rollout_planners.append(self._plan_rollout)
            if spec.chart.path and not spec.rollback_to and not fleet.run_context.is_reconcile_run:
                # Helm packages it while the provider host starts.
                args.chart_loader.start_load(spec.chart.build_source())
        self.register_outputs({})

    @cached_property
    def _desired_revision(self) -> asyncio.Future[DesiredRevision]:
        async def resolve_revision() -> DesiredRevision:
            args, resolved_spec, config_path = self._args, await self._resolved_spec, self._config_path
            run_context = args.fleet.run_context
            secret_paths = {
                *get_secrets_by_path(run_context.inputs),
                *((*config_path.split("."), *key_path) for key_path in resolved_spec.secrets),
            }
            spec, stored_result = (
                resolved_spec.value,
                (await args.fleet.state).app_results.get(self.name, AppResult()),
            )
            answers = Answers()
            if not spec.rollback_to:
                variables = await args.fleet.variables
                answers = AnswerReader(
                    spec, self.targets, variables, secret_paths, config_path, run_context.inputs
                ).read_answers()
            return await resolve_desired_revision(
                spec, args.chart_loader, answers, stored_result, config_path, run_context
            )

        return asyncio.ensure_future(resolve_revision())

    async def _declare_cluster(self, context: DeclareContext) -> DeclareResult:
        desired, targets = await self._desired_revision, self._targets_by_cluster[context.client.cluster]
        if not context.stored:
            declared_releases = self._args.helm_histories.releases_by_cluster[context.client.cluster]
            await RenameCheck(
                self.name,
                self._config_path,
                desired.revision.chart_title,
                targets,
                context,
                declared_releases,
            ).reject_rename()
        secrets = {*context.state.secrets, *context.run_context.secrets, *desired.revision.secrets}
        variables = (await self._args.fleet.variables)[context.client.cluster]
        requests = RequestBuilder(self._config_path, desired, variables)
        planner = ReleasePlanner(
            self.name,
            self._config_path,
            self._args.spec,
            desired,
            requests,
            context,
            secrets,
            self._args.helm_histories,
        )
        result = await declare_releases(planner, targets)
        policy_inputs = [*result.policy_inputs, self._build_policy_input()]
        generated_values = frozenset(planner.generated_values)
        return replace(
            result,
            policy_inputs=policy_inputs,
            generated_values=generated_values,
            uses_api_group=desired.chart.checks_api_group,
        )

    def _build_policy_input(self) -> Object:
        spec, targets = self._args.spec, self.targets
        batches = split_into_batches(
            [(target, target) for target in targets], spec.rolling_update.batch_size, len(targets)
        )
        properties = {
            "chart": spec.chart.model_dump(),
            "clusters": sorted(self._targets_by_cluster),
            "batches": len([*batches]),
        }
        return build_policy_input("MultiClusterApp", self.name, properties)

    async def _plan_rollout(self, stack_plan: StackPlan) -> RolloutPlan | None:
        plans = (
            stack_plan.declared_plans[COMPONENT_PREFIX + self.name, cluster]
            for cluster in sorted(self._targets_by_cluster)
        )
        if not (selected_plans := [plan for plan in plans if plan.units]):
            return None
        fleet, desired = self._args.fleet, await self._desired_revision
        variables = [(await fleet.variables)[cluster] for cluster in self._targets_by_cluster]
        unused_scopes = desired.revision.list_unused_scopes(
            {scope for target in self.targets for scope in target.scopes}, variables
        )
        redactor = fleet.run_context.redactor
        return build_rollout_plan(
            self.name, self._args.spec, desired, self.targets, selected_plans, unused_scopes, redactor
        )
