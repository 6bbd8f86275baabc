"""The AccessReviews resource of releases before 0.3.0. An update moves its grants to the Scheduler."""

from providers.runtime.base import Provider
from tenantry.state.schema import AccessReviewsProperties


class AccessReviewsProvider(Provider[AccessReviewsProperties]):
    schema = AccessReviewsProperties
