"""The provider of objects that pulumi-kubernetes has handed over. It contacts no cluster."""

from providers.runtime.base import Provider
from tenantry.state.schema import Properties


class HandoverProvider(Provider[Properties]):
    """Its resources are external, so Pulumi only reads them, which returns their properties."""

    schema = Properties
