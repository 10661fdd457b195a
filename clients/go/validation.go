package toolcap

// The client checks the server's request limits too: one oversized or unencodable call would fail its whole
// batch, and an invalid call must not be allowed while the server is unreachable.
//
// Each validate function returns a description of the violation, or "" if the value is valid.

import (
	"cmp"
	"fmt"
	"unicode/utf8"
)

const (
	maxStringBytes  = 1024
	maxMapEntries   = 32
	maxAmount       = 1e12
	maxReceiptBytes = 1 << 20
)

func (call Call) validateFields() string {
	_, hasCaller := call.Attributes["caller"]
	_, hasTool := call.Attributes["tool"]
	if hasCaller || hasTool {
		return `attributes must not be named "caller" or "tool"`
	}
	return cmp.Or(
		prefixFieldName("caller", validateRequiredString(call.Caller, maxStringBytes)),
		prefixFieldName("tool", validateRequiredString(call.Tool, maxStringBytes)),
		Costs{call.Cost, call.Amounts}.validateFields(),
		validateMap("attributes", call.Attributes, validateShortString),
		prefixFieldName("request_id", validateShortString(call.RequestID)),
		prefixFieldName("traceparent", validateShortString(call.Traceparent)),
	)
}

func (costs Costs) validateFields() string {
	if costs.Cost != nil {
		if violation := validateAmount(*costs.Cost); violation != "" {
			return prefixFieldName("cost", violation)
		}
	}
	return validateMap("amounts", costs.Amounts, validateAmount)
}

func validateReceipt(receipt string) string {
	return prefixFieldName("receipt", validateRequiredString(receipt, maxReceiptBytes))
}

func validateMap[Value any](fieldName string, entries map[string]Value, validateValue func(Value) string) string {
	if len(entries) > maxMapEntries {
		return fmt.Sprintf("%s has over %d entries", fieldName, maxMapEntries)
	}
	for key, value := range entries {
		if violation := validateShortString(key); violation != "" {
			return fieldName + " has a key that " + violation
		}
		if violation := validateValue(value); violation != "" {
			return fmt.Sprintf("%s[%.40q] %s", fieldName, key, violation)
		}
	}
	return ""
}

func validateRequiredString(value string, maxBytes int) string {
	if value == "" {
		return "is required"
	}
	return validateString(value, maxBytes)
}

func validateShortString(value string) string {
	return validateString(value, maxStringBytes)
}

func validateString(value string, maxBytes int) string {
	if len(value) > maxBytes {
		return fmt.Sprintf("is over %d bytes", maxBytes)
	}
	if !utf8.ValidString(value) {
		return "is not valid Unicode"
	}
	return ""
}

func validateAmount(amount int64) string {
	if amount < 0 || amount > maxAmount {
		return "must be an integer from 0 to 10^12"
	}
	return ""
}

func prefixFieldName(fieldName, violation string) string {
	if violation == "" {
		return ""
	}
	return fieldName + " " + violation
}
