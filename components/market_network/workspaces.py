"""Declares a network on kcp, where each app has a Workspace with a nested component Workspace."""

from components.market_network.network import COMPONENT_WORKSPACE, Network
from tenantry.kube.client.workspaces import CREATOR_ANNOTATION, join_workspace_path
from tenantry.kube.engine.plan_workspaces import format_cross_workspace_account
from tenantry.kube.model.declaration import Declaration, DeclaredObject
from tenantry.kube.model.objects import RBAC_GROUP, WORKSPACES

# Without this rule, kcp rejects a ServiceAccount of another workspace before it evaluates other rules.
WORKSPACE_ACCESS_RULE = {"nonResourceURLs": ["/"], "verbs": ["access"]}
DEFAULT_NAMESPACE = "default"


def get_workspace_paths(app: str) -> tuple[str, str]:
    """Return the paths of the app workspace and the component workspace of `app`."""
    return app, join_workspace_path(app, COMPONENT_WORKSPACE)


def declare_workspaces(network: Network) -> Declaration:
    """Return the Workspaces of `network`, and a declaration of the contents of each."""
    timeout, objects, declarations_by_path = network.spec.retire_timeout, list[DeclaredObject](), {}
    for app in network.spec.apps:
        app_path, component_path = get_workspace_paths(app)
        readers = (
            format_cross_workspace_account(
                get_workspace_paths(peer)[1], DEFAULT_NAMESPACE, network.spec.reader
            )
            for peer in network.list_peers(app)
        )
        subjects = [{"apiGroup": RBAC_GROUP, "kind": "User", "name": name} for name in sorted(readers)]
        peer_rbac = network.declare_network_objects(
            app, DEFAULT_NAMESPACE, *network.build_peer_rbac("ClusterRole", subjects, [WORKSPACE_ACCESS_RULE])
        )
        contents_by_path = {
            app_path: _declare_workspace(network, app, COMPONENT_WORKSPACE),
            component_path: network.declare_contents(
                app, network.build_apply_options(app, DEFAULT_NAMESPACE)
            ),
        }
        objects += _declare_workspace(network, app, app, child_workspace=COMPONENT_WORKSPACE)
        for path, contents in contents_by_path.items():
            declarations_by_path[path] = Declaration(
                peer_rbac + contents, purge_rules=network.build_purge_rules(app, ""), timeout=timeout
            )
    return Declaration(objects, workspace_declarations=declarations_by_path, timeout=timeout)


def _declare_workspace(
    network: Network, app: str, name: str, child_workspace: str = ""
) -> list[DeclaredObject]:
    metadata = network.build_metadata(app, name, child_workspace)
    metadata["annotations"][CREATOR_ANNOTATION] = network.spec.workspace_owner.model_dump_json()
    spec = {"type": {"name": "universal", "path": "root"}}
    body = {"apiVersion": WORKSPACES.api_version, "kind": WORKSPACES.kind, "metadata": metadata, "spec": spec}
    return network.declare_network_objects(app, DEFAULT_NAMESPACE, body)
