"""A rule that selects objects to delete by kind and namespace, regardless of their owner."""

from collections.abc import Sequence

import msgspec

from tenantry.kube.model.objects import ObjectRef, format_group_kind


class PurgeRule(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """Selects every object of `kinds` for deletion, regardless of its owner."""

    kinds: Sequence[str] = msgspec.field(name="kinds")
    # Empty means cluster-wide, which is used only for a kcp workspace.
    namespace: str = msgspec.field(name="namespace", default="")
    reason: str = msgspec.field(name="why", default="")
    # Whether to keep the PersistentVolumeClaims and Secrets that the purged objects own.
    keeps_data: bool = msgspec.field(name="keeps_data", default=False)

    def matches_ref(self, ref: ObjectRef) -> bool:
        """Return whether the rule selects the object `ref`."""
        return self.namespace in ("", ref.namespace) and format_group_kind(ref.group_kind) in self.kinds
