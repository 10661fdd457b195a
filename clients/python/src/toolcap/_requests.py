"""Builds protobuf requests from validated arguments."""

from collections.abc import Mapping
from typing import TypedDict

from ._arguments import encode_arguments
from ._errors import create_invalid_argument_error
from ._validation import (
    MAX_MAP_ENTRIES,
    copy_validated_map,
    validate_amount,
    validate_boolean,
    validate_required_string,
    validate_string,
)
from .v1.limiter_pb2 import SettleRequest, ShouldAllowRequest


class CallOptions(TypedDict, total=False):
    """The optional fields of a call. A string is at most 1,024 bytes, and a number is from 0 to 10^12."""

    cost: int | None
    """The number of units that the call consumes. By default, the rules file sets the cost."""
    attributes: Mapping[str, str] | None
    """Up to 32 additional fields that rules can use, such as `plan`."""
    amounts: Mapping[str, int] | None
    """Up to 32 quantities that rules can count, such as `tokens`."""
    arguments: Mapping[str, object] | None
    """The tool's arguments, for rules on `args`. Pass `{}` if the tool has none."""
    dry_run: bool
    """Requests a decision without charging the call."""
    reserve: bool
    """Requests a receipt, which `settle` uses to correct the costs later."""
    require_amounts: bool
    """Makes a call with `reserve` invalid if it omits an amount that a matching rule counts."""
    request_id: str | None
    """An idempotency key, valid for 60 seconds. Generate a new one for each execution."""
    traceparent: str | None
    """The W3C trace context that the server's spans continue. The server ignores a malformed one."""


def build_call_request(
    caller: str,
    tool: str,
    cost: int | None = None,
    attributes: Mapping[str, str] | None = None,
    amounts: Mapping[str, int] | None = None,
    dry_run: bool = False,
    reserve: bool = False,
    request_id: str | None = None,
    arguments: Mapping[str, object] | None = None,
    require_amounts: bool = False,
    traceparent: str | None = None,
) -> ShouldAllowRequest:
    # Assigning only the fields that are set is much faster than passing all of them to the constructor.
    request = ShouldAllowRequest()
    request.caller = validate_required_string("caller", caller)
    request.tool = validate_required_string("tool", tool)
    set_costs(request, cost, amounts)
    if attributes is not None:
        copy_validated_map("attributes", request.attributes, attributes, validate_string)
        if "caller" in attributes or "tool" in attributes:
            raise create_invalid_argument_error('attributes must not be named "caller" or "tool"')
    if arguments is not None:
        request.arguments = encode_arguments(arguments)
    if dry_run:
        request.dry_run = validate_boolean("dry_run", dry_run)
    if reserve:
        request.reserve = validate_boolean("reserve", reserve)
    if require_amounts:
        request.require_amounts = validate_boolean("require_amounts", require_amounts)
    if request_id is not None:
        request.request_id = validate_string("request_id", request_id)
    set_traceparent(request, traceparent)
    return request


def set_traceparent(request: ShouldAllowRequest | SettleRequest, traceparent: str | None) -> None:
    if traceparent:
        request.traceparent = validate_string("traceparent", traceparent)


def set_costs(
    request: ShouldAllowRequest | SettleRequest, cost: int | None, amounts: Mapping[str, int] | None
) -> None:
    if cost is not None:
        request.cost = validate_amount("cost", cost)
    if amounts is not None:
        copy_validated_map("amounts", request.amounts, amounts, validate_amount)


def build_refund_request(receipt: str, call: ShouldAllowRequest) -> SettleRequest:
    """Builds a settlement that sets the cost, each amount and each counted argument of `call` to 0."""
    amounts = dict.fromkeys(call.amounts, 0)
    if call.arguments and len(amounts) < MAX_MAP_ENTRIES:
        amounts["args"] = 0
    return SettleRequest(receipt=receipt, cost=0, amounts=amounts)
