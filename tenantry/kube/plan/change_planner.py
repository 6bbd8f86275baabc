"""Plans the change to one object that exists: an update, or a replace if no update can make it."""

import re
from dataclasses import dataclass, replace

from tenantry.errors import Cause, ObjectError
from tenantry.kube.client.http import ApiError
from tenantry.kube.deletion import guards
from tenantry.kube.diff.fields import ABSENT_PLACEHOLDER, SECRET_PLACEHOLDER, diff_objects
from tenantry.kube.model import ownership
from tenantry.kube.model.change import Change, FieldChange, select_changes
from tenantry.kube.model.field_managers import LAST_APPLIED_ANNOTATION, has_interrupted_update, list_entries
from tenantry.kube.model.field_sets import unite_entries
from tenantry.kube.model.ignored_fields import IgnoredFields, preserve_live_values
from tenantry.kube.model.json_values import strip_nulls
from tenantry.kube.model.merge import has_emptied_value, merge_object
from tenantry.kube.model.objects import SECRET, SERVICE, Object, get_annotations, get_nested
from tenantry.kube.model.operations import Patch, Replace, Update
from tenantry.kube.model.stages import Stage, get_stage
from tenantry.kube.model.tool_metadata import is_claimed_by_helm
from tenantry.kube.plan.dry_run import DryRunner, build_change, build_rejection_error
from tenantry.kube.plan.resolve import DesiredObject
from tenantry.kube.plan.update import UpdateResult, UpdateSearch, is_immutable_error


