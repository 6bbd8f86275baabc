"""The Pulumi program: declares the components that the stack file configures."""

import pulumi

from components.apps.component import MultiClusterApps, MultiClusterAppsArgs
from components.edge.component import EdgeAccess, EdgeAccessArgs
from components.external_secrets.component import ExternalSecretsArgs, ExternalSecretsBeside
from components.faults import plain_errors
from components.fleet import Fleet
from components.kustomize import Kustomize, KustomizeArgs
from components.manifests import Manifests, ManifestsArgs
from components.market_network.component import MarketNetwork, MarketNetworkArgs
from components.stack import read_stack
from components.usage_profiles.component import UsageProfile, UsageProfileArgs

with plain_errors():
    stack = read_stack()
    fleet = Fleet("fleet", stack.clusters)
    if stack.external_secrets:
        eso = ExternalSecretsBeside("external-secrets", ExternalSecretsArgs(fleet, stack.external_secrets))
        pulumi.export("externalSecrets", eso.outputs)
    if stack.manifests:
        Manifests("manifests", ManifestsArgs(fleet, stack.manifests))
    for key, spec in stack.market_networks.items():
        network = MarketNetwork(key, MarketNetworkArgs(fleet, spec))
        # Export one output per app, because a preview prints a changed output in full.
        for app, address in network.apps.items():
            pulumi.export(f"{network.name}/{app}", address)
    if stack.apps:
        MultiClusterApps("apps", MultiClusterAppsArgs(fleet, stack.apps))
    if stack.edge:
        pulumi.export("edge", EdgeAccess("edge", EdgeAccessArgs(fleet, stack.edge)).outputs)
    if stack.usage_profiles:
        UsageProfile("usage-profiles", UsageProfileArgs(fleet, stack.usage_profiles))
    if stack.kustomize:
        Kustomize("kustomize", KustomizeArgs(fleet, stack.kustomize))
