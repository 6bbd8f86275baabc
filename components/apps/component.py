"""The component for all apps of the stack."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass

import pulumi

from components.apps.adoption import HelmHistoryIndex
from components.apps.app import MultiClusterApp, MultiClusterAppArgs
from components.apps.spec import AppSpec
from components.fleet import Fleet
from tenantry.helm.chart_loader import ChartLoader


@dataclass(frozen=True)
class MultiClusterAppsArgs:
    fleet: Fleet
    apps: Mapping[str, AppSpec]


class MultiClusterApps(pulumi.ComponentResource):
    def __init__(
        self, name: str, args: MultiClusterAppsArgs, opts: pulumi.ResourceOptions | None = None
    ) -> None:
        """Register each of `args.apps`."""
        super().__init__("tenantry:index:MultiClusterApps", name, None, opts)
        releases_by_cluster: defaultdict[str, set[str]] = defaultdict(set)
        chart_loader, child_options = ChartLoader(), pulumi.ResourceOptions(parent=self)
        helm_histories = HelmHistoryIndex(releases_by_cluster)
        for key, spec in sorted(args.apps.items()):
            app = MultiClusterApp(
                key, MultiClusterAppArgs(args.fleet, spec, chart_loader, helm_histories), child_options
            )
            for target in app.targets:
                releases_by_cluster[target.cluster].add(f"{target.namespace}/{target.release}")
        self.ready = args.fleet.ready
        self.register_outputs({})
