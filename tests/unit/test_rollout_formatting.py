import pytest

from tenantry.helm.output import RenderOutput
from tenantry.helm.render_cache import Render
from tenantry.kube.model.declaration import ApplyOptions
from tenantry.rollout.formatting import format_rollout
from tenantry.rollout.payload import OnFailure, RolloutPayload, TargetStep
from tenantry.rollout.release_record import ReleaseEvent, ReleaseRecord


@pytest.mark.parametrize(
    ("event", "target_count", "expected_line"),
    [
        (ReleaseEvent.UPGRADE, 1, "upgrade eu:p0"),
        (ReleaseEvent.RECONCILE, 1, "reconcile eu:p0"),
        (ReleaseEvent.RECONCILE, 4, "reconcile 4 targets: eu:p0"),
    ],
)
def test_the_plan_prints_the_display_name_of_an_event(event, target_count, expected_line):
    record = ReleaseRecord("web", "shop", "web-shop", Render(RenderOutput([], [])))
    steps = [TargetStep("eu", f"eu:p{index}", event, record, ApplyOptions()) for index in range(target_count)]
    payload = RolloutPayload([steps], [], {}, 0, 0, OnFailure.HALT, 0)
    assert expected_line in format_rollout("app web", payload, [])
