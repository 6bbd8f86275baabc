"""Reports an exception from a project's own function: a render function, a transformer or a policy rule."""

import traceback

from tenantry.errors import TenantryError


def wrap_user_exception(subject: str, error: Exception) -> TenantryError:
    """Return an error that names `subject`, the type of `error` and the line of the function that raised it.

    Call this in the frame that called that function. The message of `error` is omitted, as it can contain a
    transformed secret that no redactor would find. A TenantryError is returned unchanged.
    """
    if isinstance(error, TenantryError):
        return error
    message = f"{subject} raised {type(error).__name__}"
    if frames := traceback.extract_tb(error.__traceback__)[1:]:
        # The innermost frame can be in a library.
        frame = [frame for frame in frames if frame.filename == frames[0].filename][-1]
        message += f" at {frame.filename}:{frame.lineno} (`{frame.line}`)"
    return TenantryError(f"{message}. Its message is omitted, as it can contain a secret. Fix that function.")
