package toolcap

import (
	"cmp"
	"context"
	"time"
)

const (
	// With 3 renewals per lease, two can fail before the lease expires.
	renewalsPerLease  = 3
	renewalRetryDelay = 500 * time.Millisecond
)

// Run reserves call, retrying for up to maxWait, and runs work if the call is allowed. It renews the lease
// while work runs, and settles when work returns or panics. It returns the error of work, or [ErrRefused].
//
// If the lease is lost, another call may take the slot, so Run cancels the context of work with the cause
// [ErrLeaseLost].
func (c *Client) Run(
	ctx context.Context, call Call, maxWait time.Duration, work func(context.Context, *Lease) error,
) (Decision, error) {
	if call.DryRun {
		return Decision{}, newInvalidArgumentError(
			"dry_run must not be set for run, because the work would not be charged",
		)
	}
	call.Reserve = true
	return c.runCall(ctx, call, maxWait, work)
}

// runCall is Run for a call that need not set Reserve. Such a call is settled only if it takes a slot.
func (c *Client) runCall(
	ctx context.Context, call Call, maxWait time.Duration, work func(context.Context, *Lease) error,
) (Decision, error) {
	if !c.activeTasks.TryRLock() {
		return Decision{}, errClientClosed
	}
	defer c.activeTasks.RUnlock()

	decision, err := c.WaitUntilAllowed(ctx, call, maxWait)
	if err != nil || !decision.Allowed {
		return decision, cmp.Or(err, ErrRefused)
	}

	lease := &Lease{Decision: decision, reservedAmounts: call.Amounts, hasArguments: call.Arguments != nil}
	workCtx, cancelWork := context.WithCancelCause(ctx)
	defer cancelWork(nil)
	if decision.Receipt != "" {
		defer func() {
			settlement := lease.getReportedCosts().buildRequest(decision.Receipt)
			settlement.Traceparent = convertToOptional(call.Traceparent)
			c.settler.settleRun(settlement)
		}()
		// renewalCtx is independent of ctx: the slot is in use until work returns, even after ctx is done.
		renewalCtx, stopRenewal := context.WithCancel(context.Background())
		defer stopRenewal()
		go func() {
			c.runRenewalLoop(renewalCtx, decision)
			if renewalCtx.Err() == nil {
				cancelWork(ErrLeaseLost)
			}
		}()
	}
	if err := ctx.Err(); err != nil {
		lease.Refund()
		return decision, err
	}
	return decision, work(workCtx, lease)
}

// runRenewalLoop renews decision.Receipt until the lease is lost or ctx is done.
func (c *Client) runRenewalLoop(ctx context.Context, decision Decision) {
	interval := decision.RenewWithin / renewalsPerLease
	expiresAt := time.Now().Add(decision.RenewWithin)
	delay := interval
	if decision.Replayed { // A replayed decision can be up to 60 seconds old.
		delay = 0
	}
	for {
		select {
		case <-time.After(delay):
		case <-ctx.Done():
			return
		}
		requestedAt := time.Now()
		if !requestedAt.Before(expiresAt) {
			return
		}
		expiryCtx, cancel := context.WithDeadline(ctx, expiresAt)
		isApplied, err := c.Renew(expiryCtx, decision.Receipt)
		cancel()
		switch {
		case err != nil:
			delay = min(interval, renewalRetryDelay, time.Until(expiresAt))
		case isApplied:
			delay, expiresAt = interval, requestedAt.Add(decision.RenewWithin)
		default:
			return
		}
	}
}
