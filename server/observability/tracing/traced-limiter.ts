// A subclass, so that the plain limiter has no tracing code on its path.
import type { Span } from '@opentelemetry/api';
import { mergeObjects } from '../../../proto/typescript/merge-objects';
import type { Applied, ReceivedCall, Decision, Result, Settlement } from '../../../proto/typescript/messages';
import { validateTraceparent } from '../../../proto/typescript/validation';
import type { GroupDecision } from '../../limiter/call-group';
import type { GroupMember } from '../../limiter/group-member';
import { Limiter, type DecideOptions, type LimiterOptions } from '../../limiter/limiter';
import { buildDecisionAttributes, buildToolAttributes, recordFailure, recordOutcome } from './attributes';
import { formatTraceparent, type SpanFactory } from './span-factory';

const DECISION_SPAN_NAME = 'toolcap.decide';
const SETTLEMENT_SPAN_NAME = 'toolcap.settle';

export class TracedLimiter extends Limiter {
  constructor(
    options: LimiterOptions,
    private readonly factory: SpanFactory,
  ) {
    super(options);
  }

  override decide(calls: readonly ReceivedCall[], options?: DecideOptions): Promise<Result<Decision>[]> {
    return this.traceBatch(
      DECISION_SPAN_NAME,
      calls,
      (tracedCalls) => super.decide(tracedCalls, options),
      (span, { tool, dryRun }, decision) => {
        span.setAttributes(buildToolAttributes(tool));
        if (dryRun === true) span.setAttribute('toolcap.dry_run', true);
        if (decision) span.setAttributes(buildDecisionAttributes(decision));
      },
    );
  }

  override async decideGroup(
    members: readonly GroupMember[],
    deadlineMs?: number,
    traceparent?: string,
  ): Promise<Result<GroupDecision>> {
    const [result] = await this.traceBatch(
      DECISION_SPAN_NAME,
      [{ traceparent }],
      async ([request]) => [await super.decideGroup(members, deadlineMs, request!.traceparent)],
      (span, _request, group) => {
        span.setAttributes(buildToolAttributes(members.find(({ fields }) => fields.tool)?.fields.tool));
        if (group) span.setAttributes(buildDecisionAttributes(group.decision));
      },
    );
    return result!;
  }

  override settle(settlements: readonly Settlement[], deadlineMs?: number): Promise<Result<Applied>[]> {
    return this.traceBatch(
      SETTLEMENT_SPAN_NAME,
      settlements,
      (tracedSettlements) => super.settle(tracedSettlements, deadlineMs),
      (span, _settlement, response) => {
        if (response) recordOutcome(span, response.applied ? 'applied' : 'not_applied', false);
      },
    );
  }

  /** Allocates nothing for a request that is not sampled. */
  private traceBatch<Request extends { traceparent?: string }, Response>(
    spanName: string,
    requests: readonly Request[],
    runBatch: (requests: readonly Request[]) => Promise<Result<Response>[]>,
    annotateSpan: (span: Span, request: Request, response: Response | undefined) => void,
  ): Promise<Result<Response>[]> {
    let batch: { requests: Request[]; spans: [index: number, span: Span][] } | undefined;
    for (let index = 0; index < requests.length; index++) {
      const request = requests[index]!;
      const span = this.factory.startLeafSpan(spanName, request.traceparent);
      if (!span) continue;
      batch ??= { requests: [...requests], spans: [] };
      batch.spans.push([index, span]);
      // The decision log reads the trace id from the request. An invalid request must stay invalid.
      if (!validateTraceparent(request))
        batch.requests[index] = mergeObjects(request, { traceparent: formatTraceparent(span) });
    }
    if (!batch) return runBatch(requests);
    const { spans } = batch;
    return runBatch(batch.requests).then((results) => {
      for (const [index, span] of spans) {
        const { response, error } = results[index]!;
        annotateSpan(span, requests[index]!, response);
        if (error) recordFailure(span, error);
        span.end();
      }
      return results;
    });
  }
}
