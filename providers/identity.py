"""The IdentityCheck resource: verifies the cluster identity before other resources are deleted.

It guards resources that do not check the identity, and would be deleted from whichever cluster responds.
"""

from contextlib import suppress

import pulumi
from pulumi.dynamic import CreateResult, Resource

from providers.runtime.base import Provider
from providers.runtime.connection import ClusterForgottenError, open_client
from providers.runtime.request import handle_request
from providers.runtime.run_state import RunState
from tenantry.state.properties import PropertyMap, encode_properties
from tenantry.state.schema import ClusterProperties


class IdentityCheckProvider(Provider[ClusterProperties]):
    schema = ClusterProperties

    def create(self, props: PropertyMap) -> CreateResult:
        """Store `props` without contacting the cluster."""
        return CreateResult("check", props)

    def delete(self, _id: str, props: PropertyMap) -> None:
        """Fail unless the cluster has the identity in `props` or is listed in TENANTRY_FORGET."""
        with handle_request() as request, suppress(ClusterForgottenError):
            request.run(
                _verify_identity(self.decode_inputs(request.get_latest_properties(props)), self.run_state)
            )


class IdentityCheck(Resource, module="tenantry", name="IdentityCheck"):
    """Must depend on the resources that it guards, so that Pulumi deletes it before them."""

    def __init__(self, name: str, inputs: ClusterProperties, opts: pulumi.ResourceOptions) -> None:
        super().__init__(IdentityCheckProvider(), name, encode_properties(inputs), opts)


async def _verify_identity(cluster: ClusterProperties, run_state: RunState) -> None:
    async with open_client(cluster.get_connection(), cluster.identity, run_state):
        pass
