package toolcap

import (
	"time"

	pb "github.com/toolcap/toolcap/clients/go/toolcapv1"
)

// A Reason says why a call was allowed or refused.
type Reason = pb.Reason

const (
	// ReasonWithinLimits means that the call is within the limit of every enforced rule.
	ReasonWithinLimits = pb.Reason_REASON_WITHIN_LIMITS
	// ReasonNoRule means that no enforced rule matches the call.
	ReasonNoRule = pb.Reason_REASON_NO_RULE
	// ReasonOverLimit means that a rule has too little remaining capacity until RetryAfter has elapsed.
	ReasonOverLimit = pb.Reason_REASON_OVER_LIMIT
	// ReasonNeverFits means that the cost exceeds a rule's capacity, so a retry cannot succeed.
	ReasonNeverFits = pb.Reason_REASON_NEVER_FITS
	// ReasonStoreUnavailable means that the server or its store did not respond.
	ReasonStoreUnavailable = pb.Reason_REASON_STORE_UNAVAILABLE
	// ReasonInvalidArgument means that an argument that a rule counts is absent or invalid. Message names it.
	ReasonInvalidArgument = pb.Reason_REASON_INVALID_ARGUMENT
	// ReasonBlocked means that an operator has blocked the call. RetryAfter is 0 unless the block expires.
	ReasonBlocked = pb.Reason_REASON_BLOCKED
)

const unreachableRetryAfter = time.Second

// A Decision is the response to a [Call]. In the zero value, which is returned with an error, Allowed is
// false.
type Decision struct {
	Allowed bool
	Reason  Reason
	// RetryAfter is the time until a retry can succeed. It is 0 if the call is allowed or can never succeed.
	RetryAfter time.Duration
	// Rule is the name of the deciding rule, which Limit, Remaining and ResetAfter describe.
	Rule  string
	Limit int64
	// Remaining is the remaining capacity after this call. It is nil if unknown or if no rule matches.
	Remaining *int64
	// ResetAfter is the time until the allowance is fully replenished.
	ResetAfter time.Duration
	// Rules has the status of every matching rule, in the order of the rules file.
	Rules []RuleStatus
	// Degraded reports whether the decision was made without the store.
	Degraded bool
	// Replayed reports whether this is the stored decision of an earlier call with the same RequestID.
	Replayed bool
	// Receipt is set on an allowed call that set Reserve or matched a concurrency rule. Keep it secret.
	Receipt string
	// RenewWithin is the time until a slot or the receipt expires, unless it is renewed.
	RenewWithin time.Duration
	// CostRecorded reports whether a postpaid rule recorded the cost although the call was refused.
	CostRecorded bool
	// WaitsForSlot reports whether a concurrency rule refused the call. A slot may then be released before
	// RetryAfter has elapsed.
	WaitsForSlot bool
	// Message is the refusing rules' message, for a model or a person. It may be empty.
	Message string
	// Cause is the error that made the client create a degraded decision. It is nil if the server decided.
	Cause error

	isUndelivered bool
}

// A RuleStatus is the result of one rule for a call.
type RuleStatus struct {
	Name    string
	Allowed bool
	// Shadow reports whether this is a shadow rule, which does not affect the decision.
	Shadow bool
	Limit  int64
	// Remaining is nil when unknown.
	Remaining  *int64
	RetryAfter time.Duration
	ResetAfter time.Duration
	// Window is the period that Limit applies to. It is 0 for a concurrency rule and for a calendar month or year.
	Window time.Duration
	// ExactRemaining is set for a rule with decimals: Remaining before it is rounded down, such as "480.01".
	ExactRemaining string
	// CountsUSDMicros reports whether Limit and Remaining are millionths of a US dollar.
	CountsUSDMicros bool
}

func newDecision(response *pb.ShouldAllowResponse) Decision {
	if response == nil {
		return Decision{}
	}
	rules := make([]RuleStatus, len(response.Rules))
	for i, rule := range response.Rules {
		rules[i] = RuleStatus{
			Name:            rule.Name,
			Allowed:         rule.Allowed,
			Shadow:          rule.Shadow,
			Limit:           rule.Limit,
			Remaining:       rule.Remaining,
			RetryAfter:      convertMsToDuration(rule.RetryAfterMs),
			ResetAfter:      convertMsToDuration(rule.ResetAfterMs),
			Window:          convertMsToDuration(rule.WindowMs),
			ExactRemaining:  rule.GetExactRemaining(),
			CountsUSDMicros: rule.GetCountsUsdMicros(),
		}
	}
	return Decision{
		Allowed:      response.Allowed,
		Reason:       response.Reason,
		RetryAfter:   convertMsToDuration(response.RetryAfterMs),
		Rule:         response.Rule,
		Limit:        response.Limit,
		Remaining:    response.Remaining,
		ResetAfter:   convertMsToDuration(response.ResetAfterMs),
		Rules:        rules,
		Degraded:     response.Degraded,
		Replayed:     response.Replayed,
		Receipt:      response.Receipt,
		RenewWithin:  convertMsToDuration(response.RenewWithinMs),
		CostRecorded: response.CostRecorded,
		WaitsForSlot: response.WaitsForSlot,
		Message:      response.GetMessage(),
	}
}

func newDegradedDecision(isAllowed bool, cause error, isDelivered bool) Decision {
	decision := Decision{
		Allowed:       isAllowed,
		Reason:        ReasonStoreUnavailable,
		Degraded:      true,
		Cause:         cause,
		isUndelivered: !isDelivered,
	}
	if !isAllowed {
		decision.RetryAfter = unreachableRetryAfter
	}
	return decision
}

func convertMsToDuration(milliseconds int64) time.Duration {
	return time.Duration(milliseconds) * time.Millisecond
}
