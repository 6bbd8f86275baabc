"""Parses and compares Kubernetes resource quantities."""

from decimal import Decimal
from functools import lru_cache


def parse_quantity_value(quantity: str) -> Decimal:
    """Return the numeric value of `quantity`, such as `500m`. Raise `ValueError` if it is malformed."""
    from kubernetes.utils import parse_quantity

    return Decimal(parse_quantity(quantity))


@lru_cache(maxsize=4096)
def is_equal_quantity(first: str, second: str) -> bool:
    """Return whether `first` and `second` are valid quantities with the same value."""
    try:
        return parse_quantity_value(first) == parse_quantity_value(second)
    except (ValueError, ArithmeticError):
        return False
