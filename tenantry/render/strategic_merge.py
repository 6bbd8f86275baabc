"""Applies strategic merge patches with Kustomize, to many objects in each process."""

import asyncio
import os
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import orjson
import yaml

from tenantry.errors import TenantryError
from tenantry.kube.manifests.documents import parse_values
from tenantry.kube.model.objects import IDENTITY_FIELDS, Object, ObjectRef, get_nested, with_metadata
from tenantry.render.kustomization import KUSTOMIZATION_FILE_NAMES
from tenantry.render.kustomize import build_from_contents

BATCH_SIZE = 100  # Kustomize's time grows quadratically with the objects of one build
KUSTOMIZATION = b"{resources: [objects.yaml], patches: [{path: patches.yaml}]}"
DIRECTIVE_KEY = "$patch"
ANNOTATION_MASK = "masked-"  # Kustomize acts on some annotations, and can drop them or their object
PORT_GROUPS = ("", "apps", "batch")  # their ports merge by number and protocol
Outcome = Object | Exception


class _Job(NamedTuple):
    body: Object
    patch: Object
    outcome: asyncio.Future[Outcome]


class StrategicMerger:
    """Starting Kustomize costs more than a merge, so concurrent and repeated requests share a process."""

    def __init__(self) -> None:
        self._outcomes: dict[bytes, asyncio.Future[Outcome]] = {}
        self._queue: list[_Job] = []
        self._workers: set[asyncio.Task[None]] = set()

    async def merge_patch(self, body: Object, patch: Object) -> Object | None:
        """Return `body` with `patch` merged, or None if that deletes it. Raise TenantryError if it fails."""
        if patch.get(DIRECTIVE_KEY) == "delete":
            return None
        if (key := orjson.dumps([body, patch])) not in self._outcomes:
            self._outcomes[key] = asyncio.get_running_loop().create_future()
            body, patch = orjson.loads(key)  # without YAML aliases
            self._queue.append(_Job(body, patch, self._outcomes[key]))
            self._workers = {worker for worker in self._workers if not worker.done()}
            if len(self._workers) < min(len(self._queue) / BATCH_SIZE, os.cpu_count() or 1):
                self._workers.add(asyncio.create_task(self._run_queue()))
        if isinstance(outcome := await asyncio.shield(self._outcomes[key]), Exception):
            raise outcome
        _verify_result(outcome, patch)
        return outcome

    async def _run_queue(self) -> None:
        while self._queue:
            batch, self._queue = self._queue[:BATCH_SIZE], self._queue[BATCH_SIZE:]
            await _run_batch(batch)


def _verify_result(merged: Object, patch: Object) -> None:
    """Raise TenantryError if `merged` lacks a value of `patch`, as Kustomize drops some without an error."""
    identity_paths = [path for path in IDENTITY_FIELDS if get_nested(patch, *path) is not None]
    # A patch with a kind is a whole document, whose identity is a placeholder.
    if "kind" not in patch and any(get_nested(patch, *p) != get_nested(merged, *p) for p in identity_paths):
        raise TenantryError("a merge cannot change the apiVersion, namespace or name")
    content = with_metadata(patch | {"apiVersion": None, "kind": None}, name=None, namespace=None)
    if missing_entries := set(_walk_entries(content)).difference(_walk_entries(merged)):
        raise TenantryError(
            f"the merge drops the key {min(key for key, _ in missing_entries)}. "
            "Check that each list item has the key that identifies it, such as name"
        )


def _walk_entries(value: Any) -> Iterator[tuple[str, Any]]:
    """Yield each key of the maps in `value` that has a scalar, with that scalar, except for directives."""
    if isinstance(value, list):
        for item in value:
            yield from _walk_entries(item)
    elif isinstance(value, dict) and value.get(DIRECTIVE_KEY) != "delete":
        for key, child in value.items():
            if isinstance(child, dict | list):
                yield from _walk_entries(child)
            elif child is not None and key != DIRECTIVE_KEY:
                yield key, child


async def _run_batch(jobs: Sequence[_Job]) -> None:
    """Set the outcome of `jobs`. Kustomize does not say which patch fails, so each then runs separately."""
    outcomes: Sequence[Outcome]
    try:
        outcomes = await asyncio.to_thread(_merge_objects, jobs)
    except Exception as error:  # each caller raises it
        jobs_by_patch: defaultdict[bytes, list[_Job]] = defaultdict(list)
        for job in jobs:
            jobs_by_patch[orjson.dumps(job.patch)].append(job)
        if len(jobs_by_patch) > 1:
            for group in jobs_by_patch.values():
                await _run_batch(group)
            return
        outcomes = [error] * len(jobs)
    for index, job in enumerate(jobs):
        job.outcome.set_result(outcomes[index])


def _merge_objects(jobs: Sequence[_Job]) -> list[Object]:
    """Return the result of each of `jobs`. Each gets a unique name, as Kustomize rejects duplicates."""
    job_by_name = {f"object-{index}": job for index, job in enumerate(jobs)}
    files = {
        KUSTOMIZATION_FILE_NAMES[0]: KUSTOMIZATION,
        "objects.yaml": _encode_documents(
            _prepare_document(job.body, job.body, name) for name, job in job_by_name.items()
        ),
        "patches.yaml": _encode_documents(
            _prepare_document(job.patch, job.body, name) for name, job in job_by_name.items()
        ),
    }
    output = build_from_contents(Path("/"), {Path("/", name): content for name, content in files.items()})
    body_by_name = {body["metadata"]["name"]: body for _, body in parse_values(output, "Kustomize's output")}
    return [
        with_metadata(
            _rename_annotations(body_by_name[name], lambda key: key.removeprefix(ANNOTATION_MASK)),
            name=job.body["metadata"]["name"],
            namespace=job.body["metadata"].get("namespace"),
        )
        for name, job in job_by_name.items()
    ]


def _prepare_document(document: Object, body: Object, name: str) -> Object:
    """Return `document`, which is `body` or its patch, as Kustomize receives it under `name`."""
    document = document | {"apiVersion": body["apiVersion"], "kind": body["kind"]}
    if ObjectRef.from_object(body).group in PORT_GROUPS:
        document = _add_default_protocols(document)
    masked = _rename_annotations(document, lambda key: key if key == DIRECTIVE_KEY else ANNOTATION_MASK + key)
    return with_metadata(masked, name=name, namespace="default")


def _rename_annotations(document: Object, rename: Callable[[str], str]) -> Object:
    if not isinstance(annotations := get_nested(document, "metadata", "annotations"), dict):
        return document
    return with_metadata(document, annotations={rename(key): value for key, value in annotations.items()})


def _add_default_protocols(value: Any, key: str = "") -> Any:
    """Return `value`, which is under `key`, with a protocol in each port. Kustomize can drop one without."""
    if isinstance(value, list):
        return [_add_default_protocols(item, key) for item in value]
    if not isinstance(value, dict):
        return value
    if key == "ports" and value.keys() & {"port", "containerPort"}:
        return value | {"protocol": value.get("protocol") or "TCP"}
    return {child_key: _add_default_protocols(child, child_key) for child_key, child in value.items()}


def _encode_documents(documents: Iterable[Object]) -> bytes:
    """Return `documents` with explicit tags. Kustomize otherwise types a value like the one it replaces."""
    return yaml.dump_all(documents, Dumper=yaml.CSafeDumper, canonical=True, width=-1).encode()
