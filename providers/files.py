"""The Files resource: private files on the machine that runs Pulumi. Unowned files are never modified."""

from contextlib import suppress
from pathlib import Path

import pulumi
from pulumi.dynamic import CreateResult, DiffResult, Resource, UpdateResult

from providers.runtime.base import Provider
from providers.runtime.request import ProviderRequest, handle_request
from tenantry.errors import TenantryError
from tenantry.filesystem import write_private
from tenantry.kube.diff.formatting import format_names
from tenantry.state.encoding import decode_value
from tenantry.state.properties import PropertyMap, encode_properties
from tenantry.state.schema import FilesProperties


class FilesProvider(Provider[FilesProperties]):
    schema = FilesProperties

    def check_inputs(
        self, olds: FilesProperties, news: FilesProperties, request: ProviderRequest
    ) -> FilesProperties:
        """Log the files to write, and return `news`.

        Raise TenantryError if one would overwrite an existing file that `olds` does not list.
        """
        contents = _decode_contents(news)
        self.run_state.declared_files.update(contents)
        stale_paths = [
            path for path, content in contents.items() if content is None or _read_file(path) != content
        ]
        owned_files = _decode_contents(olds)
        for path in stale_paths:
            if path not in owned_files and path.exists():
                raise TenantryError(
                    f"{path} exists and is not owned by this stack. Move it, or choose another directory."
                )
        request.log_info(f"+ write {format_names([*map(str, stale_paths)])}" if stale_paths else "")
        return news

    def diff_inputs(self, olds: FilesProperties, news: FilesProperties) -> DiffResult:
        """Report a change if the contents in `news` differ from those on disk or in `olds`."""
        contents = _decode_contents(news)
        is_in_sync = all(_read_file(path) == content for path, content in contents.items())
        return DiffResult(changes=not is_in_sync or contents != _decode_contents(olds))

    def create(self, props: PropertyMap) -> CreateResult:
        """Write the files in `props`, and return their directory as the resource ID."""
        files = self.decode_inputs(props)
        _write_files(files)
        return CreateResult(files.directory, props)

    def update(self, _id: str, olds: PropertyMap, news: PropertyMap) -> UpdateResult:
        """Write the files in `news`, and delete those in `olds` that are no longer declared."""
        _write_files(self.decode_inputs(news))
        _delete_files(self.decode_inputs(olds), self.run_state.declared_files)
        return UpdateResult(news)

    def delete(self, _id: str, props: PropertyMap) -> None:
        """Delete the files in `props`, except those that were modified or are still declared."""
        _delete_files(self.decode_inputs(props), self.run_state.declared_files)


class Files(Resource, module="tenantry", name="Files"):
    def __init__(self, name: str, inputs: FilesProperties, opts: pulumi.ResourceOptions) -> None:
        super().__init__(FilesProvider(), name, encode_properties(inputs), opts)


def _decode_contents(props: FilesProperties) -> dict[Path, str | None]:
    """Return the content of each file in `props` by path, or None for one that is unknown in a preview."""
    directory = Path(props.directory).expanduser().resolve()
    content_by_name = decode_value(props.contents) if props.contents else {}
    return {directory / name: content_by_name.get(name) for name in props.names}


def _read_file(path: Path) -> str | None:
    with suppress(OSError, ValueError):
        return path.read_text()
    return None


def _write_files(props: FilesProperties) -> None:
    with handle_request():
        for path, content in _decode_contents(props).items():
            try:
                if content is not None and _read_file(path) != content:
                    write_private(path, content)
            except OSError as error:
                raise TenantryError(f"{path} cannot be written: {error.strerror}.") from None


def _delete_files(props: FilesProperties, declared_files: set[Path]) -> None:
    for path, content in _decode_contents(props).items():
        if path not in declared_files and _read_file(path) == content:
            path.unlink()
