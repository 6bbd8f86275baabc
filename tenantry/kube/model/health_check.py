"""Evaluates a user's health check, which is written in CEL."""

from collections.abc import Callable
from functools import lru_cache
from typing import Any

from tenantry.kube.model.conditions import (
    READY,
    Readiness,
    ReadinessStatus,
    is_stale_generation,
    report_in_progress,
    report_unobserved_generation,
)
from tenantry.kube.model.object_rules import HealthCheck
from tenantry.kube.model.objects import Object, get_nested


@lru_cache(maxsize=256)
def compile_expression(expression: str) -> Callable[[Object], Any]:
    """Return a function that evaluates `expression` on an object. Raise `ValueError` if it is not CEL."""
    import cel  # slow to import

    return cel.compile(expression).execute


def evaluate_health_check(check: HealthCheck, obj: Object) -> Readiness:
    """Return the verdict of the first expression of `check` that is true for `obj`.

    One that cannot be evaluated, as before `obj` has a status, counts as false.
    """
    reads_status = any(
        "status" in expression for expression in (check.current, check.in_progress, check.failed)
    )
    if reads_status and is_stale_generation(obj, get_nested(obj, "status", "observedGeneration")):
        return report_unobserved_generation(obj)
    details = []
    for expression, readiness in (
        (check.in_progress, report_in_progress(f"its health check `{check.in_progress}` is true")),
        (check.failed, Readiness(ReadinessStatus.FAILED, f"its health check `{check.failed}` is true")),
        (check.current, READY),
    ):
        try:
            if expression and compile_expression(expression)(obj) is True:
                return readiness
            details += [f"`{expression}` is not true"] if readiness == READY else []
        except KeyError as error:
            details.append(f"`{expression}` reads the missing field {error}")
        except (ArithmeticError, LookupError, RuntimeError, TypeError, ValueError) as error:
            details.append(f"`{expression}` cannot be evaluated ({str(error).partition('. ')[0]})")
    return report_in_progress(f"its health check {', and '.join(reversed(details))}")
