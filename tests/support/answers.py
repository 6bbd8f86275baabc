"""Resolves the answers of the app `web` in-process."""

from components.apps.answers import AnswerReader
from components.apps.desired_revision import DesiredRevision
from components.apps.requests import RequestBuilder
from components.apps.targets import list_targets
from components.framework.snapshot import InputSnapshot
from tenantry.helm.chart import Chart
from tenantry.render.variables import ClusterVariables
from tenantry.rollout.revisions import Revision, RevisionHistory

CONFIG_PATH = "apps.web"


def list_variables(stack):
    return {name: ClusterVariables(name, spec.labels, spec.vars) for name, spec in stack.clusters.items()}


def read_answers(stack, secret_paths=(), inputs=None):
    spec = stack.apps["web"]
    targets = list_targets("web", spec, stack.clusters, CONFIG_PATH)
    reader = AnswerReader(
        spec, targets, list_variables(stack), secret_paths, CONFIG_PATH, inputs or InputSnapshot()
    )
    return reader.read_answers()


def build_requests(stack, secret_paths=(), chart_files=None):
    """Return the render request of each target by its name, for a fake chart with `chart_files`."""
    spec, answers, chart = stack.apps["web"], read_answers(stack, secret_paths), Chart(b"")
    vars(chart)["files"] = chart_files or {}
    revision = Revision("", "", answers.layers, [], patches=spec.build_patches(), substitutes=spec.substitute)
    desired, variables = (
        DesiredRevision(chart, revision, RevisionHistory(), "", answers),
        list_variables(stack),
    )
    return {
        str(target): RequestBuilder(CONFIG_PATH, desired, variables[target.cluster]).build_request(target)
        for target in list_targets("web", spec, stack.clusters, CONFIG_PATH)
    }
