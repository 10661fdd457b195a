package toolcap

import (
	"context"
	"sync"
	"time"

	pb "github.com/toolcap/toolcap/clients/go/toolcapv1"
)

const (
	flushTimeout = 5 * time.Second
	// runRetryWait lets Run return with its slot released after a brief failure.
	runRetryWait = time.Second
	pollInterval = 25 * time.Millisecond
)

type settlementBatcher = batcher[*pb.SettleRequest, *pb.SettleResult]

// A settler sends settlements, and queues for a retry each one that gets no response.
type settler struct {
	batcher    *settlementBatcher
	retryQueue *settlementQueue
	// firstAttempts is read-locked during each first attempt. flushSettlements takes the write lock and never
	// releases it, so no new one can start.
	firstAttempts sync.RWMutex
}

func newSettler(connection *connection, options Options) *settler {
	config := streamConfig[*pb.SettleRequest, *pb.SettleResult]{openTransport: openSettlementTransport}
	batcher := newBatcher(connection, options.Timeout, config)
	return &settler{batcher: batcher, retryQueue: newSettlementQueue(batcher, options.Logger)}
}

// sendSettlement returns the outcome of the first attempt.
func (s *settler) sendSettlement(ctx context.Context, settlement *pb.SettleRequest) (isApplied bool, err error) {
	if !s.firstAttempts.TryRLock() {
		return false, errClientClosed
	}
	defer s.firstAttempts.RUnlock()
	outcome := s.batcher.submitRequest(ctx, settlement)
	switch {
	case outcome.err == nil:
		s.retryQueue.removeReceipt(settlement.Receipt)
	case outcome.err == ctx.Err():
		// A cancellation ends only the caller's wait, because nothing else releases the slot.
		s.retryQueue.addSettlement(settlement, nil)
	case isUnavailableError(outcome.err):
		s.retryQueue.addSettlement(settlement, outcome.err)
	}
	return outcome.result.GetResponse().GetApplied(), outcome.err
}

// settleRun returns no error, so that a failed settlement does not replace the result of the work.
func (s *settler) settleRun(settlement *pb.SettleRequest) {
	if _, err := s.sendSettlement(context.Background(), settlement); isUnavailableError(err) {
		pollUntil(func() bool { return !s.retryQueue.hasReceipt(settlement.Receipt) }, runRetryWait)
	} else if err != nil {
		s.retryQueue.reportRejection(1, err)
	}
}

// flushSettlements stops accepting settlements, and waits for first attempts. It then waits at most
// flushTimeout until the retry queue is empty and hasInFlightCalls is false: a late decision may carry a
// receipt.
func (s *settler) flushSettlements(hasInFlightCalls func() bool) {
	s.firstAttempts.Lock()
	s.retryQueue.startFlush()
	pollUntil(func() bool { return !hasInFlightCalls() && s.retryQueue.isEmpty() }, flushTimeout)
}

func (s *settler) close() {
	s.retryQueue.dropAll("the client closed")
	s.batcher.close()
}

func pollUntil(isDone func() bool, timeout time.Duration) {
	for deadline := time.Now().Add(timeout); !isDone() && time.Now().Before(deadline); {
		time.Sleep(pollInterval)
	}
}
