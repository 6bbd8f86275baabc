"""The ObjectSet resource of releases before 0.3.0. An update moves its results to the Scheduler."""

from providers.runtime.base import Provider
from providers.runtime.deletion import reclaim_entries, should_delete_objects
from providers.runtime.request import handle_request
from tenantry.state.properties import PropertyMap
from tenantry.state.records import SetResult
from tenantry.state.schema import ObjectSetProperties


class ObjectSetProvider(Provider[ObjectSetProperties]):
    schema = ObjectSetProperties

    def delete(self, _id: str, props: PropertyMap) -> None:
        """Restore the ownership metadata of the objects in `props`, by which their Inventory finds them."""
        with handle_request() as request:
            if should_delete_objects(self.run_state):
                object_set = self.decode_inputs(request.get_latest_properties(props))
                results = {object_set.owner: SetResult(object_set.last_applied or "")}
                if object_set.last_applied and object_set.identity:
                    request.run(
                        reclaim_entries(object_set.get_connection(), object_set.identity, results, request)
                    )
