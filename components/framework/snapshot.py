"""A snapshot of the program's inputs: the stack's config, and the files that it references.

Every read is recorded, and an update that finishes stores the snapshot. Under `tenantry watch` the program
reads from the stored snapshot, so it never sees an unapplied edit. The snapshot also identifies the program's
code.
"""

from base64 import b64decode, b64encode
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from hashlib import sha256
from pathlib import Path
from typing import Any, TypeVar

import msgspec
import orjson

from tenantry.code.manifest import (
    DEFAULT_POLICY_PACK,
    MANIFEST_KEY,
    POLICY_PACK_FILE,
    Program,
    load_manifest,
)
from tenantry.code.running import open_running_program, snapshot_program
from tenantry.filesystem import read_limited
from tenantry.kube.manifests.documents import (
    Document,
    find_empty_subdirectories,
    list_manifest_files,
    parse_values,
    split_values,
)
from tenantry.pulumi_command import get_cli_process, get_option_values
from tenantry.render.remote_files import download_file, parse_pinned_values
from tenantry.render.sops import decrypt_file, detect_encrypted_format, list_decrypted_values
from tenantry.state.encoding import decode_value, encode_value
from tenantry.urls import redact_url

T = TypeVar("T")


class InputSnapshot:
    def __init__(self, add_secrets: Callable[[Iterable[str]], None] = lambda _values: None) -> None:
        """`add_secrets` receives the values that SOPS decrypts."""
        self._add_secrets = add_secrets
        self._record: dict[str, Any] = {}
        # Keyed by digest. Packaging a chart is not reproducible, so `compute_digest` excludes the archives.
        self._archives: dict[str, str] = {}
        self._documents_by_source: dict[Path | str, list[Document]] = {}  # by path or digest
        self._registered_plaintexts: set[str] = set()  # the keys of those whose secrets are added
        self._policy_pack_digests: list[str] = []
        self._is_restored = False

    def get_or_record(self, key: str, read_value: Callable[[], T]) -> T:
        """Return the value recorded under `key`. If there is none, record the JSON value `read_value()`."""
        if key not in self._record:
            self._record[key] = read_value()
        value: T = self._record[key]
        return value

    def read_file(self, path: Path | str) -> bytes:
        """Return the recorded contents of the file `path`, reading it on the first call."""
        return self._get_or_record_bytes(f"file {path}", lambda: read_limited(Path(path).expanduser()))

    def read_plaintext(self, path: Path | str) -> bytes:
        """Return the contents of the file `path`, decrypted if SOPS has encrypted it."""
        return self.decrypt_content(self.read_file(path), str(path))

    def decrypt_files(self, paths: Iterable[Path]) -> None:
        """Decrypt the encrypted ones of `paths` concurrently, as each can take a request to a key service."""
        encrypted_paths = [path for path in paths if detect_encrypted_format(self.read_file(path), str(path))]
        with ThreadPoolExecutor() as executor:
            list(executor.map(self.read_plaintext, encrypted_paths))

    def decrypt_content(self, content: bytes, name: str) -> bytes:
        """Return the plaintext of `content`, the file `name`. It is recorded, so the watch needs no key."""
        if not (file_format := detect_encrypted_format(content, name)):
            return content
        key = f"plaintext {sha256(content).hexdigest()}"
        plaintext = self._get_or_record_bytes(key, lambda: decrypt_file(content, name, file_format))
        if key not in self._registered_plaintexts:
            self._add_secrets(list_decrypted_values(content, plaintext, name, file_format))
            self._registered_plaintexts.add(key)
        return plaintext

    def read_documents(self, path: Path) -> list[Document]:
        """Return the objects in the YAML or JSON file `path`, which are not normalized. It is parsed once."""
        if path not in self._documents_by_source:
            values = parse_values(self.read_plaintext(path), str(path))
            self._documents_by_source[path] = split_values(values, str(path))
        return self._documents_by_source[path]

    def read_remote_documents(self, url: str, digest: str) -> list[Document]:
        """Like `read_documents`, for the file at `url` whose SHA-256 is `digest`."""
        if digest not in self._documents_by_source:
            name = redact_url(url)
            content = self._get_or_record_bytes(f"download {digest}", lambda: download_file(url, digest))
            plaintext = self.decrypt_content(content, name)
            values = (
                parse_pinned_values(content, name, digest)
                if plaintext is content
                else parse_values(plaintext, name)
            )
            self._documents_by_source[digest] = split_values(values, name)
        return self._documents_by_source[digest]

    def _get_or_record_bytes(self, key: str, read_content: Callable[[], bytes]) -> bytes:
        return self.get_or_record(key, lambda: read_content().decode("latin-1")).encode("latin-1")

    def list_files(self, path: Path, *, recursive: bool) -> list[Path]:
        """Return the manifest files in the directory `path`, or `path` itself if it is a file."""

        def list_names() -> list[str]:
            return [str(file) for file in list_manifest_files(path.expanduser(), recursive=recursive)]

        key = f"{'tree' if recursive else 'directory'} {path}"
        return [Path(name) for name in self.get_or_record(key, list_names)]

    def list_empty_subdirectories(self, path: Path) -> list[Path]:
        """Return the empty directories under `path`.

        A restored snapshot has none, as they would have failed its update.
        """
        return [] if self._is_restored else list(find_empty_subdirectories(path.expanduser()))

    def add_archive(self, key: str, digest: str, archive: bytes) -> None:
        """Record `digest` under `key`, and store the chart `archive` under that digest."""
        self._record[key] = digest
        self._archives[digest] = b64encode(archive).decode()

    def get_archive(self, key: str) -> bytes | None:
        """Return the archive recorded under `key`, or None."""
        return b64decode(self._archives[self._record[key]]) if key in self._record else None

    def read_code(self, *, with_policy_packs: bool) -> None:
        """Hash the code, and the policy packs if `with_policy_packs`.

        Call this at the start of a run, as the files can be edited before a long update ends.
        """
        snapshot_program(self._program)
        if with_policy_packs:
            self._policy_pack_digests = self._hash_policy_packs()

    def compute_digest(self) -> str:
        """Return the digest of the spec and the code. The code's part is fixed by the first call."""
        self._record_code_digest()
        hashed_entries = {key: value for key, value in self._record.items() if key != MANIFEST_KEY}
        return sha256(orjson.dumps(hashed_entries, option=orjson.OPT_SORT_KEYS)).hexdigest()

    def to_encoded(self) -> str:
        """Return the encoded snapshot.

        Unlike the digest, its code manifest includes the policy packs and the modules imported late in the
        run.
        """
        manifest = self._record.get(MANIFEST_KEY) or msgspec.to_builtins(
            msgspec.structs.replace(snapshot_program(self._program), policy_packs=self._policy_pack_digests)
        )
        self._record_code_digest()
        return encode_value([self._record | {MANIFEST_KEY: manifest}, self._archives])

    def restore_from_state(self, serialized: str) -> None:
        """Load `serialized`, a result of `to_encoded`. Raise TenantryError if the code has changed since."""
        record, archives = decode_value(serialized)
        # The watch has verified the code, but another update may have finished since.
        self._program.verify_manifest(load_manifest(record))
        self._record.update(record)
        self._archives.update(archives)
        self._is_restored = True

    @cached_property
    def _program(self) -> Program:
        return open_running_program()

    def _record_code_digest(self) -> None:
        self.get_or_record("program", lambda: snapshot_program(self._program).digest)

    def _hash_policy_packs(self) -> list[str]:
        """Return the digests of the packs that the watch may run: this update's, and the default one."""
        process = get_cli_process()
        cli_directory = Path(process.cwd()) if process else Path.cwd()
        digests = set()
        for name in {DEFAULT_POLICY_PACK, *get_option_values("--policy-pack")}:
            if (cli_directory / name / POLICY_PACK_FILE).is_file():
                digests.add(self._program.hash_policy_pack(cli_directory / name))
        return sorted(digests)
