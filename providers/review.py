"""The Review resource: a no-op that passes all of the stack's objects to a policy pack at once.

Pulumi validates each resource just before it is written, and the whole stack only afterwards. No Inventory is
registered until the Review is, so one policy violation blocks every write.
"""

import pulumi
from pulumi.dynamic import CreateResult, ReadResult, Resource

from providers.runtime.base import Provider
from providers.runtime.request import handle_request
from tenantry.state.properties import PropertyMap, encode_properties
from tenantry.state.schema import ReviewProperties


class ReviewProvider(Provider[ReviewProperties]):
    schema = ReviewProperties

    def create(self, _props: PropertyMap) -> CreateResult:
        """Return a constant resource ID and no outputs."""
        return CreateResult("review", {})

    def read(self, id_: str, props: PropertyMap) -> ReadResult:
        """Register all components' Secrets in `props` with the redactor, and return `id_` and `props`.

        A refresh does not run the Pulumi program, so the redactor has no other source for them.
        """
        with handle_request() as request:
            request.get_latest_properties(props)
        return ReadResult(id_, props)


class Review(Resource, module="tenantry", name="Review"):
    def __init__(self, name: str, inputs: ReviewProperties, opts: pulumi.ResourceOptions) -> None:
        super().__init__(ReviewProvider(), name, encode_properties(inputs), opts)
