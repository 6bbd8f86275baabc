"""The StackInventory resource: records where the stack's objects can be, and retires them when it is deleted.

Pulumi records nothing for a create that fails or is killed. This resource's create cannot fail, so it is
stored in the state before any object is written.
"""

import pulumi
from pulumi.dynamic import CreateResult, DiffResult, Resource, UpdateResult

from providers.runtime.base import Provider
from providers.runtime.deletion import destroy_inventory, should_delete_objects
from providers.runtime.request import ProviderRequest, handle_request
from tenantry.state.properties import PropertyMap, encode_properties
from tenantry.state.schema import StackInventoryProperties


class StackInventoryProvider(Provider[StackInventoryProperties]):
    schema = StackInventoryProperties

    def check_inputs(
        self, _olds: StackInventoryProperties, news: StackInventoryProperties, _request: ProviderRequest
    ) -> StackInventoryProperties:
        """Record that this run declares the stack, and return `news`."""
        self.run_state.is_stack_declared = True
        return news

    def diff_inputs(self, olds: StackInventoryProperties, news: StackInventoryProperties) -> DiffResult:
        """Report a change only if `news` has an owner, a kind or a namespace that `olds` lacks.

        So is a unit's new `retain` or `protect`.
        """
        old, new = olds.get_document(), news.get_document()
        return DiffResult(changes=not new.get_scope() <= old.get_scope() or new.changes_policies(old))

    def create(self, props: PropertyMap) -> CreateResult:
        """Store `props`, with a constant resource ID."""
        return CreateResult("inventory", props)

    def update(self, _id: str, _olds: PropertyMap, news: PropertyMap) -> UpdateResult:
        """Store `news`."""
        return UpdateResult(news)

    def delete(self, _id: str, props: PropertyMap) -> None:
        """Retire the objects of every entry in `props`, unless the stack is still declared."""
        with handle_request() as request:
            if should_delete_objects(self.run_state):
                inventory = self.decode_inputs(request.get_latest_properties(props))
                request.run(destroy_inventory(inventory.get_document(), request))


class StackInventory(Resource, module="tenantry", name="StackInventory"):
    def __init__(self, name: str, inputs: StackInventoryProperties, opts: pulumi.ResourceOptions) -> None:
        super().__init__(StackInventoryProvider(), name, encode_properties(inputs), opts)
