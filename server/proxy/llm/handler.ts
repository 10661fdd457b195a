// The `openai` and `anthropic` protocols: reserves a request's maximum usage, and settles its real usage.
import { MAX_AMOUNT, type Amounts } from '../../../proto/typescript/messages';
import type { Reservation } from '../../../proto/typescript/reservation';
import { getFailureStatus } from '../../api/http/respond';
import { quoteString } from '../../common/format';
import { extractFields } from '../../limiter/check';
import type { Limiter } from '../../limiter/limiter';
import { USD_AMOUNT } from '../../../proto/typescript/dollars';
import type { Exchange } from '../http/exchange';
import type { ProtocolContext, ProtocolHandler } from '../http/protocol';
import { ProxyError } from '../http/proxy-error';
import type { RelayResult } from '../http/relay';
import { getChargedUsage } from './charged-usage';
import { findEndpoint, type Api, type LlmProtocol } from './endpoints';
import { buildErrorBody, createRefusalError } from './errors';
import { toObject } from './json-fields';
import { findFilePrice, getModelSource, selectToolName } from './model-name';
import { createsStoredObjects, listReferencedIds, ObjectOwners } from './object-owners';
import { BundledPrices, computeCost, computeMaxCost, convertFilePrice, type Prices } from './prices';
import { findUnpricedFeature, planRequest, validateBody, type RequestPlan } from './request-plan';
import { ResponseMeter } from './response-meter';
import { SpendMetrics } from './spend-metrics';
import { SpendRecorder } from './spend-recorder';
import type { TokenUsage } from './token-usage';
import { addUsageOption, buildUpstreamRequest } from './upstream-request';

/** Has no reference to the request's body. */
interface RunningRequest {
  readonly plan: RequestPlan;
  readonly tool: string;
  readonly reservation: Reservation;
  readonly meter: ResponseMeter;
  readonly relayResult: Promise<RelayResult>;
}

const buildAmounts = ({ inputTokens, outputTokens }: TokenUsage, usdMicros: number): Amounts => ({
  input_tokens: Math.min(inputTokens, MAX_AMOUNT),
  output_tokens: Math.min(outputTokens, MAX_AMOUNT),
  tokens: Math.min(inputTokens + outputTokens, MAX_AMOUNT),
  [USD_AMOUNT]: usdMicros,
});

class LlmProxy {
  readonly spendRecorder: SpendRecorder;
  private readonly limiter: Limiter;
  private readonly metrics: SpendMetrics;
  private readonly owners: ObjectOwners;
  private readonly bundledPrices = new BundledPrices();

  constructor({ limiter, log, registry }: ProtocolContext) {
    this.limiter = limiter;
    this.spendRecorder = new SpendRecorder(limiter.store, log);
    this.metrics = new SpendMetrics(registry);
    this.owners = new ObjectOwners(limiter.store);
  }

  async handleRequest(protocol: LlmProtocol, exchange: Exchange): Promise<void> {
    const endpoint = findEndpoint(protocol, exchange);
    if (endpoint.kind === 'metered') {
      await this.settleRequest(exchange, await this.startRequest(exchange, endpoint.api));
    } else if (endpoint.kind === 'read') {
      if (endpoint.responseId) await this.owners.assertOwner(exchange, [endpoint.responseId]);
      await exchange.forwardRequest(buildUpstreamRequest(exchange));
    } else {
      await exchange.forwardRequest(buildUpstreamRequest(exchange, (await this.readBody(exchange)).bytes));
    }
  }

  private async readBody(exchange: Exchange) {
    const { bytes, json: body } = await exchange.readJsonBody();
    validateBody(body);
    const referencedIds = listReferencedIds(body);
    if (referencedIds.length > 0) await this.owners.assertOwner(exchange, referencedIds);
    return { bytes, body };
  }

  private async findPrices({ config, route }: Exchange, model: string, tier: string) {
    const filePrice = findFilePrice(config, model);
    return filePrice ? convertFilePrice(filePrice[1]) : this.bundledPrices.findPrices(route, model, tier);
  }

