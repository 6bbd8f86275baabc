"""The Inventory resource of releases before 0.3.0, for one component on one cluster.

An update moves its entry to the StackInventory, and then deletes the resource without its objects.
"""

from providers.runtime.base import Provider
from providers.runtime.deletion import destroy_inventory, should_delete_objects
from providers.runtime.request import handle_request
from tenantry.state.legacy import convert_inventories
from tenantry.state.properties import PropertyMap
from tenantry.state.schema import InventoryProperties


class InventoryProvider(Provider[InventoryProperties]):
    schema = InventoryProperties

    def delete(self, id_: str, props: PropertyMap) -> None:
        """Retire the objects that `id_` owns in the scope of `props`, unless the stack is still declared."""
        with handle_request() as request:
            if should_delete_objects(self.run_state):
                inventory = self.decode_inputs(request.get_latest_properties(props) | {"owner": id_})
                request.run(destroy_inventory(convert_inventories([inventory]), request))
