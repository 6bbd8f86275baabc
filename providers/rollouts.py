"""The Rollouts resource of releases before 0.3.0. An update moves its revisions to the Scheduler."""

from providers.runtime.base import Provider
from tenantry.state.schema import RolloutsProperties


class RolloutsProvider(Provider[RolloutsProperties]):
    schema = RolloutsProperties
