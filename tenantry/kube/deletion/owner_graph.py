"""A model of Kubernetes' garbage collector: which objects a delete reaches through ownerReferences."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator
from typing import NamedTuple

from tenantry.kube.model.objects import ApiResource, GroupKind, Object, ObjectRef, is_terminating


class OwnerGraphNode(NamedTuple):
    api: ApiResource
    ref: ObjectRef
    uid: str
    live: Object  # only its metadata is read


def get_owner_references(live: Object) -> list[Object]:
    """Return the ownerReferences of `live`, or an empty list."""
    return live["metadata"].get("ownerReferences") or []


def get_owner_kind(reference: Object) -> GroupKind:
    """Return the group and kind of the owner that `reference` points to."""
    return reference["apiVersion"].rpartition("/")[0], reference["kind"]


class OwnerGraph:
    """Objects by UID. An owner that is in neither `nodes` nor `unresolved_uids` does not exist."""

    def __init__(self) -> None:
        self.nodes: dict[str, OwnerGraphNode] = {}
        self.unresolved_uids: set[str] = set()  # owners that could not be looked up
        self._dependent_uids: defaultdict[str, list[str]] = defaultdict(list)

    def add_object(self, api: ApiResource, live: Object) -> OwnerGraphNode:
        """Add `live`, an object of `api`, and return its node. An existing node for its UID is kept."""
        uid = live["metadata"]["uid"]
        if uid not in self.nodes:
            self.nodes[uid] = OwnerGraphNode(api, api.get_ref(live), uid, live)
            for reference in get_owner_references(live):
                self._dependent_uids[reference["uid"]].append(uid)
        return self.nodes[uid]

    def get_dependents(self, owner_uid: str) -> list[OwnerGraphNode]:
        """Return the direct dependents of `owner_uid`.

        The garbage collector ignores a namespaced owner of an object that is outside that namespace.
        """
        scope = self.nodes[owner_uid].ref.namespace
        dependents = (self.nodes[uid] for uid in self._dependent_uids.get(owner_uid, ()))
        return [node for node in dependents if scope in ("", node.ref.namespace)]

    def walk_dependents(
        self, root_uids: Iterable[str], should_descend: Callable[[OwnerGraphNode], bool] = lambda _: True
    ) -> Iterator[OwnerGraphNode]:
        """Yield each transitive dependent of `root_uids` once.

        A node for which `should_descend` returns False is yielded, but its dependents are not visited.
        """
        stack = list(root_uids)
        visited = set(stack)
        while stack:
            for node in self.get_dependents(stack.pop()):
                if node.uid not in visited:
                    visited.add(node.uid)
                    yield node
                    if should_descend(node):
                        stack.append(node.uid)

    def find_deleted_uids(
        self,
        root_uids: Collection[str],
        is_protected: Callable[[OwnerGraphNode], bool],
        *,
        any_owner: bool = False,
    ) -> set[str]:
        """Return `root_uids` and the UIDs that the garbage collector deletes with them.

        Nodes that satisfy `is_protected` count as detached. Any other node is deleted when all its owners are
        deleted or, with `any_owner`, when one is.
        """
        deleted_uids, stack = set(root_uids), list(root_uids)

        def is_deleted(uid: str) -> bool:
            if uid in self.nodes:
                return uid in deleted_uids or is_terminating(self.nodes[uid].live)
            return uid not in self.unresolved_uids

        while stack:
            for node in self.get_dependents(stack.pop()):
                if node.uid in deleted_uids or is_protected(node):
                    continue
                if any_owner or all(is_deleted(owner["uid"]) for owner in get_owner_references(node.live)):
                    deleted_uids.add(node.uid)
                    stack.append(node.uid)
        return deleted_uids
