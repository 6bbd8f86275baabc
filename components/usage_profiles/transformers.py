"""The project's transformers, which adapt a usage profile's objects to each Namespace.

A transformer is called as `transformer(obj, namespace, warn)`. It mutates `obj`, which is its own copy, must
not mutate `namespace`, and can call `warn(message)`. Add yours to TRANSFORMERS, which run in order.
"""

from components.usage_profiles.profile import Transformer
from components.usage_profiles.quota_overrides import apply_quota_overrides

TRANSFORMERS: list[Transformer] = [apply_quota_overrides]
