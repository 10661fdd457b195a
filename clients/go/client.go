// Package toolcap is the Go client for the toolcap rate limiter.
//
// A refusal is a [Decision], not an error. An error is either the context's error or a gRPC status, such as
// InvalidArgument for an invalid call and Unauthenticated for a wrong token.
package toolcap

import (
	"cmp"
	"context"
	"crypto/tls"
	"log/slog"
	"sync"
	"time"

	pb "github.com/toolcap/toolcap/clients/go/toolcapv1"
)

const defaultTimeout = time.Second

// Options configure a [Client]. The zero value is suitable for a sidecar on loopback.
type Options struct {
	// Token is the server's bearer token.
	Token string
	// TLS enables TLS. Set its Certificates for mutual TLS.
	TLS *tls.Config
	// Timeout is the maximum time to wait for each response. The default is one second.
	Timeout time.Duration
	// AllowWhenUnreachable allows calls when the server does not respond. The default is to refuse them.
	AllowWhenUnreachable bool
	// Logger receives a warning when settlements are dropped. The default is slog.Default().
	Logger *slog.Logger
}

// A Client is safe for concurrent use. Share one instance, because it batches concurrent calls.
type Client struct {
	options     Options
	connection  *connection
	callBatcher *batcher[*pb.ShouldAllowRequest, *pb.ShouldAllowResult]
	settler     *settler
	closeOnce   sync.Once
	closeSignal chan struct{}
	// activeTasks is read-locked by each Run, which Close must wait for. Close takes the write lock and never
	// releases it, so no new task can start.
	activeTasks sync.RWMutex
}

// NewClient returns a client for address, which is HOST:PORT or unix:PATH. It connects on the first call.
func NewClient(address string, options Options) (*Client, error) {
	if options.Timeout < 0 {
		return nil, newInvalidArgumentError("timeout must be greater than 0")
	}
	options.Timeout = cmp.Or(options.Timeout, defaultTimeout)
	options.Logger = cmp.Or(options.Logger, slog.Default())
	connection, err := newConnection(address, options)
	if err != nil {
		return nil, err
	}
	c := &Client{options: options, connection: connection, closeSignal: make(chan struct{})}
	callConfig := streamConfig[*pb.ShouldAllowRequest, *pb.ShouldAllowResult]{
		openTransport:  openCallTransport,
		isRetryable:    func(request *pb.ShouldAllowRequest) bool { return request.RequestId != "" },
		onLateResponse: c.settleAbandonedCall,
	}
	c.callBatcher = newBatcher(connection, options.Timeout, callConfig)
	c.settler = newSettler(connection, options)
	return c, nil
}

// ShouldAllow returns the decision for call. If the server does not respond within [Options.Timeout], the
// decision is degraded. If ctx is done first, ShouldAllow returns ctx.Err().
func (c *Client) ShouldAllow(ctx context.Context, call Call) (Decision, error) {
	if violation := call.validateFields(); violation != "" {
		return Decision{}, newInvalidArgumentError(violation)
	}
	arguments, err := encodeArguments(call.Arguments)
	if err != nil {
		return Decision{}, err
	}
	request := call.buildRequest()
	request.Arguments = arguments
	outcome := c.callBatcher.submitRequest(ctx, request)
	switch {
	case outcome.err == nil:
		return newDecision(outcome.result.GetResponse()), nil
	case isUnavailableError(outcome.err):
		return newDegradedDecision(c.options.AllowWhenUnreachable, outcome.err, outcome.isDelivered), nil
	default:
		return Decision{}, outcome.err
	}
}

// Settle releases a call's slots and replaces its estimated costs with costs. It returns false if receipt is
// unknown, expired or already settled. After an error with the code Unavailable, or if ctx is done, the client
// retries in the background. Calling Settle again is also safe.
func (c *Client) Settle(ctx context.Context, receipt string, costs Costs) (isApplied bool, err error) {
	return c.SettleWithTraceparent(ctx, receipt, costs, "")
}

// SettleWithTraceparent is [Client.Settle] with the parent of the server's span, as in [Call.Traceparent].
func (c *Client) SettleWithTraceparent(
	ctx context.Context, receipt string, costs Costs, traceparent string,
) (isApplied bool, err error) {
	traceparentViolation := prefixFieldName("traceparent", validateShortString(traceparent))
	if violation := cmp.Or(validateReceipt(receipt), costs.validateFields(), traceparentViolation); violation != "" {
		return false, newInvalidArgumentError(violation)
	}
	settlement := costs.buildRequest(receipt)
	settlement.Traceparent = convertToOptional(traceparent)
	return c.settler.sendSettlement(ctx, settlement)
}

// Renew restarts the leases of receipt and its slots. It returns false if they have expired.
func (c *Client) Renew(ctx context.Context, receipt string) (isApplied bool, err error) {
	if violation := validateReceipt(receipt); violation != "" {
		return false, newInvalidArgumentError(violation)
	}
	timeoutCtx, cancel := context.WithTimeout(ctx, c.options.Timeout)
	defer cancel()
	isApplied, err = c.connection.renewReceipt(timeoutCtx, receipt)
	if err != nil {
		return false, cmp.Or(ctx.Err(), err)
	}
	return isApplied, nil
}

// Close stops accepting calls, waits for in-flight calls, runs and settlements, retries failed settlements for
// at most 5 seconds, and disconnects.
func (c *Client) Close() (err error) {
	c.closeOnce.Do(func() {
		c.callBatcher.drainRequests()
		close(c.closeSignal)
		c.activeTasks.Lock()
		c.settler.flushSettlements(c.callBatcher.hasInFlightRequests)
		c.callBatcher.close()
		c.settler.close()
		err = c.connection.close()
	})
	return err
}

// settleAbandonedCall undoes a decision that arrived after its request had failed with callerErr. It refunds
// the charge, unless the caller received a degraded decision that allowed the call.
func (c *Client) settleAbandonedCall(
	request *pb.ShouldAllowRequest, result *pb.ShouldAllowResult, callerErr error, callReference string,
) {
	response := result.GetResponse()
	isAllowedByClient := c.options.AllowWhenUnreachable && isUnavailableError(callerErr)
	if !response.GetAllowed() || request.DryRun || (isAllowedByClient && response.Receipt == "") {
		return
	}
	var costs Costs
	if !isAllowedByClient {
		costs = buildZeroCosts(request.Amounts, request.Arguments != nil)
	}
	c.settler.retryQueue.addSettlement(costs.buildRequest(callReference), nil)
	// Unlike the reference, a receipt is valid on every replica. But a retry with RequestId may be using it.
	if response.Receipt != "" && request.RequestId == "" {
		c.settler.retryQueue.addSettlement(costs.buildRequest(response.Receipt), nil)
	}
}
