"""Runs the pinned Helm binary, so that a chart renders identically on every machine."""

import asyncio
import os
import re
import subprocess
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from functools import cache, partial

from tenantry import toolchain
from tenantry.download_errors import describe_download_error
from tenantry.errors import TenantryError

# A Helm process runs for about 0.1 s, of which garbage collection would take 20%.
GO_RUNTIME_ENV = {"GOGC": "off", "GOMEMLIMIT": "512MiB"}
HELM_TIMEOUT_SECONDS = 300
_EXECUTOR = ThreadPoolExecutor(2 * (os.cpu_count() or 1))


async def run_helm(*arguments: str, stdin: bytes = b"", env: Mapping[str, str] = os.environ) -> bytes:
    """Run Helm with `arguments`, `stdin` and `env`. Return its stdout, or raise `TenantryError`."""
    return await asyncio.get_running_loop().run_in_executor(
        _EXECUTOR, partial(_run_subprocess, arguments, stdin, env)
    )


@cache
def _find_helm_binary() -> str:
    return toolchain.find_binary("helm")


def _run_subprocess(arguments: tuple[str, ...], stdin: bytes, env: Mapping[str, str]) -> bytes:
    try:
        result = subprocess.run(
            [_find_helm_binary(), *arguments],
            input=stdin,
            env={**env, **GO_RUNTIME_ENV},
            capture_output=True,
            timeout=HELM_TIMEOUT_SECONDS,
        )
    except subprocess.TimeoutExpired:
        raise TenantryError(f"helm {arguments[0]} timed out after {HELM_TIMEOUT_SECONDS} s") from None
    if result.returncode:
        stderr = re.sub(r"(?m)^(level=|Use --debug flag).*\n?", "", result.stderr.decode(errors="replace"))
        if arguments[0] in ("pull", "show"):
            raise TenantryError(
                f"{describe_download_error(stderr)}. Check the chart's source and Helm's login. "
                "`helm pull` prints the full error, which can contain credentials"
            )
        raise TenantryError(stderr.strip().removeprefix("Error: ").rstrip("."))
    return result.stdout
