"""Expands `${NAME}` as the post-build substitution of a Flux Kustomization does."""

import re
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from functools import partial
from typing import Any

from tenantry.errors import TenantryError
from tenantry.kube.manifests import yaml_parser
from tenantry.kube.manifests.documents import Document
from tenantry.kube.model.objects import get_nested

NAME_PATTERN = r"[A-Za-z_][A-Za-z0-9_]*"
# A name with a dot does not match, so a cluster variable and its escape stay as they are.
REFERENCE_PATTERN = re.compile(
    rf"\$\$(?!\{{cluster\.)|\$\{{(#?{NAME_PATTERN})(?:(?::?=|:-)([^{{}}]*)\}}|\}}|([-+?:/%#^,]))"
)
OPT_OUT_KEY = "kustomize.toolkit.fluxcd.io/substitute"
# Flux substitutes in YAML text. It writes a string that matches this in quotes or as a block.
QUOTED_STRING_PATTERN = re.compile(r"""\n|: | #|:$|^[\s"'{\[*&!|>%@`#,]|^[-?] |\s$""")


def expand_documents(
    documents: Iterable[Document],
    variables: Mapping[str, str],
    subject: str,
    on_undefined: Callable[[str], None] | None = None,
) -> list[Document]:
    """Return `documents` with `variables`, which are those of `subject`, expanded.

    An undefined variable without a default raises TenantryError or, with `on_undefined`, is passed to that.
    """

    def expand_reference(origin: str, match: re.Match[str]) -> str:
        name, default, operator = match.groups()
        if operator or (name or "").startswith("#"):
            raise TenantryError(
                f"{origin}: ${{{name}{operator or ''}…}} is not supported, only ${{NAME}} and ${{NAME:=x}}."
            )
        if name and name not in variables and default is None:
            if not on_undefined:
                raise TenantryError(
                    f"{origin}: {name} is not in {subject}. Add it, or write $${{{name}}} for that text."
                )
            on_undefined(name)
        return (variables.get(name) or default or "") if name else "$"

    return [
        Document(
            body
            if _is_opted_out(body)
            else _expand_value(body, partial(REFERENCE_PATTERN.sub, partial(expand_reference, origin))),
            origin,
        )
        for body, origin in documents
    ]


def _is_opted_out(body: Any) -> bool:
    values = (get_nested(body, "metadata", section, OPT_OUT_KEY) for section in ("labels", "annotations"))
    return "disabled" in values


def _expand_value(value: Any, expand: Callable[[str], str]) -> Any:
    if isinstance(value, dict):
        return {expand(key): _expand_value(child, expand) for key, child in value.items()}
    if isinstance(value, list):
        return [_expand_value(item, expand) for item in value]
    if not isinstance(value, str) or (text := expand(value)) == value:
        return value
    if QUOTED_STRING_PATTERN.search(value):
        return text
    with suppress(ValueError, yaml_parser.YamlSyntaxError):
        if re.fullmatch(r"""".*"|'.*'|\[.*\]|\{.*\}""", text):
            return next(yaml_parser.parse_yaml_documents(text))[1]
        return yaml_parser.parse_plain_scalar(text)
    return text
