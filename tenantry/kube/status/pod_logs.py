"""Reads the last lines that a failed pod has logged."""

import asyncio
from contextlib import suppress

from tenantry.errors import TenantryError
from tenantry.kube.client.http import Client, get_network_error_types, read_response_body
from tenantry.kube.client.tasks import gather_or_cancel
from tenantry.kube.diff.formatting import escape_unprintable
from tenantry.kube.model.objects import JOB, PODS, SECRET, SECRETS, Object, ObjectRef, get_nested
from tenantry.kube.model.references import list_pod_references
from tenantry.kube.status.pods import list_pods

LINE_COUNT = 10
MAX_LINE_LENGTH = 1000  # a longer line is omitted, as the redactor could miss a truncated secret
TIMEOUT_SECONDS = 5


async def read_failure_log(client: Client, ref: ObjectRef, live: Object) -> str:
    """Return indented lines to append to the error of the Job or Pod `live` at `ref`, or "".

    They are read only after the pod's Secrets, from which the redactor of `client` learns what to mask.
    """
    with suppress(TenantryError, *get_network_error_types()):
        async with asyncio.timeout(TIMEOUT_SECONDS):
            for pod in await _list_own_pods(client, ref, live):
                if query := _select_failed_container(pod):
                    return await _read_log(client, pod, query)
    return ""


async def _list_own_pods(client: Client, ref: ObjectRef, live: Object) -> list[Object]:
    """Return the pods of `live`, newest first."""
    if ref.group_kind != JOB:
        return [live] if ref.group_kind == PODS.group_kind else []
    labels = get_nested(live, "spec", "selector", "matchLabels") or {"job-name": ref.name}
    return await list_pods(client, ref.namespace, labels)


def _select_failed_container(pod: Object) -> dict[str, str]:
    """Return the query for the log of the first container of `pod` that has exited with an error, if any."""
    for status_field in ("initContainerStatuses", "containerStatuses"):
        for container in get_nested(pod, "status", status_field) or ():
            for state_field, is_previous in (("state", "false"), ("lastState", "true")):
                if get_nested(container, state_field, "terminated", "exitCode"):
                    return {"container": container["name"], "previous": is_previous}
    return {}


async def _read_log(client: Client, pod: Object, query: dict[str, str]) -> str:
    ref = PODS.get_ref(pod)
    secret_refs = {item for item in list_pod_references(ref.namespace, pod) if item.group_kind == SECRET}
    await gather_or_cancel(client.get(SECRETS, secret_ref) for secret_ref in secret_refs)
    path, parameters = (
        f"{PODS.build_path(ref.namespace, ref.name)}/log",
        query | {"tailLines": str(LINE_COUNT)},
    )
    async with await client.open_request("GET", path, parameters.items(), {}) as response:
        lines = (await read_response_body(response)).decode(errors="replace").splitlines()[-LINE_COUNT:]
    shown_lines = (line if len(line) <= MAX_LINE_LENGTH else f"({len(line):,} characters)" for line in lines)
    log = "".join(f"\n    {escape_unprintable(line)}" for line in shown_lines)
    return f"\n  The log of container {query['container']} in {ref} ends with:{log}" if log else ""
