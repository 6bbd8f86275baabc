"""Finds, by dry runs, a write that brings one live object to its declared state without replacing it."""

import re
import secrets
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import islice

from tenantry.kube.client.client_side_update import send_client_side_update
from tenantry.kube.client.http import ApiError, Client
from tenantry.kube.model import ownership
from tenantry.kube.model.field_sets import FieldSet
from tenantry.kube.model.ignored_fields import (
    IgnoredFields,
    list_declared_leaves,
    preserve_live_values,
)
from tenantry.kube.model.merge import ClientSideUpdate, find_stale_fields, merge_object
from tenantry.kube.model.objects import Object, with_metadata
from tenantry.kube.plan.conflicts import list_conflict_candidates
from tenantry.kube.plan.resolve import DesiredObject

IMMUTABLE_FIELD_PATTERN = re.compile(
    r"immutable|(may not|cannot|can not) (be )?(change|update)|updates .* forbidden"
    r"|less than (previous|status)"
)
MAX_CANDIDATE_COUNT = 24  # for each rejection


def is_policy_denial(error: ApiError) -> bool:
    """Return whether an admission policy or a webhook has raised `error`."""
    return bool(re.search(r"denied (the )?request", str(error)))


def is_immutable_error(error: ApiError) -> bool:
    """Return whether `error` rejects a change to an immutable field. A replace must not bypass a policy."""
    return (
        error.code == 422 and bool(IMMUTABLE_FIELD_PATTERN.search(str(error))) and not is_policy_denial(error)
    )


@dataclass(frozen=True)
class UpdateResult:
    updated: Object  # the object after the write
    ignored: IgnoredFields
    client_side: ClientSideUpdate | None = None
    kept_paths: Sequence[str] = ()  # they have fields of a previous manager that cannot be removed


