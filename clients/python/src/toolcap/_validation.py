"""Checks arguments against the server's request limits.

The client checks them too: one oversized call would fail its whole batch, and an invalid call must not be
allowed while the server is unreachable. Each validate function returns its value or raises `ToolcapError`.
"""

import math
from collections.abc import Callable, Mapping, MutableMapping
from typing import TypeVar

from ._errors import create_invalid_argument_error

_MAX_STRING_BYTES = 1024
MAX_MAP_ENTRIES = 32
_MAX_AMOUNT = 10**12
_MAX_RECEIPT_BYTES = 1024 * 1024

_Value = TypeVar("_Value")


def validate_receipt(receipt: str) -> str:
    return validate_required_string("receipt", receipt, _MAX_RECEIPT_BYTES)


def validate_timeout(timeout: float) -> float:
    if not 0 < timeout < math.inf:
        raise create_invalid_argument_error("timeout must be greater than 0 and finite")
    return timeout


def filter_traceparent(value: object) -> str | None:
    """Drops a received `traceparent` that would make the call invalid."""
    return value if isinstance(value, str) and value.isascii() and len(value) <= _MAX_STRING_BYTES else None


def copy_validated_map(
    field_name: str,
    target: MutableMapping[str, _Value],
    entries: Mapping[str, _Value],
    validate_value: Callable[[str, _Value], _Value],
) -> None:
    if not isinstance(entries, (dict, Mapping)):
        raise create_invalid_argument_error(f"{field_name} must be a map")
    for key, value in entries.items():
        validate_string(f"{field_name} has a key that", key)
        target[key] = validate_value(f'{field_name}["{key:.40}"]', value)
        if len(target) > MAX_MAP_ENTRIES:
            raise create_invalid_argument_error(f"{field_name} has over {MAX_MAP_ENTRIES} entries")


def validate_required_string(field_name: str, value: str, max_bytes: int = _MAX_STRING_BYTES) -> str:
    if not value:
        raise create_invalid_argument_error(f"{field_name} is required")
    return validate_string(field_name, value, max_bytes)


def validate_string(field_name: str, value: str, max_bytes: int = _MAX_STRING_BYTES) -> str:
    if not isinstance(value, str):
        raise create_invalid_argument_error(f"{field_name} must be a string")
    try:
        byte_count = len(value.encode())
    except UnicodeEncodeError:
        raise create_invalid_argument_error(f"{field_name} is not valid Unicode") from None
    if byte_count > max_bytes:
        raise create_invalid_argument_error(f"{field_name} is over {max_bytes} bytes")
    return value


def validate_amount(field_name: str, amount: int) -> int:
    if not isinstance(amount, int) or isinstance(amount, bool) or not 0 <= amount <= _MAX_AMOUNT:
        raise create_invalid_argument_error(f"{field_name} must be an integer from 0 to 10^12")
    return amount


def validate_boolean(field_name: str, value: bool) -> bool:
    if not isinstance(value, bool):
        raise create_invalid_argument_error(f"{field_name} must be true or false")
    return value
