"""The base class of all specs: camelCase keys, no unknown keys, and errors that name the key path."""

import re
from collections.abc import Callable
from difflib import get_close_matches
from typing import Annotated, Any, TypeVar

import pulumi
from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationError,
    WrapValidator,
    model_validator,
)
from pydantic.alias_generators import to_camel
from pydantic_core import ErrorDetails, PydanticCustomError

from tenantry.errors import raise_errors
from tenantry.kube.model.json_values import KeyPath


def require_pattern(pattern: str, description: str) -> AfterValidator:
    """Return a validator that requires a full match of `pattern`, and reports `is not <description>`."""

    def validate_string(value: str) -> str:
        if not re.fullmatch(pattern, value, re.ASCII):
            raise ValueError(f"is not {description}")
        return value

    return AfterValidator(validate_string)


def _normalize_sha256(value: str) -> str:
    digest = value.strip().lower().removeprefix("sha256:")
    if len(digest) != 64 or digest.strip("0123456789abcdef"):
        raise ValueError("must be the 64 hexadecimal digits that sha256sum prints")
    return digest


DNS_LABEL_DESCRIPTION = "a DNS label: use up to 63 lower-case letters, digits and -, with no - at either end"
DnsLabel = Annotated[str, require_pattern(r"[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?", DNS_LABEL_DESCRIPTION)]
# Accepts an Output instead of the value, for specs built in Python. `resolve_outputs` awaits it.
ALLOW_OUTPUT = WrapValidator(
    lambda value, handler: value if isinstance(value, pulumi.Output) else handler(value)
)
NonEmptyString = Annotated[str, Field(min_length=1)]
Sha256 = Annotated[str, AfterValidator(_normalize_sha256)]
Seconds = Annotated[float, Field(gt=0, allow_inf_nan=False)]
# Pulumi reads an unquoted `true` as a boolean, but a label value is a string.
LabelValue = Annotated[
    str, BeforeValidator(lambda value: str(value).lower() if isinstance(value, bool) else value)
]
MIN_KEY_SIMILARITY = 0.7  # of an unknown key and the known one that the error suggests
MESSAGE_BY_ERROR_TYPE = {
    "missing": "is missing",
    "string_too_short": "is empty",
    "too_short": "is empty",
    "dict_type": "must be a map",
    "model_type": "must be a map",
    "list_type": "must be a list",
    "string_type": "must be a string",
}


class Spec(BaseModel):
    model_config = ConfigDict(
        alias_generator=to_camel,
        validate_by_name=True,
        coerce_numbers_to_str=True,
        frozen=True,
        hide_input_in_errors=True,
        defer_build=True,
    )

    @model_validator(mode="before")
    @classmethod
    def _reject_unknown_keys(cls, data: Any) -> Any:
        """Reject unknown keys in `data`. Ignoring a misspelled key would plan the deletion of its objects."""
        keys = [field.alias or name for name, field in cls.model_fields.items()]
        for key in data if isinstance(data, dict) else ():
            if key not in keys and key not in cls.model_fields:
                matches = get_close_matches(str(key), keys, n=1, cutoff=MIN_KEY_SIMILARITY)
                hint = f"The nearest is {matches[0]}; valid keys" if matches else "Valid keys"
                message = f"is not a known key. {hint}: {', '.join(keys)}"
                raise PydanticCustomError("unknown_key", message, {"key": key})
        return data


S = TypeVar("S", bound=Spec)


def validate_spec(
    model: type[S], data: dict[str, Any], error_prefix: str, locate: Callable[[KeyPath], str] = lambda _: ""
) -> S:
    """Return `data` as a `model`, or raise a TenantryError that lists each error after `error_prefix`.

    `locate` returns the file and line of a key path, or "".
    """
    try:
        return model.model_validate(data)
    except ValidationError as error:
        messages = [_format_validation_error(details, locate) for details in error.errors()]
    raise_errors(error_prefix, messages)
    raise AssertionError("a ValidationError has at least one error")


def _format_validation_error(details: ErrorDetails, locate: Callable[[KeyPath], str]) -> str:
    key_path = [segment for segment in details["loc"] if segment != "[key]"]
    if details["type"] == "unknown_key":
        key_path.append(details["ctx"]["key"])
    path = "".join(
        f"[{segment}]" if isinstance(segment, int) else f".{segment}" for segment in key_path
    ).lstrip(".")
    subject = f"{locate(tuple(key_path))}: tenantry:{path}".removeprefix(": ")
    message = details["msg"].removeprefix("Value error, ").replace("Input should", "should")
    is_json_string = isinstance(details["input"], str) and details["input"].startswith(("{", "["))
    if is_json_string and details["type"] in ("dict_type", "model_type", "list_type"):
        return (
            f"{subject} {MESSAGE_BY_ERROR_TYPE[details['type']]}, not a string of JSON. "
            "If it is a secret, encrypt each value in it separately, or else the whole section."
        )
    return f"{subject} {MESSAGE_BY_ERROR_TYPE.get(details['type'], message)}."
