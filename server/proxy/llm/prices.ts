// Finds a model's prices in the rules file, or else in the bundled table, and computes costs from them.
import { LRUCache } from 'lru-cache';
import { MAX_AMOUNT } from '../../../proto/typescript/messages';
import type { ModelPrice } from '../../rules/proxy-config';
import type { Route } from '../http/router';
import type { TokenUsage } from './token-usage';

const MICROS_PER_DOLLAR = 1_000_000;
const UNITS_PER_RATE = 1_000_000n;
/** Some bundled prices depend on the date or the time of day. */
const CACHE_TTL_MS = 60_000;

/** In micro-dollars per million units. A tier applies to a whole request with over `start` input tokens. */
interface Rate {
  readonly base: number;
  readonly tiers?: readonly { readonly start: number; readonly price: number }[];
}

type OptionalRateName =
  | 'cacheRead'
  | 'cacheWrite'
  | 'hourCacheWrite'
  | 'inputAudio'
  | 'outputAudio'
  | 'webSearch'
  | 'fileSearch'
  | 'request';

export interface Prices extends Partial<Record<OptionalRateName, Rate>> {
  readonly input: Rate;
  readonly output: Rate;
  /** True if these are the rates of the requested service tier, and not the standard ones. */
  readonly isTierSpecific?: boolean;
  /** The name of the bundled table's entry, which also matches other names by prefix. */
  readonly modelName?: string;
}

export const convertFilePrice = ({ input, output, cacheRead, cacheWrite }: ModelPrice): Prices => ({
  input: { base: input },
  output: { base: output },
  cacheRead: { base: cacheRead ?? input },
  cacheWrite: { base: cacheWrite ?? input },
});

function convertBundledPrice(price: Record<string, number | Required<Rate> | undefined>): Prices | undefined {
  const convertRate = (key: string): Rate | undefined => {
    const value = price[key];
    const scale = MICROS_PER_DOLLAR * (key.endsWith('_kcount') ? 1000 : 1);
    if (value === undefined) return undefined;
    if (typeof value === 'number') return { base: Math.round(value * scale) };
    const tiers = value.tiers.map((tier) => ({ start: tier.start, price: Math.round(tier.price * scale) }));
    return { base: Math.round(value.base * scale), tiers: tiers.sort((a, b) => b.start - a.start) };
  };
  const input = convertRate('input_mtok');
  return (
    input && {
      input,
      output: convertRate('output_mtok') ?? { base: 0 },
      cacheRead: convertRate('cache_read_mtok'),
      cacheWrite: convertRate('cache_write_mtok'),
      hourCacheWrite: convertRate('cache_write_1h_mtok'),
      inputAudio: convertRate('input_audio_mtok'),
      outputAudio: convertRate('output_audio_mtok'),
      webSearch: convertRate('web_searches_kcount'),
      fileSearch: convertRate('storage_searches_kcount'),
      request: convertRate('requests_kcount'),
    }
  );
}

/** Loads the table on first use. It never calls the library's `updatePrices`, which uses the network. */
export class BundledPrices {
  private readonly cache = new LRUCache<string, { prices?: Prices }>({ max: 1000, ttl: CACHE_TTL_MS });

  async findPrices({ upstream, protocol }: Route, model: string, tier: string): Promise<Prices | undefined> {
    const key = `${protocol} ${upstream} ${model} ${tier}`;
    const cached = this.cache.get(key);
    if (cached) return cached.prices;
    const { calcPrice, findProvider } = await import('@pydantic/genai-prices');
    // An unknown host is usually a gateway in front of the model's vendor.
    const provider = findProvider({ providerApiUrl: upstream }) ?? findProvider({ modelId: model });
    const result = calcPrice({}, model, {
      providerId: provider?.id ?? protocol,
      priceContext: { service_tier: tier },
    });
    const rates = result ? convertBundledPrice(result.model_price) : undefined;
    const isTierSpecific = result?.model.price_variants?.some(({ when }) => when.service_tier === tier);
    const prices = rates && { ...rates, isTierSpecific, modelName: result?.model.id };
    this.cache.set(key, { prices });
    return prices;
  }
}

/** Returns micro-dollars: the exact sum, rounded up once. */
export function computeCost(usage: TokenUsage, prices: Prices): number {
  const { inputTokens, cacheReadTokens, cacheWriteTokens, hourCacheWriteTokens, inputAudioTokens } = usage;
  const { input, output, cacheWrite = input } = prices;
  let total = 0n;
  const addCost = (count: number, rate: Rate | undefined): void => {
    if (count <= 0 || !rate) return;
    total += BigInt(count) * BigInt(rate.tiers?.find(({ start }) => inputTokens > start)?.price ?? rate.base);
  };
  addCost(inputTokens - cacheReadTokens - cacheWriteTokens - inputAudioTokens, input);
  addCost(cacheReadTokens, prices.cacheRead ?? input);
  addCost(cacheWriteTokens - hourCacheWriteTokens, cacheWrite);
  addCost(hourCacheWriteTokens, prices.hourCacheWrite ?? cacheWrite);
  addCost(inputAudioTokens, prices.inputAudio ?? input);
  addCost(usage.outputTokens - usage.outputAudioTokens, output);
  addCost(usage.outputAudioTokens, prices.outputAudio ?? output);
  addCost(usage.webSearchCount, prices.webSearch);
  addCost(usage.fileSearchCount, prices.fileSearch);
  addCost(Math.min(inputTokens, 1), prices.request);
  return Math.min(Number((total + UNITS_PER_RATE - 1n) / UNITS_PER_RATE), MAX_AMOUNT);
}

/** The upstream may write any input to its cache, which can cost more than plain input. */
export const computeMaxCost = (usage: TokenUsage, prices: Prices): number =>
  Math.max(
    computeCost(usage, prices),
    computeCost({ ...usage, cacheWriteTokens: 0, hourCacheWriteTokens: 0 }, prices),
  );
