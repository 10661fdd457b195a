// This command is the test driver for the Go client. It reads one JSON command per line from drivers.ts, and
// writes one JSON outcome for each.
package main

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"errors"
	"io"
	"log"
	"os"
	"strings"
	"sync"
	"time"

	"google.golang.org/grpc/status"

	toolcap "github.com/toolcap/toolcap/clients/go"
)

type jsonObject = map[string]any

type clientOptions struct {
	Address, Token, OnUnreachable string
	TimeoutMs                     int64
	TLS                           *struct{ CA, Cert, Key, ServerName string }
}

type testStep struct {
	Action                           string
	Options                          clientOptions
	Call                             toolcap.Call
	Calls                            []toolcap.Call
	Receipt, Traceparent             string
	Settlement                       toolcap.Costs
	ShouldFail, ShouldRefund         bool
	MaxWaitMs, HoldMs, CancelAfterMs int64
	DeadlineMs                       int64
	toolcap.Costs
	Decision struct {
		Allowed      bool
		RetryAfterMs int64
		Rules        []struct {
			toolcap.RuleStatus
			RetryAfterMs, ResetAfterMs, WindowMs int64
		}
	}
}

var (
	clients       sync.Map
	errWorkFailed = errors.New("the work failed")
)

func main() {
	decoder, encoder := json.NewDecoder(os.Stdin), json.NewEncoder(os.Stdout)
	var outputMutex sync.Mutex
	for {
		var command struct {
			ID, ClientID int
			Step         testStep
		}
		if err := decoder.Decode(&command); err == io.EOF {
			return
		} else if err != nil {
			log.Fatal(err)
		}
		go func() {
			outcome := executeStep(command.ClientID, command.Step)
			outputMutex.Lock()
			defer outputMutex.Unlock()
			if err := encoder.Encode(jsonObject{"id": command.ID, "outcome": outcome}); err != nil {
				log.Fatal(err)
			}
		}()
	}
}

func executeStep(clientID int, step testStep) jsonObject {
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	if step.CancelAfterMs > 0 {
		time.AfterFunc(convertMsToDuration(step.CancelAfterMs), cancel)
	}
	if step.DeadlineMs > 0 {
		deadlineCtx, cancelDeadline := context.WithTimeout(ctx, convertMsToDuration(step.DeadlineMs))
		defer cancelDeadline()
		ctx = deadlineCtx
	}
	outcome, err := performAction(ctx, clientID, step)
	if errors.Is(err, context.Canceled) {
		return jsonObject{"isCancelled": true}
	} else if err != nil {
		return jsonObject{"error": jsonObject{"code": int(status.Code(err)), "message": err.Error()}}
	}
	return outcome
}

func performAction(ctx context.Context, clientID int, step testStep) (jsonObject, error) {
	storedClient, _ := clients.Load(clientID)
	client, _ := storedClient.(*toolcap.Client)
	switch step.Action {
	case "open":
		client, err := createClient(step.Options)
		clients.Store(clientID, client)
		return jsonObject{}, err
	case "close":
		return jsonObject{}, client.Close()
	case "headers":
		return serializeDecision(buildDecision(step)), nil
	case "shouldAllow":
		decision, err := client.ShouldAllow(ctx, restoreInvalidUnicode(step.Call))
		return serializeDecision(decision), err
	case "waitUntilAllowed":
		decision, err := client.WaitUntilAllowed(ctx, step.Call, convertMsToDuration(step.MaxWaitMs))
		return serializeDecision(decision), err
	case "run":
		return performRun(ctx, client, step)
	case "decideConcurrently":
		outcomes := make([]jsonObject, len(step.Calls))
		var pendingCalls sync.WaitGroup
		for i, call := range step.Calls {
			callStep := testStep{Action: "shouldAllow", Call: call}
			pendingCalls.Go(func() { outcomes[i] = executeStep(clientID, callStep) })
		}
		pendingCalls.Wait()
		return jsonObject{"outcomes": outcomes}, nil
	case "settle":
		if step.Traceparent != "" {
			isApplied, err := client.SettleWithTraceparent(ctx, step.Receipt, step.Costs, step.Traceparent)
			return jsonObject{"applied": isApplied}, err
		}
		isApplied, err := client.Settle(ctx, step.Receipt, step.Costs)
		return jsonObject{"applied": isApplied}, err
	case "renew":
		isApplied, err := client.Renew(ctx, step.Receipt)
		return jsonObject{"applied": isApplied}, err
	}
	panic("unknown action: " + step.Action)
}

