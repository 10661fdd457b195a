from google.protobuf.internal import containers as _containers
from google.protobuf.internal import enum_type_wrapper as _enum_type_wrapper
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from collections.abc import Iterable as _Iterable, Mapping as _Mapping
from typing import ClassVar as _ClassVar, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class Reason(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    REASON_UNSPECIFIED: _ClassVar[Reason]
    REASON_WITHIN_LIMITS: _ClassVar[Reason]
    REASON_NO_RULE: _ClassVar[Reason]
    REASON_OVER_LIMIT: _ClassVar[Reason]
    REASON_NEVER_FITS: _ClassVar[Reason]
    REASON_STORE_UNAVAILABLE: _ClassVar[Reason]
    REASON_BLOCKED: _ClassVar[Reason]
    REASON_INVALID_ARGUMENT: _ClassVar[Reason]

class DeliveryState(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    DELIVERY_STATE_UNSPECIFIED: _ClassVar[DeliveryState]
    DELIVERY_STATE_PENDING: _ClassVar[DeliveryState]
    DELIVERY_STATE_DELIVERED: _ClassVar[DeliveryState]
    DELIVERY_STATE_EXPIRED: _ClassVar[DeliveryState]
REASON_UNSPECIFIED: Reason
REASON_WITHIN_LIMITS: Reason
REASON_NO_RULE: Reason
REASON_OVER_LIMIT: Reason
REASON_NEVER_FITS: Reason
REASON_STORE_UNAVAILABLE: Reason
REASON_BLOCKED: Reason
REASON_INVALID_ARGUMENT: Reason
DELIVERY_STATE_UNSPECIFIED: DeliveryState
DELIVERY_STATE_PENDING: DeliveryState
DELIVERY_STATE_DELIVERED: DeliveryState
DELIVERY_STATE_EXPIRED: DeliveryState

class ShouldAllowRequest(_message.Message):
    __slots__ = ("caller", "tool", "cost", "attributes", "amounts", "dry_run", "reserve", "request_id", "require_amounts", "arguments", "traceparent")
    class AttributesEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: str
        def __init__(self, key: _Optional[str] = ..., value: _Optional[str] = ...) -> None: ...
    class AmountsEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: int
        def __init__(self, key: _Optional[str] = ..., value: _Optional[int] = ...) -> None: ...
    CALLER_FIELD_NUMBER: _ClassVar[int]
    TOOL_FIELD_NUMBER: _ClassVar[int]
    COST_FIELD_NUMBER: _ClassVar[int]
    ATTRIBUTES_FIELD_NUMBER: _ClassVar[int]
    AMOUNTS_FIELD_NUMBER: _ClassVar[int]
    DRY_RUN_FIELD_NUMBER: _ClassVar[int]
    RESERVE_FIELD_NUMBER: _ClassVar[int]
    REQUEST_ID_FIELD_NUMBER: _ClassVar[int]
    REQUIRE_AMOUNTS_FIELD_NUMBER: _ClassVar[int]
    ARGUMENTS_FIELD_NUMBER: _ClassVar[int]
    TRACEPARENT_FIELD_NUMBER: _ClassVar[int]
    caller: str
    tool: str
    cost: int
    attributes: _containers.ScalarMap[str, str]
    amounts: _containers.ScalarMap[str, int]
    dry_run: bool
    reserve: bool
    request_id: str
    require_amounts: bool
    arguments: str
    traceparent: str
    def __init__(self, caller: _Optional[str] = ..., tool: _Optional[str] = ..., cost: _Optional[int] = ..., attributes: _Optional[_Mapping[str, str]] = ..., amounts: _Optional[_Mapping[str, int]] = ..., dry_run: bool = ..., reserve: bool = ..., request_id: _Optional[str] = ..., require_amounts: bool = ..., arguments: _Optional[str] = ..., traceparent: _Optional[str] = ...) -> None: ...

class ShouldAllowResponse(_message.Message):
    __slots__ = ("allowed", "reason", "retry_after_ms", "rule", "limit", "remaining", "reset_after_ms", "rules", "degraded", "replayed", "receipt", "renew_within_ms", "cost_recorded", "waits_for_slot", "message")
    ALLOWED_FIELD_NUMBER: _ClassVar[int]
    REASON_FIELD_NUMBER: _ClassVar[int]
    RETRY_AFTER_MS_FIELD_NUMBER: _ClassVar[int]
    RULE_FIELD_NUMBER: _ClassVar[int]
    LIMIT_FIELD_NUMBER: _ClassVar[int]
    REMAINING_FIELD_NUMBER: _ClassVar[int]
    RESET_AFTER_MS_FIELD_NUMBER: _ClassVar[int]
    RULES_FIELD_NUMBER: _ClassVar[int]
    DEGRADED_FIELD_NUMBER: _ClassVar[int]
    REPLAYED_FIELD_NUMBER: _ClassVar[int]
    RECEIPT_FIELD_NUMBER: _ClassVar[int]
    RENEW_WITHIN_MS_FIELD_NUMBER: _ClassVar[int]
    COST_RECORDED_FIELD_NUMBER: _ClassVar[int]
    WAITS_FOR_SLOT_FIELD_NUMBER: _ClassVar[int]
    MESSAGE_FIELD_NUMBER: _ClassVar[int]
    allowed: bool
    reason: Reason
    retry_after_ms: int
    rule: str
    limit: int
    remaining: int
    reset_after_ms: int
    rules: _containers.RepeatedCompositeFieldContainer[RuleStatus]
    degraded: bool
    replayed: bool
    receipt: str
    renew_within_ms: int
    cost_recorded: bool
    waits_for_slot: bool
    message: str
    def __init__(self, allowed: bool = ..., reason: _Optional[_Union[Reason, str]] = ..., retry_after_ms: _Optional[int] = ..., rule: _Optional[str] = ..., limit: _Optional[int] = ..., remaining: _Optional[int] = ..., reset_after_ms: _Optional[int] = ..., rules: _Optional[_Iterable[_Union[RuleStatus, _Mapping]]] = ..., degraded: bool = ..., replayed: bool = ..., receipt: _Optional[str] = ..., renew_within_ms: _Optional[int] = ..., cost_recorded: bool = ..., waits_for_slot: bool = ..., message: _Optional[str] = ...) -> None: ...

class RuleStatus(_message.Message):
    __slots__ = ("name", "allowed", "shadow", "limit", "remaining", "retry_after_ms", "reset_after_ms", "window_ms", "exact_remaining", "counts_usd_micros")
    NAME_FIELD_NUMBER: _ClassVar[int]
    ALLOWED_FIELD_NUMBER: _ClassVar[int]
    SHADOW_FIELD_NUMBER: _ClassVar[int]
    LIMIT_FIELD_NUMBER: _ClassVar[int]
    REMAINING_FIELD_NUMBER: _ClassVar[int]
    RETRY_AFTER_MS_FIELD_NUMBER: _ClassVar[int]
    RESET_AFTER_MS_FIELD_NUMBER: _ClassVar[int]
    WINDOW_MS_FIELD_NUMBER: _ClassVar[int]
    EXACT_REMAINING_FIELD_NUMBER: _ClassVar[int]
    COUNTS_USD_MICROS_FIELD_NUMBER: _ClassVar[int]
    name: str
    allowed: bool
    shadow: bool
    limit: int
    remaining: int
    retry_after_ms: int
    reset_after_ms: int
    window_ms: int
    exact_remaining: str
    counts_usd_micros: bool
    def __init__(self, name: _Optional[str] = ..., allowed: bool = ..., shadow: bool = ..., limit: _Optional[int] = ..., remaining: _Optional[int] = ..., retry_after_ms: _Optional[int] = ..., reset_after_ms: _Optional[int] = ..., window_ms: _Optional[int] = ..., exact_remaining: _Optional[str] = ..., counts_usd_micros: bool = ...) -> None: ...

class ShouldAllowBatchRequest(_message.Message):
    __slots__ = ("requests",)
    REQUESTS_FIELD_NUMBER: _ClassVar[int]
    requests: _containers.RepeatedCompositeFieldContainer[ShouldAllowRequest]
    def __init__(self, requests: _Optional[_Iterable[_Union[ShouldAllowRequest, _Mapping]]] = ...) -> None: ...

class ShouldAllowBatchResponse(_message.Message):
    __slots__ = ("results",)
    RESULTS_FIELD_NUMBER: _ClassVar[int]
    results: _containers.RepeatedCompositeFieldContainer[ShouldAllowResult]
    def __init__(self, results: _Optional[_Iterable[_Union[ShouldAllowResult, _Mapping]]] = ...) -> None: ...

class ShouldAllowResult(_message.Message):
    __slots__ = ("response", "error")
    RESPONSE_FIELD_NUMBER: _ClassVar[int]
    ERROR_FIELD_NUMBER: _ClassVar[int]
    response: ShouldAllowResponse
    error: Error
    def __init__(self, response: _Optional[_Union[ShouldAllowResponse, _Mapping]] = ..., error: _Optional[_Union[Error, _Mapping]] = ...) -> None: ...

class Error(_message.Message):
    __slots__ = ("code", "message")
    CODE_FIELD_NUMBER: _ClassVar[int]
    MESSAGE_FIELD_NUMBER: _ClassVar[int]
    code: int
    message: str
    def __init__(self, code: _Optional[int] = ..., message: _Optional[str] = ...) -> None: ...

class SettleRequest(_message.Message):
    __slots__ = ("receipt", "cost", "amounts", "traceparent")
    class AmountsEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: int
        def __init__(self, key: _Optional[str] = ..., value: _Optional[int] = ...) -> None: ...
    RECEIPT_FIELD_NUMBER: _ClassVar[int]
    COST_FIELD_NUMBER: _ClassVar[int]
    AMOUNTS_FIELD_NUMBER: _ClassVar[int]
    TRACEPARENT_FIELD_NUMBER: _ClassVar[int]
    receipt: str
    cost: int
    amounts: _containers.ScalarMap[str, int]
    traceparent: str
    def __init__(self, receipt: _Optional[str] = ..., cost: _Optional[int] = ..., amounts: _Optional[_Mapping[str, int]] = ..., traceparent: _Optional[str] = ...) -> None: ...

class SettleResponse(_message.Message):
    __slots__ = ("applied",)
    APPLIED_FIELD_NUMBER: _ClassVar[int]
    applied: bool
    def __init__(self, applied: bool = ...) -> None: ...

class SettleBatchRequest(_message.Message):
    __slots__ = ("requests",)
    REQUESTS_FIELD_NUMBER: _ClassVar[int]
    requests: _containers.RepeatedCompositeFieldContainer[SettleRequest]
    def __init__(self, requests: _Optional[_Iterable[_Union[SettleRequest, _Mapping]]] = ...) -> None: ...

class SettleBatchResponse(_message.Message):
    __slots__ = ("results",)
    RESULTS_FIELD_NUMBER: _ClassVar[int]
    results: _containers.RepeatedCompositeFieldContainer[SettleResult]
    def __init__(self, results: _Optional[_Iterable[_Union[SettleResult, _Mapping]]] = ...) -> None: ...

class SettleResult(_message.Message):
    __slots__ = ("response", "error")
    RESPONSE_FIELD_NUMBER: _ClassVar[int]
    ERROR_FIELD_NUMBER: _ClassVar[int]
    response: SettleResponse
    error: Error
    def __init__(self, response: _Optional[_Union[SettleResponse, _Mapping]] = ..., error: _Optional[_Union[Error, _Mapping]] = ...) -> None: ...

class RenewRequest(_message.Message):
    __slots__ = ("receipt",)
    RECEIPT_FIELD_NUMBER: _ClassVar[int]
    receipt: str
    def __init__(self, receipt: _Optional[str] = ...) -> None: ...

class RenewResponse(_message.Message):
    __slots__ = ("applied",)
    APPLIED_FIELD_NUMBER: _ClassVar[int]
    applied: bool
    def __init__(self, applied: bool = ...) -> None: ...

class ListRulesRequest(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class ListRulesResponse(_message.Message):
    __slots__ = ("rules",)
    RULES_FIELD_NUMBER: _ClassVar[int]
    rules: _containers.RepeatedCompositeFieldContainer[RuleSummary]
    def __init__(self, rules: _Optional[_Iterable[_Union[RuleSummary, _Mapping]]] = ...) -> None: ...

class RuleSummary(_message.Message):
    __slots__ = ("name", "algorithm", "limit", "capacity", "window", "per", "counts", "shadow", "postpaid", "on_store_failure")
    NAME_FIELD_NUMBER: _ClassVar[int]
    ALGORITHM_FIELD_NUMBER: _ClassVar[int]
    LIMIT_FIELD_NUMBER: _ClassVar[int]
    CAPACITY_FIELD_NUMBER: _ClassVar[int]
    WINDOW_FIELD_NUMBER: _ClassVar[int]
    PER_FIELD_NUMBER: _ClassVar[int]
    COUNTS_FIELD_NUMBER: _ClassVar[int]
    SHADOW_FIELD_NUMBER: _ClassVar[int]
    POSTPAID_FIELD_NUMBER: _ClassVar[int]
    ON_STORE_FAILURE_FIELD_NUMBER: _ClassVar[int]
    name: str
    algorithm: str
    limit: int
    capacity: int
    window: str
    per: _containers.RepeatedScalarFieldContainer[str]
    counts: str
    shadow: bool
    postpaid: bool
    on_store_failure: str
    def __init__(self, name: _Optional[str] = ..., algorithm: _Optional[str] = ..., limit: _Optional[int] = ..., capacity: _Optional[int] = ..., window: _Optional[str] = ..., per: _Optional[_Iterable[str]] = ..., counts: _Optional[str] = ..., shadow: bool = ..., postpaid: bool = ..., on_store_failure: _Optional[str] = ...) -> None: ...

class GetUsageRequest(_message.Message):
    __slots__ = ("caller", "tool", "attributes")
    class AttributesEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: str
        def __init__(self, key: _Optional[str] = ..., value: _Optional[str] = ...) -> None: ...
    CALLER_FIELD_NUMBER: _ClassVar[int]
    TOOL_FIELD_NUMBER: _ClassVar[int]
    ATTRIBUTES_FIELD_NUMBER: _ClassVar[int]
    caller: str
    tool: str
    attributes: _containers.ScalarMap[str, str]
    def __init__(self, caller: _Optional[str] = ..., tool: _Optional[str] = ..., attributes: _Optional[_Mapping[str, str]] = ...) -> None: ...

class GetUsageResponse(_message.Message):
    __slots__ = ("usages", "skipped_rules", "incomplete", "blocks", "unenforced_rules")
    USAGES_FIELD_NUMBER: _ClassVar[int]
    SKIPPED_RULES_FIELD_NUMBER: _ClassVar[int]
    INCOMPLETE_FIELD_NUMBER: _ClassVar[int]
    BLOCKS_FIELD_NUMBER: _ClassVar[int]
    UNENFORCED_RULES_FIELD_NUMBER: _ClassVar[int]
    usages: _containers.RepeatedCompositeFieldContainer[Usage]
    skipped_rules: _containers.RepeatedScalarFieldContainer[str]
    incomplete: bool
    blocks: _containers.RepeatedCompositeFieldContainer[Block]
    unenforced_rules: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, usages: _Optional[_Iterable[_Union[Usage, _Mapping]]] = ..., skipped_rules: _Optional[_Iterable[str]] = ..., incomplete: bool = ..., blocks: _Optional[_Iterable[_Union[Block, _Mapping]]] = ..., unenforced_rules: _Optional[_Iterable[str]] = ...) -> None: ...

class Usage(_message.Message):
    __slots__ = ("rule", "subject", "limit", "used", "remaining", "reset_after_ms", "retry_after_ms", "allowed", "limit_source", "granted", "grant_remaining", "missing_fields", "subject_digest", "exact_used", "exact_remaining")
    class SubjectEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: str
        def __init__(self, key: _Optional[str] = ..., value: _Optional[str] = ...) -> None: ...
    RULE_FIELD_NUMBER: _ClassVar[int]
    SUBJECT_FIELD_NUMBER: _ClassVar[int]
    LIMIT_FIELD_NUMBER: _ClassVar[int]
    USED_FIELD_NUMBER: _ClassVar[int]
    REMAINING_FIELD_NUMBER: _ClassVar[int]
    RESET_AFTER_MS_FIELD_NUMBER: _ClassVar[int]
    RETRY_AFTER_MS_FIELD_NUMBER: _ClassVar[int]
    ALLOWED_FIELD_NUMBER: _ClassVar[int]
    LIMIT_SOURCE_FIELD_NUMBER: _ClassVar[int]
    GRANTED_FIELD_NUMBER: _ClassVar[int]
    GRANT_REMAINING_FIELD_NUMBER: _ClassVar[int]
    MISSING_FIELDS_FIELD_NUMBER: _ClassVar[int]
    SUBJECT_DIGEST_FIELD_NUMBER: _ClassVar[int]
    EXACT_USED_FIELD_NUMBER: _ClassVar[int]
    EXACT_REMAINING_FIELD_NUMBER: _ClassVar[int]
    rule: str
    subject: _containers.ScalarMap[str, str]
    limit: int
    used: int
    remaining: int
    reset_after_ms: int
    retry_after_ms: int
    allowed: bool
    limit_source: str
    granted: int
    grant_remaining: int
    missing_fields: _containers.RepeatedScalarFieldContainer[str]
    subject_digest: str
    exact_used: str
    exact_remaining: str
    def __init__(self, rule: _Optional[str] = ..., subject: _Optional[_Mapping[str, str]] = ..., limit: _Optional[int] = ..., used: _Optional[int] = ..., remaining: _Optional[int] = ..., reset_after_ms: _Optional[int] = ..., retry_after_ms: _Optional[int] = ..., allowed: bool = ..., limit_source: _Optional[str] = ..., granted: _Optional[int] = ..., grant_remaining: _Optional[int] = ..., missing_fields: _Optional[_Iterable[str]] = ..., subject_digest: _Optional[str] = ..., exact_used: _Optional[str] = ..., exact_remaining: _Optional[str] = ...) -> None: ...

class ResetRequest(_message.Message):
    __slots__ = ("caller", "tool", "attributes", "rule", "all_subjects", "note")
    class AttributesEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: str
        def __init__(self, key: _Optional[str] = ..., value: _Optional[str] = ...) -> None: ...
    CALLER_FIELD_NUMBER: _ClassVar[int]
    TOOL_FIELD_NUMBER: _ClassVar[int]
    ATTRIBUTES_FIELD_NUMBER: _ClassVar[int]
    RULE_FIELD_NUMBER: _ClassVar[int]
    ALL_SUBJECTS_FIELD_NUMBER: _ClassVar[int]
    NOTE_FIELD_NUMBER: _ClassVar[int]
    caller: str
    tool: str
    attributes: _containers.ScalarMap[str, str]
    rule: str
    all_subjects: bool
    note: str
    def __init__(self, caller: _Optional[str] = ..., tool: _Optional[str] = ..., attributes: _Optional[_Mapping[str, str]] = ..., rule: _Optional[str] = ..., all_subjects: bool = ..., note: _Optional[str] = ...) -> None: ...

class ResetResponse(_message.Message):
    __slots__ = ("rules", "subject_count")
    RULES_FIELD_NUMBER: _ClassVar[int]
    SUBJECT_COUNT_FIELD_NUMBER: _ClassVar[int]
    rules: _containers.RepeatedScalarFieldContainer[str]
    subject_count: int
    def __init__(self, rules: _Optional[_Iterable[str]] = ..., subject_count: _Optional[int] = ...) -> None: ...

class ListUsageRequest(_message.Message):
    __slots__ = ("rule", "page_size", "page_token")
    RULE_FIELD_NUMBER: _ClassVar[int]
    PAGE_SIZE_FIELD_NUMBER: _ClassVar[int]
    PAGE_TOKEN_FIELD_NUMBER: _ClassVar[int]
    rule: str
    page_size: int
    page_token: str
    def __init__(self, rule: _Optional[str] = ..., page_size: _Optional[int] = ..., page_token: _Optional[str] = ...) -> None: ...

class ListUsageResponse(_message.Message):
    __slots__ = ("usages", "next_page_token")
    USAGES_FIELD_NUMBER: _ClassVar[int]
    NEXT_PAGE_TOKEN_FIELD_NUMBER: _ClassVar[int]
    usages: _containers.RepeatedCompositeFieldContainer[Usage]
    next_page_token: str
    def __init__(self, usages: _Optional[_Iterable[_Union[Usage, _Mapping]]] = ..., next_page_token: _Optional[str] = ...) -> None: ...

class SetOverrideRequest(_message.Message):
    __slots__ = ("caller", "tool", "attributes", "rule", "limit", "burst", "expires_at", "note")
    class AttributesEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: str
        def __init__(self, key: _Optional[str] = ..., value: _Optional[str] = ...) -> None: ...
    CALLER_FIELD_NUMBER: _ClassVar[int]
    TOOL_FIELD_NUMBER: _ClassVar[int]
    ATTRIBUTES_FIELD_NUMBER: _ClassVar[int]
    RULE_FIELD_NUMBER: _ClassVar[int]
    LIMIT_FIELD_NUMBER: _ClassVar[int]
    BURST_FIELD_NUMBER: _ClassVar[int]
    EXPIRES_AT_FIELD_NUMBER: _ClassVar[int]
    NOTE_FIELD_NUMBER: _ClassVar[int]
    caller: str
    tool: str
    attributes: _containers.ScalarMap[str, str]
    rule: str
    limit: int
    burst: int
    expires_at: str
    note: str
    def __init__(self, caller: _Optional[str] = ..., tool: _Optional[str] = ..., attributes: _Optional[_Mapping[str, str]] = ..., rule: _Optional[str] = ..., limit: _Optional[int] = ..., burst: _Optional[int] = ..., expires_at: _Optional[str] = ..., note: _Optional[str] = ...) -> None: ...

class Override(_message.Message):
    __slots__ = ("rule", "subject", "limit", "burst", "expires_at", "note")
    class SubjectEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: str
        def __init__(self, key: _Optional[str] = ..., value: _Optional[str] = ...) -> None: ...
    RULE_FIELD_NUMBER: _ClassVar[int]
    SUBJECT_FIELD_NUMBER: _ClassVar[int]
    LIMIT_FIELD_NUMBER: _ClassVar[int]
    BURST_FIELD_NUMBER: _ClassVar[int]
    EXPIRES_AT_FIELD_NUMBER: _ClassVar[int]
    NOTE_FIELD_NUMBER: _ClassVar[int]
    rule: str
    subject: _containers.ScalarMap[str, str]
    limit: int
    burst: int
    expires_at: str
    note: str
    def __init__(self, rule: _Optional[str] = ..., subject: _Optional[_Mapping[str, str]] = ..., limit: _Optional[int] = ..., burst: _Optional[int] = ..., expires_at: _Optional[str] = ..., note: _Optional[str] = ...) -> None: ...

class SetOverrideResponse(_message.Message):
    __slots__ = ("override",)
    OVERRIDE_FIELD_NUMBER: _ClassVar[int]
    override: Override
    def __init__(self, override: _Optional[_Union[Override, _Mapping]] = ...) -> None: ...

class SetOverridesRequest(_message.Message):
    __slots__ = ("overrides", "dry_run")
    OVERRIDES_FIELD_NUMBER: _ClassVar[int]
    DRY_RUN_FIELD_NUMBER: _ClassVar[int]
    overrides: _containers.RepeatedCompositeFieldContainer[SetOverrideRequest]
    dry_run: bool
    def __init__(self, overrides: _Optional[_Iterable[_Union[SetOverrideRequest, _Mapping]]] = ..., dry_run: bool = ...) -> None: ...

class SetOverridesResponse(_message.Message):
    __slots__ = ("changed_count",)
    CHANGED_COUNT_FIELD_NUMBER: _ClassVar[int]
    changed_count: int
    def __init__(self, changed_count: _Optional[int] = ...) -> None: ...

class DeleteOverrideRequest(_message.Message):
    __slots__ = ("caller", "tool", "attributes", "rule", "note")
    class AttributesEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: str
        def __init__(self, key: _Optional[str] = ..., value: _Optional[str] = ...) -> None: ...
    CALLER_FIELD_NUMBER: _ClassVar[int]
    TOOL_FIELD_NUMBER: _ClassVar[int]
    ATTRIBUTES_FIELD_NUMBER: _ClassVar[int]
    RULE_FIELD_NUMBER: _ClassVar[int]
    NOTE_FIELD_NUMBER: _ClassVar[int]
    caller: str
    tool: str
    attributes: _containers.ScalarMap[str, str]
    rule: str
    note: str
    def __init__(self, caller: _Optional[str] = ..., tool: _Optional[str] = ..., attributes: _Optional[_Mapping[str, str]] = ..., rule: _Optional[str] = ..., note: _Optional[str] = ...) -> None: ...

class DeleteOverrideResponse(_message.Message):
    __slots__ = ("deleted",)
    DELETED_FIELD_NUMBER: _ClassVar[int]
    deleted: bool
    def __init__(self, deleted: bool = ...) -> None: ...

class ListOverridesRequest(_message.Message):
    __slots__ = ("rule", "page_size", "page_token")
    RULE_FIELD_NUMBER: _ClassVar[int]
    PAGE_SIZE_FIELD_NUMBER: _ClassVar[int]
    PAGE_TOKEN_FIELD_NUMBER: _ClassVar[int]
    rule: str
    page_size: int
    page_token: str
    def __init__(self, rule: _Optional[str] = ..., page_size: _Optional[int] = ..., page_token: _Optional[str] = ...) -> None: ...

class ListOverridesResponse(_message.Message):
    __slots__ = ("overrides", "next_page_token")
    OVERRIDES_FIELD_NUMBER: _ClassVar[int]
    NEXT_PAGE_TOKEN_FIELD_NUMBER: _ClassVar[int]
    overrides: _containers.RepeatedCompositeFieldContainer[Override]
    next_page_token: str
    def __init__(self, overrides: _Optional[_Iterable[_Union[Override, _Mapping]]] = ..., next_page_token: _Optional[str] = ...) -> None: ...

class GrantRequest(_message.Message):
    __slots__ = ("caller", "tool", "attributes", "rule", "amount", "request_id", "expires_at", "note")
    class AttributesEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: str
        def __init__(self, key: _Optional[str] = ..., value: _Optional[str] = ...) -> None: ...
    CALLER_FIELD_NUMBER: _ClassVar[int]
    TOOL_FIELD_NUMBER: _ClassVar[int]
    ATTRIBUTES_FIELD_NUMBER: _ClassVar[int]
    RULE_FIELD_NUMBER: _ClassVar[int]
    AMOUNT_FIELD_NUMBER: _ClassVar[int]
    REQUEST_ID_FIELD_NUMBER: _ClassVar[int]
    EXPIRES_AT_FIELD_NUMBER: _ClassVar[int]
    NOTE_FIELD_NUMBER: _ClassVar[int]
    caller: str
    tool: str
    attributes: _containers.ScalarMap[str, str]
    rule: str
    amount: int
    request_id: str
    expires_at: str
    note: str
    def __init__(self, caller: _Optional[str] = ..., tool: _Optional[str] = ..., attributes: _Optional[_Mapping[str, str]] = ..., rule: _Optional[str] = ..., amount: _Optional[int] = ..., request_id: _Optional[str] = ..., expires_at: _Optional[str] = ..., note: _Optional[str] = ...) -> None: ...

class Grant(_message.Message):
    __slots__ = ("rule", "subject", "amount", "remaining", "expires_at", "note", "request_id", "id")
    class SubjectEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: str
        def __init__(self, key: _Optional[str] = ..., value: _Optional[str] = ...) -> None: ...
    RULE_FIELD_NUMBER: _ClassVar[int]
    SUBJECT_FIELD_NUMBER: _ClassVar[int]
    AMOUNT_FIELD_NUMBER: _ClassVar[int]
    REMAINING_FIELD_NUMBER: _ClassVar[int]
    EXPIRES_AT_FIELD_NUMBER: _ClassVar[int]
    NOTE_FIELD_NUMBER: _ClassVar[int]
    REQUEST_ID_FIELD_NUMBER: _ClassVar[int]
    ID_FIELD_NUMBER: _ClassVar[int]
    rule: str
    subject: _containers.ScalarMap[str, str]
    amount: int
    remaining: int
    expires_at: str
    note: str
    request_id: str
    id: str
    def __init__(self, rule: _Optional[str] = ..., subject: _Optional[_Mapping[str, str]] = ..., amount: _Optional[int] = ..., remaining: _Optional[int] = ..., expires_at: _Optional[str] = ..., note: _Optional[str] = ..., request_id: _Optional[str] = ..., id: _Optional[str] = ...) -> None: ...

class GrantResponse(_message.Message):
    __slots__ = ("grant", "replayed")
    GRANT_FIELD_NUMBER: _ClassVar[int]
    REPLAYED_FIELD_NUMBER: _ClassVar[int]
    grant: Grant
    replayed: bool
    def __init__(self, grant: _Optional[_Union[Grant, _Mapping]] = ..., replayed: bool = ...) -> None: ...

class RevokeGrantRequest(_message.Message):
    __slots__ = ("caller", "tool", "attributes", "rule", "id", "note")
    class AttributesEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: str
        def __init__(self, key: _Optional[str] = ..., value: _Optional[str] = ...) -> None: ...
    CALLER_FIELD_NUMBER: _ClassVar[int]
    TOOL_FIELD_NUMBER: _ClassVar[int]
    ATTRIBUTES_FIELD_NUMBER: _ClassVar[int]
    RULE_FIELD_NUMBER: _ClassVar[int]
    ID_FIELD_NUMBER: _ClassVar[int]
    NOTE_FIELD_NUMBER: _ClassVar[int]
    caller: str
    tool: str
    attributes: _containers.ScalarMap[str, str]
    rule: str
    id: str
    note: str
    def __init__(self, caller: _Optional[str] = ..., tool: _Optional[str] = ..., attributes: _Optional[_Mapping[str, str]] = ..., rule: _Optional[str] = ..., id: _Optional[str] = ..., note: _Optional[str] = ...) -> None: ...

class RevokeGrantResponse(_message.Message):
    __slots__ = ("revoked",)
    REVOKED_FIELD_NUMBER: _ClassVar[int]
    revoked: bool
    def __init__(self, revoked: bool = ...) -> None: ...

class ListGrantsRequest(_message.Message):
    __slots__ = ("rule", "page_size", "page_token")
    RULE_FIELD_NUMBER: _ClassVar[int]
    PAGE_SIZE_FIELD_NUMBER: _ClassVar[int]
    PAGE_TOKEN_FIELD_NUMBER: _ClassVar[int]
    rule: str
    page_size: int
    page_token: str
    def __init__(self, rule: _Optional[str] = ..., page_size: _Optional[int] = ..., page_token: _Optional[str] = ...) -> None: ...

class ListGrantsResponse(_message.Message):
    __slots__ = ("grants", "next_page_token")
    GRANTS_FIELD_NUMBER: _ClassVar[int]
    NEXT_PAGE_TOKEN_FIELD_NUMBER: _ClassVar[int]
    grants: _containers.RepeatedCompositeFieldContainer[Grant]
    next_page_token: str
    def __init__(self, grants: _Optional[_Iterable[_Union[Grant, _Mapping]]] = ..., next_page_token: _Optional[str] = ...) -> None: ...

class BlockRequest(_message.Message):
    __slots__ = ("caller", "tool", "attributes", "expires_at", "note")
    class AttributesEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: str
        def __init__(self, key: _Optional[str] = ..., value: _Optional[str] = ...) -> None: ...
    CALLER_FIELD_NUMBER: _ClassVar[int]
    TOOL_FIELD_NUMBER: _ClassVar[int]
    ATTRIBUTES_FIELD_NUMBER: _ClassVar[int]
    EXPIRES_AT_FIELD_NUMBER: _ClassVar[int]
    NOTE_FIELD_NUMBER: _ClassVar[int]
    caller: str
    tool: str
    attributes: _containers.ScalarMap[str, str]
    expires_at: str
    note: str
    def __init__(self, caller: _Optional[str] = ..., tool: _Optional[str] = ..., attributes: _Optional[_Mapping[str, str]] = ..., expires_at: _Optional[str] = ..., note: _Optional[str] = ...) -> None: ...

class Block(_message.Message):
    __slots__ = ("subject", "expires_at", "note")
    class SubjectEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: str
        def __init__(self, key: _Optional[str] = ..., value: _Optional[str] = ...) -> None: ...
    SUBJECT_FIELD_NUMBER: _ClassVar[int]
    EXPIRES_AT_FIELD_NUMBER: _ClassVar[int]
    NOTE_FIELD_NUMBER: _ClassVar[int]
    subject: _containers.ScalarMap[str, str]
    expires_at: str
    note: str
    def __init__(self, subject: _Optional[_Mapping[str, str]] = ..., expires_at: _Optional[str] = ..., note: _Optional[str] = ...) -> None: ...

class BlockResponse(_message.Message):
    __slots__ = ("block",)
    BLOCK_FIELD_NUMBER: _ClassVar[int]
    block: Block
    def __init__(self, block: _Optional[_Union[Block, _Mapping]] = ...) -> None: ...

class UnblockRequest(_message.Message):
    __slots__ = ("caller", "tool", "attributes", "note")
    class AttributesEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: str
        def __init__(self, key: _Optional[str] = ..., value: _Optional[str] = ...) -> None: ...
    CALLER_FIELD_NUMBER: _ClassVar[int]
    TOOL_FIELD_NUMBER: _ClassVar[int]
    ATTRIBUTES_FIELD_NUMBER: _ClassVar[int]
    NOTE_FIELD_NUMBER: _ClassVar[int]
    caller: str
    tool: str
    attributes: _containers.ScalarMap[str, str]
    note: str
    def __init__(self, caller: _Optional[str] = ..., tool: _Optional[str] = ..., attributes: _Optional[_Mapping[str, str]] = ..., note: _Optional[str] = ...) -> None: ...

class UnblockResponse(_message.Message):
    __slots__ = ("deleted",)
    DELETED_FIELD_NUMBER: _ClassVar[int]
    deleted: bool
    def __init__(self, deleted: bool = ...) -> None: ...

class ListBlocksRequest(_message.Message):
    __slots__ = ("page_size", "page_token")
    PAGE_SIZE_FIELD_NUMBER: _ClassVar[int]
    PAGE_TOKEN_FIELD_NUMBER: _ClassVar[int]
    page_size: int
    page_token: str
    def __init__(self, page_size: _Optional[int] = ..., page_token: _Optional[str] = ...) -> None: ...

class ListBlocksResponse(_message.Message):
    __slots__ = ("blocks", "next_page_token")
    BLOCKS_FIELD_NUMBER: _ClassVar[int]
    NEXT_PAGE_TOKEN_FIELD_NUMBER: _ClassVar[int]
    blocks: _containers.RepeatedCompositeFieldContainer[Block]
    next_page_token: str
    def __init__(self, blocks: _Optional[_Iterable[_Union[Block, _Mapping]]] = ..., next_page_token: _Optional[str] = ...) -> None: ...

class ListAuditEventsRequest(_message.Message):
    __slots__ = ("page_size", "page_token")
    PAGE_SIZE_FIELD_NUMBER: _ClassVar[int]
    PAGE_TOKEN_FIELD_NUMBER: _ClassVar[int]
    page_size: int
    page_token: str
    def __init__(self, page_size: _Optional[int] = ..., page_token: _Optional[str] = ...) -> None: ...

class ListAuditEventsResponse(_message.Message):
    __slots__ = ("events", "next_page_token")
    EVENTS_FIELD_NUMBER: _ClassVar[int]
    NEXT_PAGE_TOKEN_FIELD_NUMBER: _ClassVar[int]
    events: _containers.RepeatedCompositeFieldContainer[AuditEvent]
    next_page_token: str
    def __init__(self, events: _Optional[_Iterable[_Union[AuditEvent, _Mapping]]] = ..., next_page_token: _Optional[str] = ...) -> None: ...

class AuditEvent(_message.Message):
    __slots__ = ("time", "action", "rule", "subject", "old_value", "new_value", "note")
    class SubjectEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: str
        def __init__(self, key: _Optional[str] = ..., value: _Optional[str] = ...) -> None: ...
    TIME_FIELD_NUMBER: _ClassVar[int]
    ACTION_FIELD_NUMBER: _ClassVar[int]
    RULE_FIELD_NUMBER: _ClassVar[int]
    SUBJECT_FIELD_NUMBER: _ClassVar[int]
    OLD_VALUE_FIELD_NUMBER: _ClassVar[int]
    NEW_VALUE_FIELD_NUMBER: _ClassVar[int]
    NOTE_FIELD_NUMBER: _ClassVar[int]
    time: str
    action: str
    rule: str
    subject: _containers.ScalarMap[str, str]
    old_value: AuditValue
    new_value: AuditValue
    note: str
    def __init__(self, time: _Optional[str] = ..., action: _Optional[str] = ..., rule: _Optional[str] = ..., subject: _Optional[_Mapping[str, str]] = ..., old_value: _Optional[_Union[AuditValue, _Mapping]] = ..., new_value: _Optional[_Union[AuditValue, _Mapping]] = ..., note: _Optional[str] = ...) -> None: ...

class AuditValue(_message.Message):
    __slots__ = ("limit", "burst", "amount", "used", "expires_at", "note")
    LIMIT_FIELD_NUMBER: _ClassVar[int]
    BURST_FIELD_NUMBER: _ClassVar[int]
    AMOUNT_FIELD_NUMBER: _ClassVar[int]
    USED_FIELD_NUMBER: _ClassVar[int]
    EXPIRES_AT_FIELD_NUMBER: _ClassVar[int]
    NOTE_FIELD_NUMBER: _ClassVar[int]
    limit: int
    burst: int
    amount: int
    used: int
    expires_at: str
    note: str
    def __init__(self, limit: _Optional[int] = ..., burst: _Optional[int] = ..., amount: _Optional[int] = ..., used: _Optional[int] = ..., expires_at: _Optional[str] = ..., note: _Optional[str] = ...) -> None: ...

class ApiKey(_message.Message):
    __slots__ = ("id", "caller", "attributes", "created_at", "expires_at", "note")
    class AttributesEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: str
        def __init__(self, key: _Optional[str] = ..., value: _Optional[str] = ...) -> None: ...
    ID_FIELD_NUMBER: _ClassVar[int]
    CALLER_FIELD_NUMBER: _ClassVar[int]
    ATTRIBUTES_FIELD_NUMBER: _ClassVar[int]
    CREATED_AT_FIELD_NUMBER: _ClassVar[int]
    EXPIRES_AT_FIELD_NUMBER: _ClassVar[int]
    NOTE_FIELD_NUMBER: _ClassVar[int]
    id: str
    caller: str
    attributes: _containers.ScalarMap[str, str]
    created_at: str
    expires_at: str
    note: str
    def __init__(self, id: _Optional[str] = ..., caller: _Optional[str] = ..., attributes: _Optional[_Mapping[str, str]] = ..., created_at: _Optional[str] = ..., expires_at: _Optional[str] = ..., note: _Optional[str] = ...) -> None: ...

class CreateKeyRequest(_message.Message):
    __slots__ = ("caller", "attributes", "expires_at", "note")
    class AttributesEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: str
        def __init__(self, key: _Optional[str] = ..., value: _Optional[str] = ...) -> None: ...
    CALLER_FIELD_NUMBER: _ClassVar[int]
    ATTRIBUTES_FIELD_NUMBER: _ClassVar[int]
    EXPIRES_AT_FIELD_NUMBER: _ClassVar[int]
    NOTE_FIELD_NUMBER: _ClassVar[int]
    caller: str
    attributes: _containers.ScalarMap[str, str]
    expires_at: str
    note: str
    def __init__(self, caller: _Optional[str] = ..., attributes: _Optional[_Mapping[str, str]] = ..., expires_at: _Optional[str] = ..., note: _Optional[str] = ...) -> None: ...

class CreateKeyResponse(_message.Message):
    __slots__ = ("id", "key")
    ID_FIELD_NUMBER: _ClassVar[int]
    KEY_FIELD_NUMBER: _ClassVar[int]
    id: str
    key: str
    def __init__(self, id: _Optional[str] = ..., key: _Optional[str] = ...) -> None: ...

class ListKeysRequest(_message.Message):
    __slots__ = ("page_size", "page_token")
    PAGE_SIZE_FIELD_NUMBER: _ClassVar[int]
    PAGE_TOKEN_FIELD_NUMBER: _ClassVar[int]
    page_size: int
    page_token: str
    def __init__(self, page_size: _Optional[int] = ..., page_token: _Optional[str] = ...) -> None: ...

class ListKeysResponse(_message.Message):
    __slots__ = ("keys", "next_page_token")
    KEYS_FIELD_NUMBER: _ClassVar[int]
    NEXT_PAGE_TOKEN_FIELD_NUMBER: _ClassVar[int]
    keys: _containers.RepeatedCompositeFieldContainer[ApiKey]
    next_page_token: str
    def __init__(self, keys: _Optional[_Iterable[_Union[ApiKey, _Mapping]]] = ..., next_page_token: _Optional[str] = ...) -> None: ...

class RevokeKeyRequest(_message.Message):
    __slots__ = ("id", "note")
    ID_FIELD_NUMBER: _ClassVar[int]
    NOTE_FIELD_NUMBER: _ClassVar[int]
    id: str
    note: str
    def __init__(self, id: _Optional[str] = ..., note: _Optional[str] = ...) -> None: ...

class RevokeKeyResponse(_message.Message):
    __slots__ = ("revoked",)
    REVOKED_FIELD_NUMBER: _ClassVar[int]
    revoked: bool
    def __init__(self, revoked: bool = ...) -> None: ...

class Alert(_message.Message):
    __slots__ = ("id", "time", "rule", "subject", "threshold", "used", "limit", "reset_after_ms", "delivery_state", "attempt_count", "last_error", "subject_digest")
    class SubjectEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: str
        def __init__(self, key: _Optional[str] = ..., value: _Optional[str] = ...) -> None: ...
    ID_FIELD_NUMBER: _ClassVar[int]
    TIME_FIELD_NUMBER: _ClassVar[int]
    RULE_FIELD_NUMBER: _ClassVar[int]
    SUBJECT_FIELD_NUMBER: _ClassVar[int]
    THRESHOLD_FIELD_NUMBER: _ClassVar[int]
    USED_FIELD_NUMBER: _ClassVar[int]
    LIMIT_FIELD_NUMBER: _ClassVar[int]
    RESET_AFTER_MS_FIELD_NUMBER: _ClassVar[int]
    DELIVERY_STATE_FIELD_NUMBER: _ClassVar[int]
    ATTEMPT_COUNT_FIELD_NUMBER: _ClassVar[int]
    LAST_ERROR_FIELD_NUMBER: _ClassVar[int]
    SUBJECT_DIGEST_FIELD_NUMBER: _ClassVar[int]
    id: str
    time: str
    rule: str
    subject: _containers.ScalarMap[str, str]
    threshold: int
    used: int
    limit: int
    reset_after_ms: int
    delivery_state: DeliveryState
    attempt_count: int
    last_error: str
    subject_digest: str
    def __init__(self, id: _Optional[str] = ..., time: _Optional[str] = ..., rule: _Optional[str] = ..., subject: _Optional[_Mapping[str, str]] = ..., threshold: _Optional[int] = ..., used: _Optional[int] = ..., limit: _Optional[int] = ..., reset_after_ms: _Optional[int] = ..., delivery_state: _Optional[_Union[DeliveryState, str]] = ..., attempt_count: _Optional[int] = ..., last_error: _Optional[str] = ..., subject_digest: _Optional[str] = ...) -> None: ...

class ListAlertsRequest(_message.Message):
    __slots__ = ("page_size", "page_token")
    PAGE_SIZE_FIELD_NUMBER: _ClassVar[int]
    PAGE_TOKEN_FIELD_NUMBER: _ClassVar[int]
    page_size: int
    page_token: str
    def __init__(self, page_size: _Optional[int] = ..., page_token: _Optional[str] = ...) -> None: ...

class ListAlertsResponse(_message.Message):
    __slots__ = ("alerts", "next_page_token")
    ALERTS_FIELD_NUMBER: _ClassVar[int]
    NEXT_PAGE_TOKEN_FIELD_NUMBER: _ClassVar[int]
    alerts: _containers.RepeatedCompositeFieldContainer[Alert]
    next_page_token: str
    def __init__(self, alerts: _Optional[_Iterable[_Union[Alert, _Mapping]]] = ..., next_page_token: _Optional[str] = ...) -> None: ...

class Spend(_message.Message):
    __slots__ = ("caller", "model", "date", "request_count", "input_tokens", "output_tokens", "usd_micros")
    CALLER_FIELD_NUMBER: _ClassVar[int]
    MODEL_FIELD_NUMBER: _ClassVar[int]
    DATE_FIELD_NUMBER: _ClassVar[int]
    REQUEST_COUNT_FIELD_NUMBER: _ClassVar[int]
    INPUT_TOKENS_FIELD_NUMBER: _ClassVar[int]
    OUTPUT_TOKENS_FIELD_NUMBER: _ClassVar[int]
    USD_MICROS_FIELD_NUMBER: _ClassVar[int]
    caller: str
    model: str
    date: str
    request_count: int
    input_tokens: int
    output_tokens: int
    usd_micros: int
    def __init__(self, caller: _Optional[str] = ..., model: _Optional[str] = ..., date: _Optional[str] = ..., request_count: _Optional[int] = ..., input_tokens: _Optional[int] = ..., output_tokens: _Optional[int] = ..., usd_micros: _Optional[int] = ...) -> None: ...

class ListSpendRequest(_message.Message):
    __slots__ = ("caller", "day_count", "page_size", "page_token")
    CALLER_FIELD_NUMBER: _ClassVar[int]
    DAY_COUNT_FIELD_NUMBER: _ClassVar[int]
    PAGE_SIZE_FIELD_NUMBER: _ClassVar[int]
    PAGE_TOKEN_FIELD_NUMBER: _ClassVar[int]
    caller: str
    day_count: int
    page_size: int
    page_token: str
    def __init__(self, caller: _Optional[str] = ..., day_count: _Optional[int] = ..., page_size: _Optional[int] = ..., page_token: _Optional[str] = ...) -> None: ...

class ListSpendResponse(_message.Message):
    __slots__ = ("entries", "days", "next_page_token")
    ENTRIES_FIELD_NUMBER: _ClassVar[int]
    DAYS_FIELD_NUMBER: _ClassVar[int]
    NEXT_PAGE_TOKEN_FIELD_NUMBER: _ClassVar[int]
    entries: _containers.RepeatedCompositeFieldContainer[Spend]
    days: _containers.RepeatedCompositeFieldContainer[Spend]
    next_page_token: str
    def __init__(self, entries: _Optional[_Iterable[_Union[Spend, _Mapping]]] = ..., days: _Optional[_Iterable[_Union[Spend, _Mapping]]] = ..., next_page_token: _Optional[str] = ...) -> None: ...