@dataclass
class ChangePlanner:
    dry_runner: DryRunner
    desired: DesiredObject

    def __post_init__(self) -> None:
        self.client, self.context = self.dry_runner.client, self.dry_runner.context
        self.live = self.context.live[self.desired.ref]

    async def plan_change(self) -> Change[Update | Replace]:
        """Return a CHANGE, without fields if it is a no-op, or a REPLACE.

        Raise `ObjectError` if the API server rejects the object or a replace would lose data.
        """
        if self.context.should_rerun(self.desired.ref):
            return await self._plan_replace("it has failed")
        search = self._build_search(self.live)
        if self._stops_being_headless(search):
            return await self._plan_replace("spec.clusterIP is immutable")
        if not self.dry_runner.is_version_served(self.desired):
            self.dry_runner.deferred_refs.add(self.desired.ref)
            return self._build_unvalidated_change(search)
        try:
            patched = await self._patch_live()
            return await self._build_change(
                await self._find_update(search if patched is self.live else self._build_search(patched))
            )
        except ApiError as error:
            if self.dry_runner.defer_if_resolvable(self.desired, error):
                return self._build_unvalidated_change(search)
            if not is_immutable_error(error) or get_stage(self.desired.ref.group_kind) is Stage.PREREQUISITES:
                raise build_rejection_error(self.client.cluster, self.desired, error) from None
            paths = list(dict.fromkeys(cause["field"] for cause in error.causes if cause.get("field")))
            if self._is_declaration_unchanged():
                return await self._plan_around_immutable_fields(search, paths)
            return await self._plan_replace(f"{', '.join(paths) or 'a field'} is immutable")

    def _build_search(self, live: Object) -> UpdateSearch:
        ref, managers = self.desired.ref, self.context.list_previous_managers(self.desired)
        served_versions = {api.api_version for api in self.context.resolver.resources_by_kind[ref.group_kind]}
        # An apply silently keeps the fields of an entry whose version it cannot convert to.
        has_removed_version = any(
            ownership.is_own_apply_entry(entry) and entry["apiVersion"] not in served_versions
            for entry in list_entries(live)
        )
        own_fields = unite_entries(filter(ownership.is_own_apply_entry, list_entries(live)))
        needs_client_side = (
            bool(managers)
            or has_removed_version
            or has_interrupted_update(live)
            or is_claimed_by_helm(self.desired.body, live)
            or live is not self.live
            or (ref not in self.context.owner_set_by_ref and LAST_APPLIED_ANNOTATION in get_annotations(live))
            or has_emptied_value(strip_nulls(self.desired.body), own_fields)
        )
        owner = self.context.get_owner_id(ref)
        return UpdateSearch(
            self.client, self.desired, owner, live, managers, needs_client_side, self.desired.ignored
        )

    async def _patch_live(self) -> Object:
        """Return the live object, as it is after the patch that precedes the apply, if there is one."""
        for patch in select_changes(self.context.pre_apply_changes, Patch):
            if patch.ref == self.desired.ref:
                return await self.client.patch_object(
                    self.desired.api, patch.ref, patch.operation.merge_patch, dry_run=True
                )
        return self.live

    async def _find_update(self, search: UpdateSearch) -> UpdateResult:
        """Return the result of `search`, without reverting what admission changed on create."""
        try:
            result = await search.find_update()
        except ApiError as error:
            if not is_immutable_error(error) or not (retry := await search.ignore_admission_changes()):
                raise
            return await retry.find_update()
        has_drift = self._is_declaration_unchanged() and diff_objects(
            self.desired.ref, self.live, result.updated
        )
        if has_drift and (retry := await search.ignore_admission_changes()):
            return await retry.find_update()
        return result

    def _stops_being_headless(self, search: UpdateSearch) -> bool:
        """The API server keeps a Service's `clusterIP: None` if an update omits it."""
        if self.desired.ref.group_kind != SERVICE or get_nested(self.live, "spec", "clusterIP") != "None":
            return False
        removed_fields = search.build_unvalidated_update(search.previous_managers).removed_fields
        return (
            get_nested(removed_fields, "f:spec", "f:clusterIP") is not None
            and not self._is_declaration_unchanged()
        )

    def _is_declaration_unchanged(self) -> bool:
        """The digest of a Secret does not cover its values."""
        live_digest = get_annotations(self.live).get(ownership.DIGEST_ANNOTATION)
        return live_digest == self.desired.digest and self.desired.ref.group_kind != SECRET

    async def _plan_around_immutable_fields(self, search: UpdateSearch, paths: list[str]) -> Change[Update]:
        """Return the change to the fields other than `paths`, which cannot be corrected."""
        ref = self.desired.ref
        self.context.add_note(
            ref,
            f"{ref} differs in {', '.join(paths) or 'a field'}, which is immutable. To replace it, delete it",
        )
        pointers = [
            tuple(re.findall(r"[^.\[\]]+", path)) for path in paths if not path.startswith("metadata")
        ]
        pointers = pointers or [(key,) for key in self.desired.body if key != "metadata"]
        try:
            search = replace(search, ignored=search.ignored | IgnoredFields(tuple(pointers)))
            return await self._build_change(await search.find_update())
        except ApiError as error:
            raise build_rejection_error(self.client.cluster, self.desired, error) from None

    async def _build_change(self, result: UpdateResult) -> Change[Update]:
        desired, live = self.desired, self.live
        if paths := ", ".join(result.kept_paths):
            self.context.add_note(
                desired.ref, f"{desired.ref} keeps undeclared fields in {paths}, which cannot be removed"
            )
        if get_nested(result.updated, "metadata", "resourceVersion") != live["metadata"]["resourceVersion"]:
            # Reread the object, or the diff would include a controller's concurrent write.
            live = await self.client.get(desired.api, desired.ref) or live
        return self._build_update(result, diff_objects(desired.ref, live, result.updated))

    def _build_unvalidated_change(self, search: UpdateSearch) -> Change[Update]:
        """Return the change for `search` without a dry run. Its diff lacks the defaults."""
        body = preserve_live_values(self.desired.body, self.live, search.ignored, omit_unowned=False)
        if not search.needs_client_side:
            fields = diff_objects(self.desired.ref, self.live, body, partial=True)
            return self._build_update(UpdateResult(body, search.ignored), fields)
        update = search.build_unvalidated_update(search.previous_managers)
        merged = merge_object(body, self.live, update)
        return self._build_update(
            UpdateResult(merged, search.ignored, update), diff_objects(self.desired.ref, self.live, merged)
        )

    def _build_update(self, result: UpdateResult, fields: tuple[FieldChange, ...]) -> Change[Update]:
        if result.client_side and LAST_APPLIED_ANNOTATION in get_annotations(self.live):
            fields += (
                FieldChange(
                    f"metadata.annotations.{LAST_APPLIED_ANNOTATION}", SECRET_PLACEHOLDER, ABSENT_PLACEHOLDER
                ),
            )
        operation = Update(self.desired.body, self.desired.digest, result.ignored, result.client_side)
        return replace(build_change(operation, self.desired, self.live), fields=fields)

    async def _plan_replace(self, reason: str) -> Change[Replace]:
        desired, live, ref = self.desired, self.live, self.desired.ref
        try:  # the live object must not be deleted unless the API server accepts its replacement
            path = desired.api.build_path(ref.namespace)
            await self.client.send_request("POST", path, strip_nulls(desired.body), query={"dryRun": "All"})
        except ApiError as error:
            if error.code != 409 and not re.search("already allocated|exceeded quota", str(error)):
                raise build_rejection_error(self.client.cluster, desired, error) from None
        if guards.holds_data(ref, desired.body, live) and str(ref) not in desired.options.replace:
            message = (
                f"{ref} ({desired.origin}): {reason}, and a replace would lose its data. Revert the change, "
                f'or add "{ref}" to {desired.options.config_path}.replace.'
            )
            raise ObjectError(self.client.cluster, ref, Cause.DATA_LOSS, message)
        change = build_change(Replace(desired.body, desired.digest), desired, live, reason=reason)
        return replace(change, fields=diff_objects(ref, live, desired.body, partial=True))
