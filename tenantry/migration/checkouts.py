"""Finds the local directory of a path in a Git repository."""

import re
import subprocess
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from os.path import normpath
from pathlib import Path

from tenantry.errors import TenantryError
from tenantry.urls import redact_url


@dataclass
class Checkouts:
    root_by_url: dict[str, Path] = field(default_factory=dict)  # by normalized URL
    # For the repository that the controller itself is deployed from, and whether each has no known URL.
    default_roots: dict[Path, bool] = field(default_factory=dict)

    @classmethod
    def from_options(cls, options: Sequence[str], paths: Sequence[Path]) -> "Checkouts":
        """Return the checkouts that `options` name as DIR or URL=DIR, and those that contain `paths`."""
        checkouts = cls()
        for option in options:
            url, _, name = option.rpartition("=")
            if not (root := Path(name).expanduser().resolve()).is_dir():
                raise TenantryError(f"--checkout: {name} is not a directory.")
            checkouts._add_root(root, [url] if url else _list_remote_urls(root))
        for path in (path.resolve() for path in paths):
            ancestors = list(filter(Path.is_dir, [path, *path.parents]))
            git_root = next((directory for directory in ancestors if (directory / ".git").exists()), None)
            if git_root and (urls := _list_remote_urls(git_root)):
                checkouts._add_root(git_root, urls)
            # A copy without .git, also inside another repository, has its root where a path is found.
            for directory in ancestors[: ancestors.index(git_root) + 1 if git_root else -1]:
                checkouts.default_roots.setdefault(directory, not (git_root and urls))
        return checkouts

    def resolve_path(self, url: str, path: str, *, is_own: bool = False) -> Path:
        """Return the directory or file `path` of the repository `url`, or raise TenantryError.

        `is_own` says that the controller itself is deployed from that repository.
        """
        relative_path = normpath(path.lstrip("/") or ".")
        defaults = [root for root, has_no_url in self.default_roots.items() if is_own or has_no_url]
        roots = [root] if (root := self.root_by_url.get(_normalize_url(url))) else defaults
        for root in roots if not relative_path.startswith("..") else ():
            if (root / relative_path).exists():
                return root / relative_path
        name = redact_url(url) if "://" in url else url or "its repository"
        raise TenantryError(
            f"no checkout has {relative_path} of {name}. Import again with --checkout URL=DIR"
        )

    def resolve_file(self, url: str, path: str) -> Path:
        """Like `resolve_path`, but `path` need not exist if the repository has a checkout."""
        with suppress(TenantryError):
            return self.resolve_path(url, path)
        return self.resolve_path(url, ".") / path

    def _add_root(self, root: Path, urls: Sequence[str]) -> None:
        self.root_by_url |= {key: root for key in map(_normalize_url, urls) if key not in self.root_by_url}
        self.default_roots.setdefault(root, not urls)


def _list_remote_urls(root: Path) -> list[str]:
    with suppress(OSError):  # git is not installed
        command = ["git", "-C", str(root), "config", "--local", "--get-regexp", r"^remote\..*\.url$"]
        output = subprocess.run(command, capture_output=True, text=True).stdout
        return [line.partition(" ")[2] for line in output.splitlines()]
    return []


def _normalize_url(url: str) -> str:
    """Return the host and the path of `url`, which are equal for its HTTPS and SSH forms."""
    location = re.sub(r"^(\w+://)?([^/@]*@)?", "", url.lower())
    return re.sub(r":(\d+/)?", "/", location, count=1).rstrip("/").removesuffix(".git")
