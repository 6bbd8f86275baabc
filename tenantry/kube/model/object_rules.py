"""The user's rules for ignoring fields and checking health. `status` and `watch` read them from the state."""

from msgspec import Struct, field
from msgspec.structs import asdict

from tenantry.kube.model.ignored_fields import IgnoredFields
from tenantry.kube.model.objects import ObjectRef


class ObjectSelector(Struct, frozen=True, forbid_unknown_fields=True):
    """Each field that is None matches any value."""

    group: str | None = None
    kind: str | None = None
    namespace: str | None = None
    name: str | None = None

    def __str__(self) -> str:
        return ", ".join(f"{name} {value!r}" for name, value in asdict(self).items() if value is not None)

    def matches_ref(self, ref: ObjectRef) -> bool:
        """Return whether `ref` has each field that is set."""
        expected_values = self.group, self.kind, self.namespace, self.name
        return all(expected in (None, actual) for expected, actual in zip(expected_values, ref, strict=True))


class HealthCheck(Struct, frozen=True, forbid_unknown_fields=True):
    """CEL expressions over the top-level fields of an object. This is a stored format."""

    current: str = field(name="current")
    in_progress: str = field(name="inProgress", default="")
    failed: str = field(name="failed", default="")


class ObjectRules(Struct, frozen=True, forbid_unknown_fields=True):
    """The rules that apply to one object. This is a stored format."""

    ignored: IgnoredFields = field(name="ignored", default=IgnoredFields())
    health_check: HealthCheck | None = field(name="healthCheck", default=None)
    expects_ready: bool = field(name="expectsReady", default=False)  # it needs a Ready condition


NO_RULES = ObjectRules()
