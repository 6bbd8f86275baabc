"""Exits the program on an expected error, printing its message without a traceback."""

import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import NoReturn

from components.framework.output import log_error
from components.framework.plan_export import write_plan
from components.framework.run_context import get_run_context
from components.framework.stack_file import list_stack_secrets
from components.pulumi_internals import create_exception_getter, exit_after_reported_error
from tenantry.errors import TenantryError


def exit_program() -> NoReturn:
    _suppress_unawaited_warnings()
    exit_after_reported_error()


def _suppress_unawaited_warnings() -> None:
    warnings.filterwarnings("ignore", "coroutine .* was never awaited", RuntimeWarning)


def create_crash_check() -> Callable[[], None]:
    """Return a function that re-raises the exception, if any, of the program's top-level code.

    The SDK defers that exception and continues with the resources registered so far. Components may then be
    missing, and the plan must not treat them as removed.
    """
    get_exception = create_exception_getter()

    def raise_if_crashed() -> None:
        if exception := get_exception():
            if isinstance(exception, Exception):
                write_plan([], [f"The program failed with {type(exception).__name__}. See its log."])
            _suppress_unawaited_warnings()
            raise exception

    return raise_if_crashed


@contextmanager
def plain_errors() -> Iterator[None]:
    """On a TenantryError, log its redacted message, write it to the plan files, and exit."""
    try:
        yield
    except TenantryError as error:
        run_context = get_run_context()
        with suppress(TenantryError):  # the stack file is malformed, so `error` quotes none of its values
            run_context.redactor.add_secrets(list_stack_secrets(run_context.inputs))
        log_error(str(error))
        with suppress(TenantryError):  # a plan file is not writable, which `error` already reports
            write_plan([], [str(error)])
        exit_program()
