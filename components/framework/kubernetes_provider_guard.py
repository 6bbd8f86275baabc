"""Prevents a destroy from deleting a program's own pulumi-kubernetes resources from the wrong cluster.

The plugin connects to whichever cluster a context currently points to. Pulumi deletes a resource's dependents
first, so an `IdentityCheck` that depends on those resources fails the destroy before any of them is deleted.
"""

from collections.abc import Mapping
from typing import Any

import pulumi

from components.framework.kubernetes_provider import ClusterAccess
from components.pulumi_internals import PROVIDER_PROPERTY
from providers.identity import IdentityCheck
from providers.runtime.inputs import as_input, as_secret_input
from tenantry.state.encoding import encode_value
from tenantry.state.schema import ClusterProperties


def _declare_identity_check(
    name: str, access: pulumi.Output[ClusterAccess], opts: pulumi.ResourceOptions
) -> None:
    """Declare the check `name` for the cluster of `access`. `opts` must depend on the protected resources."""
    unknown: pulumi.Output[Any] = pulumi.Output.from_input(pulumi.UNKNOWN)
    identity_and_connection = access.apply(
        lambda resolved: resolved.identity_and_connection if resolved.is_known else unknown
    )
    connection = as_secret_input(identity_and_connection[1].apply(encode_value))
    IdentityCheck(
        name,
        ClusterProperties(connection=connection, identity=as_input(identity_and_connection[0])),
        opts,
    )


class PluginGuard:
    def __init__(self) -> None:
        self._resources: list[pulumi.Resource] = []
        pulumi.runtime.register_stack_transformation(self._record_resource)

    def declare_checks(
        self, access_by_cluster: Mapping[str, pulumi.Output[ClusterAccess]], fleet: pulumi.Resource
    ) -> None:
        """Declare a check under `fleet` for each cluster in `access_by_cluster`.

        Call this after the program's top-level code has run.
        """
        for cluster, access in access_by_cluster.items() if self._resources else ():
            options = pulumi.ResourceOptions(parent=fleet, depends_on=self._resources)
            _declare_identity_check(f"provider@{cluster}", access, options)

    def _record_resource(self, args: pulumi.ResourceTransformationArgs) -> None:
        # The placeholders of plugin_handover.py are not the plugin's.
        parent_type = args.opts.parent.pulumi_resource_type if args.opts.parent else ""
        is_placeholder = parent_type.startswith("tenantry:") or PROVIDER_PROPERTY in args.props
        if args.type_.startswith("kubernetes:") and not is_placeholder:
            self._resources.append(args.resource)