func createClient(driverOptions clientOptions) (*toolcap.Client, error) {
	options := toolcap.Options{
		Token:                driverOptions.Token,
		Timeout:              convertMsToDuration(driverOptions.TimeoutMs),
		AllowWhenUnreachable: driverOptions.OnUnreachable == "allow",
	}
	if pem := driverOptions.TLS; pem != nil {
		options.TLS = &tls.Config{RootCAs: x509.NewCertPool(), ServerName: pem.ServerName}
		options.TLS.RootCAs.AppendCertsFromPEM([]byte(pem.CA))
		if pem.Cert != "" {
			keyPair, err := tls.X509KeyPair([]byte(pem.Cert), []byte(pem.Key))
			if err != nil {
				return nil, err
			}
			options.TLS.Certificates = []tls.Certificate{keyPair}
		}
	}
	return toolcap.NewClient(driverOptions.Address, options)
}

func performRun(ctx context.Context, client *toolcap.Client, step testStep) (jsonObject, error) {
	hasRun, isLeaseLost := false, false
	runWork := func(ctx context.Context, lease *toolcap.Lease) error {
		hasRun = true
		select {
		case <-time.After(convertMsToDuration(step.HoldMs)):
		case <-ctx.Done():
			if isLeaseLost = context.Cause(ctx) == toolcap.ErrLeaseLost; !isLeaseLost {
				return ctx.Err()
			}
		}
		err := lease.Report(step.Settlement)
		if step.ShouldRefund {
			lease.Refund()
		}
		if step.ShouldFail {
			return errWorkFailed
		}
		return err
	}
	decision, err := client.Run(ctx, step.Call, convertMsToDuration(step.MaxWaitMs), runWork)
	if err == nil && (step.ShouldFail || !hasRun) {
		panic("Run returned neither ErrRefused nor the work's error")
	} else if err == errWorkFailed || err == toolcap.ErrRefused {
		err = nil
	}
	outcome := serializeDecision(decision)
	outcome["hasRun"], outcome["isLeaseLost"] = hasRun, isLeaseLost
	return outcome, err
}

// restoreInvalidUnicode replaces U+FFFD, which the JSON decoder substitutes for a lone surrogate, with an
// invalid UTF-8 byte.
func restoreInvalidUnicode(call toolcap.Call) toolcap.Call {
	restoreInvalidBytes := func(value string) string { return strings.ReplaceAll(value, "\uFFFD", "\xff") }
	call.Caller = restoreInvalidBytes(call.Caller)
	for name, value := range call.Attributes {
		call.Attributes[name] = restoreInvalidBytes(value)
	}
	return call
}

func buildDecision(step testStep) toolcap.Decision {
	decision := toolcap.Decision{
		Allowed:    step.Decision.Allowed,
		RetryAfter: convertMsToDuration(step.Decision.RetryAfterMs),
	}
	for _, rule := range step.Decision.Rules {
		rule.RetryAfter = convertMsToDuration(rule.RetryAfterMs)
		rule.ResetAfter = convertMsToDuration(rule.ResetAfterMs)
		rule.Window = convertMsToDuration(rule.WindowMs)
		decision.Rules = append(decision.Rules, rule.RuleStatus)
	}
	return decision
}

func serializeDecision(decision toolcap.Decision) jsonObject {
	rules := []jsonObject{}
	for _, rule := range decision.Rules {
		rules = append(rules, jsonObject{
			"name":           rule.Name,
			"allowed":        rule.Allowed,
			"shadow":         rule.Shadow,
			"limit":          rule.Limit,
			"remaining":      rule.Remaining,
			"retryAfterMs":   rule.RetryAfter.Milliseconds(),
			"resetAfterMs":   rule.ResetAfter.Milliseconds(),
			"windowMs":       rule.Window.Milliseconds(),
			"exactRemaining": rule.ExactRemaining,
		})
	}
	headers := jsonObject{}
	for name, values := range decision.Headers() {
		headers[strings.ToLower(name)] = values[0]
	}
	fields := jsonObject{
		"allowed":       decision.Allowed,
		"reason":        decision.Reason.String(),
		"rule":          decision.Rule,
		"limit":         decision.Limit,
		"remaining":     decision.Remaining,
		"retryAfterMs":  decision.RetryAfter.Milliseconds(),
		"resetAfterMs":  decision.ResetAfter.Milliseconds(),
		"rules":         rules,
		"degraded":      decision.Degraded,
		"replayed":      decision.Replayed,
		"receipt":       decision.Receipt,
		"renewWithinMs": decision.RenewWithin.Milliseconds(),
		"costRecorded":  decision.CostRecorded,
		"waitsForSlot":  decision.WaitsForSlot,
		"message":       decision.Message,
	}
	return jsonObject{"decision": fields, "headers": headers, "cause": status.Convert(decision.Cause).Message()}
}

func convertMsToDuration(milliseconds int64) time.Duration {
	return time.Duration(milliseconds) * time.Millisecond
}