  /** Returns the call's `tool`. Throws if a rule counts dollars and a part of the request has no price. */
  private resolveToolName(exchange: Exchange, plan: RequestPlan, prices: Prices | undefined): string {
    const { identity, config } = exchange;
    const { rules } = this.limiter;
    const attributes = exchange.buildAttributes();
    const findRules = (tool: string) =>
      rules.findMatchingRules(extractFields(rules, identity.caller, tool, attributes));
    const tool = selectToolName(plan.model, findFilePrice(config, plan.model)?.[0], findRules);
    const feature = prices && findUnpricedFeature(plan, prices);
    if (prices && !feature) return tool;
    const dollarRule = findRules(tool).find(({ counts, isShadow }) => counts === USD_AMOUNT && !isShadow);
    if (!dollarRule) return tool;
    const cause = `the rule ${quoteString(dollarRule.name)} counts dollars, and the model ${quoteString(plan.model)}`;
    throw new ProxyError(
      403,
      `${cause} has no price${feature ? ` for ${feature}` : '; add it to proxy.prices'}`,
    );
  }

  private async startRequest(exchange: Exchange, api: Api): Promise<RunningRequest> {
    const { bytes, body } = await this.readBody(exchange);
    const plan = planRequest(api, body, exchange.route.maxReservedOutputTokens);
    const prices = await this.findPrices(exchange, plan.model, plan.serviceTier);
    const tool = this.resolveToolName(exchange, plan, prices);
    const isUsageOptional = plan.isStream && (api === 'chat' || api === 'completions');
    const shouldDropUsageChunk = isUsageOptional && toObject(body.stream_options).include_usage !== true;
    const request = buildUpstreamRequest(
      exchange,
      shouldDropUsageChunk ? addUsageOption(bytes, body) : bytes,
    );

    const amounts = buildAmounts(plan.reservedUsage, prices ? computeMaxCost(plan.reservedUsage, prices) : 0);
    const { response: reservation, error } = await exchange.reserveCall({ tool, amounts });
    if (error) throw new ProxyError(getFailureStatus(error), error.message);
    if (!reservation.decision.allowed) throw createRefusalError(reservation.decision);
    const recordObjectIds = createsStoredObjects(api, body)
      ? this.owners.recordOwner.bind(this.owners, exchange)
      : undefined;
    const meter = new ResponseMeter({
      api,
      shouldDropUsageChunk,
      recordObjectIds,
      hasHiddenOutput: plan.hasHiddenOutput,
    });
    return { plan, tool, reservation, meter, relayResult: exchange.forwardRequest(request, meter) };
  }

  private async settleRequest(exchange: Exchange, request: RunningRequest): Promise<void> {
    const { plan, tool, reservation, meter } = request;
    const result = await request.relayResult;
    if (!result.wasSent) return reservation.refundCall();
    const usage = getChargedUsage(plan, meter, result);
    // The upstream may use another tier than the requested one.
    const prices = await this.findPrices(exchange, plan.model, meter.report.serviceTier ?? plan.serviceTier);
    const usdMicros = prices ? computeCost(usage, prices) : 0;
    const { inputTokens, outputTokens } = usage;
    if (inputTokens + outputTokens > 0) {
      const counts = { requestCount: 1, inputTokens, outputTokens, usdMicros };
      const source = getModelSource(tool, this.limiter.rules, prices?.modelName);
      const subject = { caller: exchange.identity.caller, model: tool, source };
      this.metrics.recordSpend(exchange.route.path, subject, counts);
      this.spendRecorder.recordSpend(subject, counts);
    }
    await reservation.settleCall({ amounts: buildAmounts(usage, usdMicros) });
  }
}

/** Both protocols share the metrics and the spend report. */
const proxiesByContext = new WeakMap<ProtocolContext, LlmProxy>();

export function createLlmHandler(protocol: LlmProtocol, context: ProtocolContext): ProtocolHandler {
  const proxy = proxiesByContext.get(context) ?? new LlmProxy(context);
  proxiesByContext.set(context, proxy);
  return {
    handleRequest: (exchange) => proxy.handleRequest(protocol, exchange),
    buildErrorBody: (error) => buildErrorBody(protocol, error),
    close: () => proxy.spendRecorder.flushRows(),
  };
}
