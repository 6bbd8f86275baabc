"""The command line of the `pulumi` process that has started this one. The SDK does not expose it."""

import os
from collections.abc import Iterable
from functools import cache

import psutil

TARGET_OPTIONS = ("--target", "-t", "--target-replace")


@cache
def get_cli_process() -> psutil.Process | None:
    """Return the parent of the language host or, in a provider, the nearest `pulumi`, or else None."""
    ancestors = psutil.Process().parents()
    for ancestor, parent in zip(ancestors, [*ancestors[1:], None], strict=True):
        if ancestor.name().startswith("pulumi-language"):
            return parent
        if ancestor.name() == "pulumi":
            return ancestor
    return None


@cache
def get_cli_arguments() -> tuple[str, ...]:
    """Return the arguments of the `pulumi` process, without `argv[0]`."""
    process = get_cli_process()
    return tuple(process.cmdline()[1:]) if process else ()


def get_option_values(*option_names: str) -> list[str]:
    """Return each value passed for one of `option_names`, as `--name value` or `--name=value`."""
    arguments, values = get_cli_arguments(), list[str]()
    for index, argument in enumerate(arguments):
        name, separator, value = argument.partition("=")
        if name in option_names:
            values += [value] if separator else arguments[index + 1 : index + 2]
        elif not argument.startswith("--") and argument[:2] in option_names:  # as in `-tURN`
            values.append(argument[2:])
    return values or _get_environment_values(option_names)


def has_flag(*flag_names: str) -> bool:
    """Return whether one of the boolean options `flag_names` is set."""
    is_in_arguments = any(argument.removesuffix("=true") in flag_names for argument in get_cli_arguments())
    return is_in_arguments or any(map(is_true, _get_environment_values(flag_names)))


def is_true(environment_value: str) -> bool:
    """Return whether `environment_value` is `1` or `true`, ignoring case."""
    return environment_value.lower() in ("1", "true")


def _get_environment_values(option_names: Iterable[str]) -> list[str]:
    """Return the environment's values for `option_names`.

    Recent CLIs accept every option as a variable, such as PULUMI_OPTION_SAVE_PLAN for `--save-plan`.
    """
    variables = (f"PULUMI_OPTION_{name.lstrip('-').replace('-', '_').upper()}" for name in option_names)
    return [os.environ[variable] for variable in variables if os.environ.get(variable)]


def is_update_command() -> bool:
    """Return whether the command is `pulumi up`, whose first phase is a preview too."""
    commands = (
        argument for argument in get_cli_arguments() if argument in ("up", "update", "preview", "pre")
    )
    return next(commands, "") in ("up", "update")
