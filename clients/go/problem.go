package toolcap

import (
	"cmp"
	"encoding/json"
	"fmt"
	"net/http"
	"slices"
	"strconv"
	"strings"
)

const (
	problemTypePrefix = "https://iana.org/assignments/http-problem-types#"
	maxListedRules    = 3
	microsPerDollar   = 1_000_000
)

// A problem is the RFC 9457 body of a refused request, as the server's forward-auth API sends it.
type problem struct {
	Type             string   `json:"type,omitzero"`
	Title            string   `json:"title"`
	Detail           string   `json:"detail"`
	ViolatedPolicies []string `json:"violated-policies,omitzero"`
	Reason           string   `json:"reason,omitzero"`
	RetryAfterMs     *int64   `json:"retryAfterMs,omitzero"`
}

func writeProblem(writer http.ResponseWriter, body problem) {
	writer.Header().Set("Cache-Control", "no-store")
	writer.Header().Set("Content-Type", "application/problem+json")
	if body.Reason == ReasonStoreUnavailable.String() {
		writer.WriteHeader(http.StatusServiceUnavailable)
	} else {
		writer.WriteHeader(http.StatusTooManyRequests)
	}
	_ = json.NewEncoder(writer).Encode(body) // It fails only if the client has disconnected.
}

func buildRefusalProblem(decision Decision) problem {
	refusingRules := slices.DeleteFunc(slices.Clone(decision.Rules), func(rule RuleStatus) bool {
		return rule.Allowed || rule.Shadow
	})
	retryAfterMs := decision.RetryAfter.Milliseconds()
	body := problem{
		Type:         problemTypePrefix + "temporary-reduced-capacity",
		Title:        "The rate limit store is unavailable",
		Detail:       formatRefusalDetail(decision, formatCapacityNote(refusingRules)),
		Reason:       decision.Reason.String(),
		RetryAfterMs: &retryAfterMs,
	}
	if decision.Message != "" {
		body.Detail += " " + decision.Message
	}
	if decision.Reason != ReasonStoreUnavailable {
		body.Type, body.Title = problemTypePrefix+"quota-exceeded", "The call was refused"
		body.ViolatedPolicies = make([]string, len(refusingRules))
		for index, rule := range refusingRules {
			body.ViolatedPolicies[index] = rule.Name
		}
	}
	return body
}

func formatRefusalDetail(decision Decision, capacityNote string) string {
	retryHint := "Retry in " + formatSeconds(decision.RetryAfter) + " s."
	switch decision.Reason {
	case ReasonNoRule:
		return "No rule allows this call."
	case ReasonBlocked:
		if decision.RetryAfter == 0 {
			retryHint = "Do not retry."
		}
		return "An operator has blocked this call. " + retryHint
	case ReasonInvalidArgument:
		return fmt.Sprintf(`The rule "%s" cannot count this call.`, decision.Rule)
	case ReasonNeverFits:
		return fmt.Sprintf(`This call can never pass the rule "%s". Do not retry.%s`, decision.Rule, capacityNote)
	case ReasonStoreUnavailable:
		return "The limit cannot be checked now. " + retryHint
	default:
		return fmt.Sprintf(`This call is over the limit of the rule "%s". %s%s`, decision.Rule, retryHint, capacityNote)
	}
}

// formatCapacityNote describes the remaining capacity of rules, after a space. It is "" if they have none.
func formatCapacityNote(rules []RuleStatus) string {
	var clauses []string
	rulesWithCapacityCount := 0
	for _, rule := range slices.SortedStableFunc(slices.Values(rules), compareRemaining) {
		remaining := "?"
		if rule.Remaining != nil {
			remaining = cmp.Or(rule.ExactRemaining, formatUnits(rule, *rule.Remaining))
			if exactUnits, _ := strconv.ParseFloat(rule.ExactRemaining, 64); exactUnits > 0 || *rule.Remaining > 0 {
				rulesWithCapacityCount++
			}
		}
		clauses = append(clauses, fmt.Sprintf("%q has %s of %s remaining", rule.Name, remaining, formatUnits(rule, rule.Limit)))
	}
	if rulesWithCapacityCount == 0 {
		return ""
	}
	note := " " + strings.Join(clauses[:min(len(clauses), maxListedRules)], " and ")
	// One exhausted rule refuses a call of any size.
	if rulesWithCapacityCount == len(rules) {
		note += ", so a smaller call would pass now"
	}
	return note + "."
}

// formatUnits returns an integer, or for a rule that counts usd_micros a value such as "$1,500.00" or "$0.000081".
func formatUnits(rule RuleStatus, units int64) string {
	if !rule.CountsUSDMicros {
		return strconv.FormatInt(units, 10)
	}
	dollars := strconv.FormatInt(units/microsPerDollar, 10)
	for index := len(dollars) - 3; index > 0; index -= 3 {
		dollars = dollars[:index] + "," + dollars[index:]
	}
	fraction := fmt.Sprintf("%06d", units%microsPerDollar)
	return "$" + dollars + "." + fraction[:2] + strings.TrimRight(fraction[2:], "0")
}

func compareRemaining(a, b RuleStatus) int {
	var zero int64
	return cmp.Compare(*cmp.Or(a.Remaining, &zero), *cmp.Or(b.Remaining, &zero))
}
