"""The StateMarker resource: is stored in the state before any other Tenantry resource.

Pulumi 3.125 crashes when a program requests the state of a stack that has none. In a preview, this resource's
ID is known only if the stack has been deployed, which tells the program whether it can request the state.
"""

from importlib import import_module
from threading import Thread

import pulumi
from pulumi.dynamic import CreateResult, Resource

from providers.runtime.base import Provider
from tenantry.kube.client.credentials import preload_client_libraries
from tenantry.state.properties import PropertyMap
from tenantry.state.schema import Properties


class WitnessProvider(Provider[Properties]):
    schema = Properties

    def create(self, _props: PropertyMap) -> CreateResult:
        """Start importing the apply engine in the background, and return a constant resource ID."""
        Thread(target=_preload_engine, daemon=True).start()
        return CreateResult("deployed", {})


class StateMarker(Resource, module="tenantry", name="Witness"):
    def __init__(self, name: str, opts: pulumi.ResourceOptions) -> None:
        super().__init__(WitnessProvider(), name, {}, opts)


def _preload_engine() -> None:
    """Import the apply engine while the Pulumi program plans. A first update always needs it."""
    import_module("tenantry.kube.engine.apply_workspaces")
    preload_client_libraries()
