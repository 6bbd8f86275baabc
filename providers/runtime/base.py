"""The base class of all providers: decodes inputs, then calls `check_inputs` and `diff_inputs`."""

from typing import Any, Generic, TypeVar

import pulumi
from pulumi.dynamic import CheckResult, DiffResult, ResourceProvider

from providers.runtime.host import get_provider_host
from providers.runtime.request import ProviderRequest, handle_request
from providers.runtime.run_state import get_run_state
from tenantry.state.properties import PropertyMap, decode_properties, encode_properties
from tenantry.state.redaction import register_properties
from tenantry.state.schema import CHECK_ONLY_INPUTS, Properties

P = TypeVar("P", bound=Properties)
PLAN_PREVIEW_INPUT = "planPreview"  # an input that is set while Pulumi records an update plan


class Provider(ResourceProvider, Generic[P]):
    schema: type[P]
    serialize_as_secret_always = False

    def configure(self, _request: pulumi.dynamic.ConfigureRequest) -> None:
        """Initialize this provider in the host only, so the pickle in the state lacks these attributes."""
        # The host holds a lock during this call, so two threads cannot each create one of these.
        get_provider_host()
        self.run_state = get_run_state()
        self._unmasked_inputs_by_urn: dict[str, PropertyMap] = {}

    def decode_inputs(self, property_map: PropertyMap) -> P:
        """Return `property_map` decoded as `schema`, without the values that are unknown in a preview."""
        return decode_properties(_drop_unknowns(property_map), self.schema)

    def check_inputs(self, _olds: P, news: P, _request: ProviderRequest) -> P:
        """Return the inputs to store, which default to `news`."""
        return news

    def diff_inputs(self, _olds: P, _news: P) -> DiffResult:
        """Compare the old outputs, `_olds`, with `_news`, the result of `check_inputs`."""
        return DiffResult(changes=False)

    def check(self, olds: PropertyMap, news: PropertyMap) -> CheckResult:
        """Return the result of `check_inputs` for `olds` and `news`.

        An update plan constrains that result: see `components/framework/update_plan.py`.
        """
        register_properties(self.run_state.redactor, news)
        with handle_request() as request:
            checked_inputs = self.check_inputs(self.decode_inputs(olds), self.decode_inputs(news), request)
        inputs = _restore_unknowns(encode_properties(checked_inputs), news)
        if not news.get(PLAN_PREVIEW_INPUT):
            return CheckResult(inputs, [])
        self._unmasked_inputs_by_urn[request.urn] = inputs
        return CheckResult(_mask_strings(inputs), [])

    def diff(self, _id: str, olds: PropertyMap, news: PropertyMap) -> DiffResult:
        """Return the result of `diff_inputs` for `olds` and `news`, unmasked if `check` masked it."""
        with handle_request() as request:
            inputs = self._unmasked_inputs_by_urn.get(request.urn, news)
            return self.diff_inputs(self.decode_inputs(olds), self.decode_inputs(inputs))


def _drop_unknowns(property_map: PropertyMap) -> PropertyMap:
    known_properties = {}
    for key, value in property_map.items():
        if isinstance(value, dict):
            known_properties[key] = _drop_unknowns(value)
        elif not pulumi.contains_unknowns(value):
            known_properties[key] = value
    return known_properties


def _restore_unknowns(inputs: PropertyMap, news: PropertyMap) -> PropertyMap:
    """Return `inputs` with the unknown values of `news`, so that the engine and the policies see them."""
    restored_inputs = dict(inputs)
    for key, value in news.items():
        if isinstance(value, dict) and key in inputs:
            restored_inputs[key] = _restore_unknowns(inputs[key], value)
        elif key not in CHECK_ONLY_INPUTS and pulumi.contains_unknowns(value):
            restored_inputs[key] = value
    return restored_inputs


def _mask_strings(value: Any) -> Any:
    """Return `value` with every string replaced by UNKNOWN. Every secret input is an encoded string.

    A map keeps its structure, because the engine marks secrets by path.
    """
    if isinstance(value, dict):
        return {key: _mask_strings(item) for key, item in value.items()}
    return pulumi.UNKNOWN if isinstance(value, str) else value
