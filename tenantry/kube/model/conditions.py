"""The verdict on one object, and the status conditions and generations that it derives from."""

from enum import Enum, auto
from typing import NamedTuple

from tenantry.kube.model.objects import Object, get_condition


class ReadinessStatus(Enum):
    READY = auto()
    IN_PROGRESS = auto()
    FAILED = auto()  # terminal, so a wait ends immediately
    # The status reports no error, but does not tell which generation it is about. It counts as healthy.
    UNCONFIRMED = auto()
    UNVERIFIED = auto()  # no controller has reported on this generation. It is neither healthy nor unhealthy


class Readiness(NamedTuple):
    status: ReadinessStatus
    detail: str = ""

    @property
    def is_unhealthy(self) -> bool:
        return self.status in (ReadinessStatus.IN_PROGRESS, ReadinessStatus.FAILED)


READY = Readiness(ReadinessStatus.READY)
UNCONFIRMED = Readiness(ReadinessStatus.UNCONFIRMED)
UNVERIFIED = Readiness(ReadinessStatus.UNVERIFIED, "no controller has reported its status")


def format_condition(condition: Object) -> str:
    """Return the type, status, reason and message of `condition` as one phrase."""
    detail = ": ".join(str(condition[key]) for key in ("reason", "message") if condition.get(key))
    return f"{condition.get('type')} is {condition.get('status')}{f' ({detail})' if detail else ''}"


def report_in_progress(detail: str) -> Readiness:
    """Return the verdict on an object that is not ready yet, because of `detail`."""
    return Readiness(ReadinessStatus.IN_PROGRESS, detail)


def report_unobserved_generation(obj: Object) -> Readiness:
    """Return the verdict on `obj`, whose status is about an earlier generation."""
    return report_in_progress(
        f"its controller has not yet observed generation {obj['metadata']['generation']}"
    )


def is_stale_generation(obj: Object, observed_generation: object) -> bool:
    """Return whether `observed_generation`, from the status of `obj`, is set and precedes its generation."""
    is_number = isinstance(observed_generation, int | str) and str(observed_generation).isdecimal()
    return is_number and 0 < int(str(observed_generation)) < obj["metadata"].get("generation", 0)


def check_condition(obj: Object, condition_type: str) -> Readiness:
    """Return READY if the condition `condition_type` of `obj` is true."""
    condition = get_condition(obj, condition_type)
    if condition.get("status") == "True":
        return READY
    return report_in_progress(format_condition(condition) if condition else f"not {condition_type}")
