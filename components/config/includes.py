"""Merges the files of `tenantry:include` into the stack's sections."""

from collections.abc import Collection, Iterator, Sequence
from pathlib import Path

from components.config.files import NAMESPACE
from components.config.nodes import ConfigNode, format_path, parse_documents
from components.config.sections import Sections, remove_overridden_answers
from tenantry.errors import TenantryError
from tenantry.filesystem import read_limited
from tenantry.kube.manifests.documents import has_comment, list_manifest_files, parse_values

INCLUDE_SECTION = "include"


def merge_includes(sections: Sections, section_names: Collection[str]) -> Iterator[str]:
    """Add the included values that `sections` lacks, and yield errors. Only `section_names` are valid."""
    names, included = sections.values.get(INCLUDE_SECTION, []), Sections()
    if not isinstance(names, list) or not all(name and isinstance(name, str) for name in names):
        yield f"{NAMESPACE}:{INCLUDE_SECTION} must be a list of paths."
        return
    for file in _list_files(names):
        for root in _parse_file(file):
            if errors := list(_check_document(root, section_names)):
                yield from errors
                continue
            # A section without a value is empty, as in the stack file.
            values = {name: node.to_value() for name, node in root.children.items() if name in section_names}
            document = Sections(
                {str(name): {} if value is None else value for name, value in values.items()},
                dict(root.walk_nodes()),
            )
            for path, other_path in included.add_missing(document):
                yield (
                    f"{included.locate_path(path)} and {document.locate_path(other_path)} give "
                    f"{NAMESPACE}:{format_path(path)} different values. Keep it in one of these files."
                )
    remove_overridden_answers(included.values, sections.values)
    sections.add_missing(included)


def _list_files(names: Sequence[str]) -> Iterator[Path]:
    for name in names:
        if not (files := list_manifest_files(Path(name).expanduser(), recursive=False)):
            raise TenantryError(
                f"{NAMESPACE}:{INCLUDE_SECTION} has no .yaml, .yml or .json file in {name}. Subdirectories "
                "are not read. Restore the files, or remove the entry to retire their units."
            )
        yield from files


def _parse_file(file: Path) -> list[ConfigNode]:
    try:
        content = read_limited(file)
    except OSError as error:
        raise TenantryError(
            f"{file} cannot be read: {error.strerror}. "
            f"Paths in {NAMESPACE}:{INCLUDE_SECTION} are relative to the project root."
        ) from None
    # This has the better messages for syntax errors, and limits the depth and the aliases.
    if all(value is None for _, value in parse_values(content, str(file))) and not has_comment(content):
        raise TenantryError(
            f"{file}, in {NAMESPACE}:{INCLUDE_SECTION}, is empty. Restore it, or delete it to retire its "
            "units. To keep it as a placeholder, write a comment in it."
        )
    return parse_documents(content, str(file))


def _check_document(root: ConfigNode, section_names: Collection[str]) -> Iterator[str]:
    if root.is_list or (root.text is not None and root.to_value() is not None):
        yield f"{root.location}: an included file must be a map of sections, such as `apps:`."
    for name, key in root.keys.items():
        if name == INCLUDE_SECTION:
            yield f"{key.location}: an included file cannot include others. List them in the stack file."
        elif name not in section_names and not str(name).startswith(("x-", "$")):
            yield (
                f"{key.location}: {name} is not a section. Write sections at the top level, without "
                f"`config:` or the prefix `{NAMESPACE}:`. Start a key that only defines anchors with `x-`. "
                f"Valid sections: {', '.join(name for name in section_names if name != INCLUDE_SECTION)}."
            )
    for path, node in root.walk_nodes():
        for key in node.duplicate_keys:
            yield f"{key.location}: {key.text} is a duplicate key. Merge the two."
        if node.is_secret:
            yield (
                f"{node.location}: {format_path(path)} is a Pulumi secret, which only the stack file can "
                "have. Set it there. For an answer, first write an entry with the same scope there."
            )
