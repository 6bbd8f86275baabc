"""The program's logging functions. Every message passes through the run's redactor."""

import pulumi

from components.framework.run_context import get_run_context
from tenantry.errors import escape_pulumi_markup


def log_info(message: str) -> None:
    """Log `message`, redacted, at info level."""
    pulumi.log.info(_prepare_message(message))


def log_warning(message: str) -> None:
    """Log `message`, redacted, as a warning."""
    pulumi.log.warn(_prepare_message(message))


def log_error(message: str) -> None:
    """Log `message`, redacted, as an error."""
    pulumi.log.error(_prepare_message(message))


def _prepare_message(message: str) -> str:
    return escape_pulumi_markup(get_run_context().redactor.redact_text(message))
