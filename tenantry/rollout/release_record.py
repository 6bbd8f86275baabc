"""The release record: a Secret in the release's namespace with its render and its rollout state.

It is written before any object of the release. An interrupted rollout therefore resumes with the passwords
that the chart first generated, and a destroy finds the delete hooks. This is a stored format.
"""

import lzma
from base64 import b64decode, b64encode
from collections.abc import Iterable
from enum import StrEnum
from typing import Any

import msgspec
import orjson

from tenantry.errors import TenantryError
from tenantry.helm.install_only import InstallOnlyFields
from tenantry.helm.render_cache import Render
from tenantry.kube.client.http import Client
from tenantry.kube.manifests.documents import Document
from tenantry.kube.model import ownership
from tenantry.kube.model.declaration import ApplyOptions, DeclaredObject
from tenantry.kube.model.objects import (
    HOOK_ANNOTATION,
    SECRET,
    SECRETS,
    Object,
    ObjectRef,
    get_annotations,
    get_labels,
    with_metadata,
)
from tenantry.kube.model.ownership import APP_LABEL, RELEASE_ANNOTATION
from tenantry.kube.model.tool_metadata import HELM_NAME_ANNOTATION

RECORD_LABEL = "tenantry/record"  # a label on a record, whose value is its format version
FORMAT_VERSION = "1"
MAX_RECORD_BYTES = 1 << 20


class ReleaseEvent(StrEnum):
    NONE = ""
    INSTALL = "install"
    UPGRADE = "upgrade"
    ROLLBACK = "rollback"
    DELETE = "delete"
    ADOPT = "adopt"  # adopts a Helm release unchanged, and runs no hooks
    RECONCILE = "mend"  # corrects drift, and runs no hooks

    @property
    def display_name(self) -> str:
        """The name that plans print. It differs from the stored value for RECONCILE."""
        return "reconcile" if self is ReleaseEvent.RECONCILE else self.value


class ReleaseRecord(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    app: str = msgspec.field(name="app")
    namespace: str = msgspec.field(name="namespace")
    release: str = msgspec.field(name="release")
    current: Render = msgspec.field(name="current")
    # The render to roll back to if the rollout fails.
    previous: Render | None = msgspec.field(name="previous", default=None)
    rollout_id: str = msgspec.field(name="rollout", default="")  # the rollout that applied `current`
    # The event in progress, or NONE once the release is healthy.
    pending_event: ReleaseEvent = msgspec.field(name="pending", default=ReleaseEvent.NONE)
    # The same format as InventoryRecord.last_applied.
    last_applied: dict[str, list[Any]] = msgspec.field(name="finished", default_factory=dict)
    # Of `current`. It is set only for the install of a chart that can tell an install from an upgrade.
    install_only_fields: InstallOnlyFields | msgspec.UnsetType = msgspec.field(
        name="installOnly", default=msgspec.UNSET
    )
    # Counted as by Helm, so it exceeds that of `current` after a rollback.
    revision: int = msgspec.field(name="revision", default=1)
    # Where Helm stored the records of the release that this one has adopted.
    helm_namespace: str = msgspec.field(name="helmNamespace", default="")

    @property
    def key(self) -> str:
        return f"{self.namespace}/{self.release}"

    def declare_objects(self, documents: Iterable[Document], options: ApplyOptions) -> list[DeclaredObject]:
        """Return `documents` as declared objects of this release, to be applied with `options`."""
        return [
            DeclaredObject(self._add_release_metadata(body), f"{origin}, release {self.release}", options)
            for body, origin in documents
        ]

    def split_duplicates(self) -> tuple[list[Document], list[Document]]:
        """Return the objects of the current render that apply, and those that a later one replaces."""
        document_by_ref, replaced = dict[ObjectRef, Document](), []
        for document in self.current.output.objects:
            ref = ObjectRef.from_object(document.body)
            ref = ref._replace(namespace=ref.namespace or self.namespace)
            replaced += [document_by_ref[ref]] if ref in document_by_ref else []
            document_by_ref[ref] = document
        return list(document_by_ref.values()), replaced

    def _add_release_metadata(self, body: Object) -> Object:
        annotations = get_annotations(body) | {RELEASE_ANNOTATION: self.key}
        annotations.pop(HELM_NAME_ANNOTATION, None)  # with it, `helm install` would take the object
        return with_metadata(body, labels=get_labels(body) | {APP_LABEL: self.app}, annotations=annotations)

    def compress_record(self) -> bytes:
        """Return the record as LZMA-compressed JSON. Raise `TenantryError` if it exceeds a Secret's limit.

        Unlike zlib's window, LZMA's dictionary spans both renders, which are nearly identical.
        """
        encoded = orjson.dumps(msgspec.to_builtins(self))
        filters = [{"id": lzma.FILTER_LZMA2, "preset": 1, "dict_size": max(len(encoded), 4096)}]
        if len(data := lzma.compress(encoded, filters=filters)) > MAX_RECORD_BYTES:
            raise TenantryError(
                f"the rendered chart is too large for a Secret: {len(data):,} bytes after compression"
            )
        return data


def get_record_ref(namespace: str, release: str) -> ObjectRef:
    """Return the ref of the Secret that stores the record of `release` in `namespace`."""
    return ObjectRef(*SECRET, namespace, f"tenantry.{release}")


def get_release_key(obj: Object) -> str:
    """Return the `namespace/release` key in the release annotation of `obj`, or ""."""
    return get_annotations(obj).get(RELEASE_ANNOTATION, "")


def is_release_record(obj: Object) -> bool:
    """Return whether `obj` is a Secret that stores a release record."""
    return obj["kind"] == "Secret" and RECORD_LABEL in get_labels(obj)


def is_release_record_or_hook(obj: Object) -> bool:
    """Return whether `obj` is a record or a hook, which belong to a release but are not declared."""
    return is_release_record(obj) or HOOK_ANNOTATION in get_annotations(obj)


def decode_release_record(live: Object) -> ReleaseRecord:
    """Return the record in the Secret `live`. Raise `TenantryError` if it is corrupt or in another format."""
    try:
        if get_labels(live).get(RECORD_LABEL) == FORMAT_VERSION:
            document = orjson.loads(lzma.decompress(b64decode(live["data"]["record"])))
            return msgspec.convert(document, ReleaseRecord)
    except (KeyError, TypeError, ValueError, lzma.LZMAError):
        pass
    raise TenantryError(
        f"{ObjectRef.from_object(live)} is not a release record that this Tenantry can read. "
        "If a newer version wrote it, use that version. Otherwise delete it: the next update rebuilds it."
    )


async def write_release_record(client: Client, owner: str, record: ReleaseRecord) -> Object:
    """Apply and return the Secret that stores `record`, with the ownership metadata of `owner`."""
    ref = get_record_ref(record.namespace, record.release)
    metadata = {"name": ref.name, "namespace": ref.namespace, "annotations": {RELEASE_ANNOTATION: record.key}}
    metadata["labels"] = {APP_LABEL: record.app, RECORD_LABEL: FORMAT_VERSION}
    body = {"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "type": RECORD_LABEL}
    body["data"] = {"record": b64encode(record.compress_record()).decode()}
    return await client.apply_object(
        SECRETS, ownership.add_ownership_metadata(body, owner, ownership.compute_digest(ref, body))
    )
