"""The PEP 420 packages that are split between a project and the installed distribution."""

import sys
import threading
from importlib import import_module

NAMESPACE_PACKAGES = ("components", "policies", "providers")


def check_namespace_packages() -> None:
    """Fail if an `__init__.py` has made one of the imported NAMESPACE_PACKAGES a regular package."""
    for name in NAMESPACE_PACKAGES:
        if getattr(sys.modules.get(name), "__file__", None):
            message = (
                f"{name}/__init__.py shadows the modules that Tenantry installs in the package {name}. "
                "If the project has its own copy of those modules, do the step "
                '"Delete the copied framework" in Tenantry\'s CHANGELOG.md. Otherwise delete that file.'
            )
            # SystemExit prints no traceback, but would leave a call to the provider host without a response.
            if threading.current_thread() is threading.main_thread():
                raise SystemExit(f"error: {message}")
            raise ImportError(message)


def freeze_namespace_paths() -> None:
    """Keep the project's modules importable after `__main__.py` has returned, as in an `apply` callback.

    Pulumi then removes the project from `sys.path`, from which a namespace package recomputes its `__path__`.
    """
    for name in NAMESPACE_PACKAGES:
        package = import_module(name)
        package.__path__ = list(package.__path__)
