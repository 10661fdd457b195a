// Estimates the tokens of media, which depend on pixels, pages or seconds instead of on the encoding. The rates
// are at least those in the providers' guides to vision, PDF input and audio costs.
import { readImageSize, type ImageSize } from './image-size';
import type { JsonObject } from './json-fields';
import { countPdfPages } from './pdf-pages';

/** Claude counts at most 4,784 tokens, and OpenAI's models before gpt-5.2 fewer, because they scale an image down. */
const SCALED_IMAGE_TOKENS = 5000;
const SCALING_MODEL_PATTERN = /claude|gpt-4(?!\.1-(mini|nano))|gpt-5(\.1)?(?![.\d])|^o[13]/i;
/** This model counts 2,833 tokens, and 5,667 for each of up to 8 tiles. */
const GPT_4O_MINI_IMAGE_TOKENS = 50_000;
/** OpenAI's other models count square patches, and by default the newest do not scale an image. */
const PATCH_PIXELS = 32;
const MAX_PATCH_COUNT = 30_000;
/** With a `detail` of `low` or `high`, and in the models of SMALL_MODEL_PATTERN. */
const MAX_SCALED_PATCH_COUNT = 6144;
const TOKENS_PER_PATCH = 1.2;
const SMALL_MODEL_PATTERN = /gpt-4\.1-|o4-mini/i;
const SMALL_MODEL_TOKENS_PER_PATCH = 2.46;
/** A page is read both as an image and as text, which typically has up to 3,000 tokens. */
const PAGE_TEXT_TOKENS = 4000;
/** About the largest context window. */
const MAX_DOCUMENT_TOKENS = 1_100_000;
/** OpenAI counts 10 tokens per second, which is 133 characters of base64 at MP3's lowest bit rate. */
const CHARACTERS_PER_AUDIO_TOKEN = 100;
const MIN_AUDIO_TOKENS = 5000;

const removeDataPrefix = (data: string): string => data.slice(data.indexOf(',') + 1);

const countPatches = ([width, height]: ImageSize): number =>
  Math.ceil(width / PATCH_PIXELS) * Math.ceil(height / PATCH_PIXELS);

/** Without `base64`, returns the model's maximum. */
function estimateImageTokens(model: string, detail: unknown, base64?: string): number {
  if (detail !== 'low' && /gpt-4o-mini/i.test(model)) return GPT_4O_MINI_IMAGE_TOKENS;
  if (SCALING_MODEL_PATTERN.test(model)) return SCALED_IMAGE_TOKENS;
  const isSmallModel = SMALL_MODEL_PATTERN.test(model);
  const isScaled = isSmallModel || detail === 'low' || detail === 'high';
  const size = base64 === undefined ? undefined : readImageSize(base64);
  const patchCount = Math.min(
    size ? countPatches(size) : Infinity,
    isScaled ? MAX_SCALED_PATCH_COUNT : MAX_PATCH_COUNT,
  );
  const tokensPerPatch = isSmallModel ? SMALL_MODEL_TOKENS_PER_PATCH : TOKENS_PER_PATCH;
  return Math.max(Math.ceil(patchCount * tokensPerPatch), SCALED_IMAGE_TOKENS);
}

function estimateDocumentTokens(model: string, data: string): number {
  const bytes = Buffer.from(removeDataPrefix(data), 'base64');
  const text = bytes.toString('latin1');
  const isPdf = text.startsWith('%PDF');
  // Some APIs accept a text file, which has at most one token per byte.
  if (!isPdf && !text.includes('\0')) return bytes.length;
  const { pageCount, isComplete } = countPdfPages(bytes, text);
  const pageTokens = Math.max(pageCount, 1) * (PAGE_TEXT_TOKENS + estimateImageTokens(model, 'high'));
  // Compressed text has about one token per byte too.
  return Math.min(pageTokens + (isComplete ? 0 : bytes.length), MAX_DOCUMENT_TOKENS);
}

/** Returns undefined unless `part[key]` is media or refers to it. `part` is a content part, or an object in one. */
export function estimateMediaTokens(part: JsonObject, key: string, model: string): number | undefined {
  const { [key]: data, type = 'url', detail } = part;
  if (typeof data !== 'string') return undefined;
  if (key === 'file_data') return estimateDocumentTokens(model, data);
  if (key === 'file_id' || key === 'file_url') return estimateImageTokens(model, detail);
  if (key === 'url' || key === 'image_url') {
    if (data.startsWith('data:')) return estimateImageTokens(model, detail, removeDataPrefix(data));
    return key === 'image_url' || type === 'url' ? estimateImageTokens(model, detail) : undefined;
  }
  if (key !== 'data') return undefined;
  if (type === 'base64') {
    const isImage = typeof part.media_type === 'string' && part.media_type.startsWith('image/');
    return isImage ? estimateImageTokens(model, detail, data) : estimateDocumentTokens(model, data);
  }
  if (typeof part.format !== 'string') return undefined;
  return Math.max(
    Math.min(data.length, MIN_AUDIO_TOKENS),
    Math.ceil(data.length / CHARACTERS_PER_AUDIO_TOKEN),
  );
}
