"""Finds the secret data in an app's releases on one cluster, for the redactor and the stack's state."""

from collections.abc import Collection
from dataclasses import dataclass, field, replace
from functools import cached_property

import msgspec
import orjson

from components.apps.desired_revision import DesiredRevision
from components.apps.requests import RequestBuilder
from components.apps.targets import Target
from components.framework.declare import DeclareContext
from components.framework.state import ReleaseData
from tenantry.helm.render_cache import Render, RenderCache
from tenantry.helm.render_request import RenderRequest
from tenantry.helm.sensitive_fields import find_sensitive_fields
from tenantry.kube.diff.redaction import Redactor, SensitiveFields
from tenantry.kube.diff.secret_index import MIN_FRAGMENT_LENGTH
from tenantry.kube.model.json_values import list_strings
from tenantry.kube.model.objects import SECRET, Object, ObjectRef
from tenantry.rollout.release_inputs import ReleaseInputs
from tenantry.state.records import format_resource_name

# After a failed rollout, the live objects can come from an earlier render than the record's.
MAX_STORED_RENDERS = 3


@dataclass
class ReleaseSecrets:
    component: str
    desired: DesiredRevision
    requests: RequestBuilder
    context: DeclareContext
    render_cache: RenderCache
    secrets: Collection[str]
    _sensitive_fields: dict[str, list[Object]] = field(default_factory=dict)
    _secret_objects: dict[str, list[Object]] = field(default_factory=dict)
    _inputs: dict[str, ReleaseInputs] = field(default_factory=dict)

    async def register_release(
        self, target: Target, request: RenderRequest, old_render: Render | None, new_render: Render
    ) -> None:
        """Register with the redactor the fields of `old_render` and `new_render` that depend on a secret.

        `request` is the render request for the release of `target`.
        """
        self._inputs[request.key] = ReleaseInputs(
            new_render.inputs_digest,
            self.desired.chart.digest,
            orjson.loads(orjson.dumps(request.values.tree)),  # msgspec does not encode a subclass of int
            request.values.integer_assignments,
            new_render.revision,
        )
        bodies = [body for body, _ in (*new_render.output.objects, *new_render.output.hooks)]
        self.context.run_context.redactor.add_objects(bodies)
        self._secret_objects[request.key] = [
            body for body in bodies if ObjectRef.from_object(body).group_kind == SECRET
        ]
        secrets = {*self.secrets, *_find_secret_answers(request, self._secret_objects[request.key])}
        stored_fields = self.context.releases.sensitive_fields.get(self._state_key, {}).get(request.key, [])
        known_fields = msgspec.convert(stored_fields, list[SensitiveFields])
        if old_render and old_render is not new_render and not known_fields:
            known_fields = await self._analyze_last_revision(target, old_render)
        current_fields = await find_sensitive_fields(
            self.render_cache, request, new_render, secrets, known_fields
        )
        if current_fields and current_fields not in known_fields:
            known_fields.insert(0, current_fields)
        for fields in known_fields:
            self.context.run_context.redactor.add_sensitive_fields(fields)
        if known_fields:
            self._sensitive_fields[request.key] = [
                msgspec.to_builtins(fields) for fields in known_fields[:MAX_STORED_RENDERS]
            ]

    def get_stored_secret_objects(self, request: RenderRequest) -> list[Object]:
        """Return the Secrets that the last update rendered for the release of `request`."""
        return self._stored_secret_objects.get(request.key, [])

    def get_stored_revision(self, request: RenderRequest) -> int:
        """Return the revision that the last update rendered for the release of `request`."""
        inputs = self.context.releases.inputs.get(self._state_key, {}).get(request.key)
        return inputs.revision if inputs else 1

    def get_results(self) -> ReleaseData:
        """Return the data to store in the state. Call this after all releases are registered."""
        return ReleaseData(
            {self._state_key: self._sensitive_fields},
            {self._state_key: self._secret_objects},
            {self._state_key: self._inputs},
        )

    async def _analyze_last_revision(self, target: Target, old_render: Render) -> list[SensitiveFields]:
        """Return the sensitive fields of `old_render`, for a release that has none stored in the state.

        `old_render` can contain a secret that has since been removed from the stack file.
        """
        revisions = self.desired.history.revisions
        if not revisions or not revisions[-1].secrets:
            return []
        old_request = self.requests.build_recorded_request(target, revisions[-1])
        fields = await find_sensitive_fields(
            self.last_render_cache, old_request, old_render, revisions[-1].secrets
        )
        return [fields] if fields else []

    @cached_property
    def _stored_secret_objects(self) -> dict[str, list[Object]]:
        """The stored Secrets by release key, for all apps: an explicitly named release can change apps."""
        by_component = self.context.releases.get_stored_releases(self.context.identity)
        return {key: objects for by_release in by_component.values() for key, objects in by_release.items()}

    @cached_property
    def last_render_cache(self) -> RenderCache:
        """The render cache for the chart of the app's last revision."""
        return replace(
            self.render_cache, chart=self.desired.history.get_chart(self.desired.history.revisions[-1])
        )

    @property
    def _state_key(self) -> str:
        return format_resource_name(self.component, self.context.identity)


def _find_secret_answers(request: RenderRequest, secret_objects: list[Object]) -> list[str]:
    """Return the answers that are not marked as secret, but that the chart puts in one of its Secrets."""
    if not secret_objects:
        return []
    redactor = Redactor()
    redactor.add_objects(secret_objects)
    answers = (answer for answer in list_strings(request.values.tree) if len(answer) >= MIN_FRAGMENT_LENGTH)
    return list(filter(redactor.is_secret_data, answers))