@dataclass(frozen=True)
class UpdateSearch:
    client: Client
    desired: DesiredObject
    owner: str
    live: Object
    previous_managers: list[str]
    needs_client_side: bool  # even if the API server accepts an apply
    ignored: IgnoredFields

    @property
    def body(self) -> Object:
        return ownership.add_ownership_metadata(self.desired.body, self.owner, self.desired.digest)

    async def find_update(self) -> UpdateResult:
        """Return the result of an apply or else of a client-side update. Raise `ApiError` if both fail."""
        if self.needs_client_side:
            return await self._find_client_side_update()
        try:
            body = preserve_live_values(self.body, self.live, self.ignored)
            return UpdateResult(
                await self.client.apply_object(self.desired.api, body, dry_run=True, has_fallback=True),
                self.ignored,
            )
        except ApiError as error:
            if not error.may_be_merge_error or is_policy_denial(error) or is_immutable_error(error):
                raise
            try:
                return await self._find_client_side_update()
            except ApiError as client_side_error:
                raise (client_side_error if is_immutable_error(client_side_error) else error) from None

    def build_unvalidated_update(self, previous_managers: list[str]) -> ClientSideUpdate:
        """Return the update that removes the undeclared fields of Tenantry and `previous_managers`."""
        body = preserve_live_values(self.body, self.live, self.ignored, omit_unowned=False)
        return ClientSideUpdate(self.previous_managers, find_stale_fields(body, self.live, previous_managers))

    async def ignore_admission_changes(self) -> "UpdateSearch | None":
        """Return a search that ignores the fields that admission changed on create, or None.

        Those are the fields whose live value a new object with the same declaration would also have.
        """
        leaves = list_declared_leaves(self.desired.body, self.live)
        differing = {
            leaf.pointer: leaf.live for leaf in leaves if leaf.is_owned and leaf.declared != leaf.live
        }
        with suppress(ApiError):
            created = await self._create_copy() if differing else None
            pointers = tuple(
                leaf.pointer
                for leaf in (list_declared_leaves(self.desired.body, created) if created else ())
                if leaf.pointer in differing and leaf.live == differing[leaf.pointer]
            )
            if pointers:
                return replace(self, ignored=self.ignored | IgnoredFields(pointers))
        return None

    async def _find_client_side_update(self) -> UpdateResult:
        try:  # an apply follows the update, and rejects some bodies that the update accepts
            await self._create_copy()
        except ApiError as error:
            if error.is_schema_error:
                raise
        update = full_update = self.build_unvalidated_update(self.previous_managers)
        outcome = await self._try_update(update)
        if isinstance(outcome, ApiError) and self.previous_managers:
            update, outcome = await self._keep_required_fields(update, outcome)
        kept_paths = [
            f"{segment}.{key}".replace("f:", "")
            for segment, children in full_update.removed_fields.items()
            for key, child in children.items()
            if update.removed_fields.get(segment, {}).get(key) != child
        ]
        while isinstance(outcome, ApiError):
            if not (improvement := await self._remove_conflict(update, outcome)):
                raise outcome
            update, outcome = improvement
        return UpdateResult(outcome, self.ignored, update, kept_paths)

    async def _keep_required_fields(
        self, full_update: ClientSideUpdate, error: ApiError
    ) -> tuple[ClientSideUpdate, Object | ApiError]:
        """Return `full_update` without the removals that cause `error`, and its outcome."""
        update = self.build_unvalidated_update([])
        outcome = await self._try_update(update)
        if _count_causes(outcome) >= _count_causes(error):
            return full_update, error
        for segment, children in full_update.removed_fields.items():
            for removal in [{segment: {key: child}} for key, child in children.items()] or [{segment: {}}]:
                candidate = _add_removal(update, removal)
                if _count_causes(candidate_outcome := await self._try_update(candidate)) <= _count_causes(
                    outcome
                ):
                    update, outcome = candidate, candidate_outcome
        return update, outcome

    async def _remove_conflict(
        self, update: ClientSideUpdate, error: ApiError
    ) -> tuple[ClientSideUpdate, Object | ApiError] | None:
        """Return `update` with a removal that resolves a cause of `error`, and its outcome, or None."""
        if is_immutable_error(error):
            return None
        body = preserve_live_values(self.body, self.live, self.ignored, omit_unowned=False)
        merged = merge_object(body, self.live, update)
        removals = (
            removal
            for cause in error.causes
            for removal in list_conflict_candidates(body, self.live, merged, cause)
        )
        for removal in islice(removals, MAX_CANDIDATE_COUNT):
            outcome = await self._try_update(candidate := _add_removal(update, removal))
            if _count_causes(outcome) < _count_causes(error):
                return candidate, outcome
        return None

    async def _try_update(self, update: ClientSideUpdate) -> Object | ApiError:
        """Return the result of a dry run of `update`, or its validation error. Raise any other error."""
        try:
            return await send_client_side_update(
                self.client, self.desired.api, self.body, self.live, self.ignored, update, dry_run=True
            )
        except ApiError as error:
            if error.code != 422 or is_policy_denial(error):
                raise
            return error

    async def _create_copy(self) -> Object:
        name = f"{self.desired.ref.name[:32].rstrip('.-')}-{secrets.token_hex(4)}"
        body = with_metadata(self.body, name=name)
        created = await self.client.apply_object(self.desired.api, body, create=True, dry_run=True)
        return with_metadata(created, name=self.desired.ref.name)


def _count_causes(outcome: Object | ApiError) -> int:
    return max(len(outcome.causes), 1) if isinstance(outcome, ApiError) else 0


def _add_removal(update: ClientSideUpdate, removal: FieldSet) -> ClientSideUpdate:
    """Return `update` with `removal`, each of whose leaves replaces any removals under it."""

    def add_path(fields: FieldSet, path: FieldSet) -> FieldSet:
        return fields | {
            segment: add_path(fields.get(segment, {}), rest) if rest else {} for segment, rest in path.items()
        }

    return ClientSideUpdate(update.previous_managers, add_path(update.removed_fields, removal))
