package toolcap

import (
	"maps"

	pb "github.com/toolcap/toolcap/clients/go/toolcapv1"
)

// A Call is one use of a tool. Each string is at most 1,024 bytes, and each number is from 0 to 10^12.
type Call struct {
	// Caller identifies the agent or user, as authenticated by the gateway. It is required.
	Caller string
	// Tool is the name of the tool. It is required.
	Tool string
	// Cost is the number of units that the call consumes. If it is nil, the rules file sets the cost.
	Cost *int64
	// Attributes are up to 32 additional fields that rules can use, such as "plan".
	Attributes map[string]string
	// Amounts are up to 32 quantities that rules can count, such as "tokens".
	Amounts map[string]int64
	// Arguments are the tool's arguments, for rules on args: any value that encoding/json encodes as an object,
	// such as a map or a json.RawMessage. Pass an empty map if the tool has none.
	Arguments any
	// DryRun requests a decision without charging the call.
	DryRun bool
	// Reserve requests a receipt, which [Client.Settle] uses to correct the costs later.
	Reserve bool
	// RequestID is an idempotency key, valid for 60 seconds. Generate a new one for each execution.
	RequestID string
	// Traceparent is the W3C trace context that the server's spans continue. The server ignores a malformed one.
	Traceparent string
}

// Costs are the actual costs of a call. An omitted cost or amount keeps the value that was charged.
type Costs struct {
	Cost    *int64
	Amounts map[string]int64
}

// Cost returns a pointer to units, for [Call.Cost] and [Costs.Cost].
func Cost(units int64) *int64 {
	return &units
}

// buildRequest returns a deep copy of call, because the request may be encoded after a canceled ShouldAllow
// has returned.
func (call Call) buildRequest() *pb.ShouldAllowRequest {
	costs := Costs{call.Cost, call.Amounts}.clone()
	return &pb.ShouldAllowRequest{
		Caller:      call.Caller,
		Tool:        call.Tool,
		Cost:        costs.Cost,
		Attributes:  maps.Clone(call.Attributes),
		Amounts:     costs.Amounts,
		DryRun:      call.DryRun,
		Reserve:     call.Reserve,
		RequestId:   call.RequestID,
		Traceparent: convertToOptional(call.Traceparent),
	}
}

func convertToOptional(text string) *string {
	if text == "" {
		return nil
	}
	// The copy keeps an empty text from being allocated on the heap.
	value := text
	return &value
}

// buildRequest returns a deep copy of costs, because the request may be retried after Settle has returned.
func (costs Costs) buildRequest(receipt string) *pb.SettleRequest {
	costs = costs.clone()
	return &pb.SettleRequest{Receipt: receipt, Cost: costs.Cost, Amounts: costs.Amounts}
}

func (costs Costs) clone() Costs {
	clonedCosts := Costs{Amounts: maps.Clone(costs.Amounts)}
	if costs.Cost != nil {
		clonedCosts.Cost = Cost(*costs.Cost)
	}
	return clonedCosts
}

// buildZeroCosts returns the costs of a full refund: 0 for the cost and for each name in amounts, and for
// the counted arguments if the call has arguments.
func buildZeroCosts(amounts map[string]int64, hasArguments bool) Costs {
	costs := Costs{Cost: Cost(0), Amounts: make(map[string]int64, len(amounts))}
	for name := range amounts {
		costs.Amounts[name] = 0
	}
	if hasArguments && len(amounts) < maxMapEntries {
		costs.Amounts["args"] = 0
	}
	return costs
}
