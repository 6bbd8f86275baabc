"""Watch events and object transitions. All recipients share one event instance, which is encoded once."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import orjson

from tenantry.kube.model.objects import Object, with_metadata

ObjectKey = tuple[str, str]  # namespace and name
ADDED, MODIFIED, DELETED, BOOKMARK = "ADDED", "MODIFIED", "DELETED", "BOOKMARK"


def get_object_key(obj: Object) -> ObjectKey:
    """Return the namespace and name of `obj`."""
    return obj["metadata"].get("namespace", ""), obj["metadata"]["name"]


def get_resource_version(obj: Object) -> int:
    """Return the resourceVersion of `obj`."""
    return int(obj["metadata"]["resourceVersion"])


@dataclass
class WatchEvent:
    type: str
    obj: Object
    current_object: Object | None = None  # set on DELETED if the object still exists but no longer matches

    @cached_property
    def data(self) -> bytes:
        return orjson.dumps(self.obj)


@dataclass
class Transition:
    """The state of one object before and after a change. None means that it does not exist."""

    old: Object | None
    new: Object | None
    version: int

    def to_event(self, matches: Callable[[Object | None], bool]) -> WatchEvent | None:
        """Return the event for a watch with the predicate `matches`, or None if neither state matches."""
        if matches(self.new):
            return self._modified_event if matches(self.old) else self._added_event
        return self._deleted_event if matches(self.old) else None

    @cached_property
    def _added_event(self) -> WatchEvent:
        return WatchEvent(ADDED, self.new or {})

    @cached_property
    def _modified_event(self) -> WatchEvent:
        return WatchEvent(MODIFIED, self.new or {})

    @cached_property
    def _deleted_event(self) -> WatchEvent:
        """The event carries the old content, because the new content is outside the watch's scope."""
        return WatchEvent(DELETED, with_metadata(self.old or {}, resourceVersion=str(self.version)), self.new)


class Snapshot(NamedTuple):
    objects: Mapping[ObjectKey, Object]
    version: int

    def compute_transitions(self, objects: Mapping[ObjectKey, Object]) -> Iterator[Transition]:
        """Yield the transitions from this snapshot to `objects`.

        Deletes come first and carry the snapshot's version, so a client that resumes midway misses none.
        """

        def has_same_uid(key: ObjectKey, old: Object) -> bool:
            return key in objects and objects[key]["metadata"]["uid"] == old["metadata"]["uid"]

        retained = {key: old for key, old in self.objects.items() if has_same_uid(key, old)}
        yield from (
            Transition(old, None, self.version) for key, old in self.objects.items() if key not in retained
        )
        for new in sorted(objects.values(), key=get_resource_version):
            previous = retained.get(get_object_key(new))
            if not previous or get_resource_version(previous) != get_resource_version(new):
                yield Transition(previous, new, get_resource_version(new))
