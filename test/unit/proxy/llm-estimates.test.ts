import { deflateSync } from 'node:zlib';
import { getChargedUsage } from '../../../server/proxy/llm/charged-usage';
import { planRequest } from '../../../server/proxy/llm/request-plan';
import { ResponseMeter } from '../../../server/proxy/llm/response-meter';
import { formatLlmEvent } from '../../support/llm-upstream';

const estimateTokens = (fields, model = 'my-model') =>
  planRequest('chat', { model, ...fields }).reservedUsage.inputTokens;
const estimateContent = (content, model = undefined) =>
  estimateTokens({ messages: [{ role: 'user', content }] }, model);
const encodeBase64 = (text) => Buffer.from(text).toString('base64');
const buildImage = (data, detail = undefined) => ({
  type: 'image_url',
  image_url: { url: `data:image/png;base64,${data}`, detail },
});

// Each count is the highest of the tokenizers o200k_base, cl100k_base and @anthropic-ai/tokenizer.
test.each([
  ['Amharic', 'ኢትዮጵያ በአፍሪካ ቀንድ የምትገኝ ሀገር ናት። '.repeat(10), 780],
  ['Tibetan', 'བོད་ཀྱི་སྐད་ཡིག་ནི་'.repeat(10), 570],
  ['rare Chinese characters', '龘靐齉爩'.repeat(100), 900],
  ['emoji', '🧑‍🚀'.repeat(100), 800],
  ['digits between spaces', '7 '.repeat(500), 1000],
  ['letters between commas', 'q,'.repeat(500), 1000],
])('the input estimate covers %s', (_, text, tokenCount) => {
  expect(estimateContent(text)).toBeGreaterThanOrEqual(tokenCount);
});

test('the input estimate of English is below its byte count', () => {
  const text = 'The limiter checks every request before the tool receives it. '.repeat(100);
  expect(estimateContent(text)).toBeLessThan(0.7 * text.length);
});

test("text in a tool's arguments or definition is not estimated as media", () => {
  const data = `data:${'7,'.repeat(50_000)}`;
  const values = [{ format: 'csv', data }, { type: 'base64', data }, { url: data }, { file_data: data }];
  for (const input of values) {
    expect(estimateContent([{ type: 'tool_use', input }])).toBeGreaterThan(100_000);
    expect(estimateTokens({ tools: [{ input_schema: input }] })).toBeGreaterThan(100_000);
  }
});

test('a number counts its digits in a schema, and one token as a token id', () => {
  const numbers = Array(1000).fill(123_456_789_012_345);
  expect(estimateTokens({ response_format: { enum: numbers } })).toBeGreaterThanOrEqual(6000);
  expect(estimateTokens({ input: numbers })).toBeLessThan(1100);
});

/** Each is the header of an image of 4,000 by 3,000 pixels. */
const PHOTOS = Object.fromEntries(
  Object.entries({
    png: '89504e470d0a1a0a 0000000d49484452 00000fa0 00000bb8',
    jpeg: 'ffd8 ffe1000b ffc000110800100010 ffc40002 ff ffc2001108 0bb8 0fa0 03',
    lossyWebp: '52494646 00000000 57454250 56503820 00000000 000000 9d012a a00f b80b',
    losslessWebp: '52494646 00000000 57454250 5650384c 00000000 2f 9fcfed02',
    extendedWebp: '52494646 00000000 57454250 56503858 0a000000 00000000 9f0f00 b70b00',
  }).map(([format, hex]) => [
    format,
    Buffer.from(hex.replaceAll(' ', '').padEnd(128, '0'), 'hex').toString('base64'),
  ]),
);

function expectEstimateNear(estimate, tokenCount) {
  expect(estimate).toBeGreaterThan(tokenCount);
  expect(estimate).toBeLessThan(Math.max(5000, 1.05 * tokenCount) + 200);
}

test.each(Object.keys(PHOTOS))(
  'a %s image is estimated from its dimensions: 125 by 94 patches at 1.2',
  (format) => {
    expectEstimateNear(estimateContent([buildImage(PHOTOS[format] + 'A'.repeat(1e6))], 'gpt-5.6'), 14_100);
  },
);

// Each count is the provider's maximum for one image.
test.each([
  ['claude-opus-4-7', undefined, 4784],
  ['gpt-4o', undefined, 85 + 8 * 170],
  ['gpt-4o-mini', undefined, 2833 + 8 * 5667],
  ['gpt-4o-mini', 'low', 2833],
  ['gpt-5.2', 'high', 6144 * 1.2],
  ['gpt-5.4-mini', 'low', 6144 * 1.2],
  ['gpt-6-astra', 'auto', 30_000 * 1.2],
  ['my-deployment', undefined, 30_000 * 1.2],
])(
  'an image of unknown dimensions reserves the maximum of %s with detail %s',
  (model, detail, tokenCount) => {
    const url = 'https://images.example/a.png';
    for (const part of [
      buildImage('AAAA', detail),
      buildImage(PHOTOS.jpeg.slice(0, 36), detail),
      { type: 'image_url', image_url: { url, detail } },
      { type: 'input_image', image_url: url, detail },
      { type: 'input_image', file_id: 'file-1', detail },
      { type: 'image', source: { type: 'url', url, detail } },
    ]) {
      expectEstimateNear(estimateContent([part], model), tokenCount);
    }
  },
);

test("a search result's URL is not estimated as an image", () => {
  expect(estimateContent([{ type: 'web_search_result', url: 'https://pages.example' }])).toBeLessThan(200);
});

test("a PDF's pages are counted inside its object streams, up to a bounded size", () => {
  const estimatePdf = (objects) => {
    const parts = [
      '%PDF-1.5 1 0 obj <</Type/ObjStm/Filter/FlateDecode>>\r\nstream\r\n',
      deflateSync(objects),
      '\nendstream',
      ' '.repeat(500),
    ];
    const data = Buffer.concat(parts.map((part) => Buffer.from(part))).toString('base64');
    return estimateContent([{ type: 'document', source: { type: 'base64', data } }], 'claude-opus-4-7');
  };
  expect(estimatePdf('<</Type/Page>>'.repeat(40))).toBeGreaterThan(40 * (3000 + 4784));
  expect(estimatePdf(`${' '.repeat(1e6)}${'<</Type/Page>>'.repeat(40)}`)).toBeLessThan(20_000);
});

test('the estimate of a document or a recording grows with its length', () => {
  const data = encodeBase64(`%PDF-1.4 ${'<< /Type /Page >>'.repeat(40)}`);
  const source = { type: 'base64', media_type: 'application/pdf', data };
  const buildFile = (base64) => ({ type: 'input_file', file_data: `data:application/pdf;base64,${base64}` });
  expect(estimateContent([{ type: 'document', source }])).toBeGreaterThan(40 * (3000 + 4784));
  expect(estimateContent([buildFile(data)])).toBeGreaterThan(40 * (3000 + 4784));
  expect(estimateContent([buildFile(encodeBase64('7,'.repeat(50_000)))])).toBeGreaterThan(100_000);
  // 20 minutes at 32 kbit/s, and 10 tokens per second.
  const audio = { type: 'input_audio', input_audio: { format: 'mp3', data: 'A'.repeat(6_400_000) } };
  expect(estimateContent([audio])).toBeGreaterThan(12_000);
});

describe('an abandoned stream', () => {
  const TEXT = { type: 'content_block_delta', delta: { type: 'text_delta', text: 'word' } };
  const THINKING = { type: 'content_block_delta', delta: { type: 'thinking_delta', thinking: 'word' } };
  const ENABLED = { thinking: { type: 'adaptive' } };
  const repeatEvent = (event, count) => Array(count).fill([100, event]);
  beforeEach(() => jest.useFakeTimers());
  afterEach(() => jest.useRealTimers());

  test.each([
    ['the time before the answer', ENABLED, [[2000, TEXT], ...repeatEvent(TEXT, 99)], 400 + 100],
    ['a summary of the reasoning', ENABLED, repeatEvent(THINKING, 50), 1000 + 50],
    [
      'a later pause',
      ENABLED,
      [
        [0, TEXT],
        [3000, { type: 'ping' }],
      ],
      600 + 1,
    ],
    [
      'thinking that the model enables by default',
      {},
      [
        [100, { type: 'content_block_start', content_block: { type: 'thinking', thinking: '' } }],
        [3000, { type: 'ping' }],
      ],
      600,
    ],
    ['at most the output cap', ENABLED, [[600_000, TEXT]], 8000],
    ['no time if thinking is disabled', { thinking: { type: 'disabled' } }, [[2000, TEXT]], 1],
    ['no time without reasoning effort', { model: 'gpt-5.1', reasoning_effort: 'none' }, [[2000, TEXT]], 1],
  ])('is charged for %s', (_, fields, timedEvents, expectedTokens) => {
    const plan = planRequest('messages', { model: 'my-model', max_tokens: 8000, stream: true, ...fields });
    const meter = new ResponseMeter({ ...plan, shouldDropUsageChunk: false, recordObjectIds: undefined });
    meter.onHead({ status: 200, headers: { 'content-type': 'text/event-stream' } });
    for (const [delayMs, event] of timedEvents) {
      jest.advanceTimersByTime(delayMs);
      meter.onData(Buffer.from(formatLlmEvent(event)));
    }
    const result = { end: 'client_closed', wasSent: true, status: 200 };
    expect(getChargedUsage(plan, meter, result).outputTokens).toBe(expectedTokens);
  });
});

test.each(['browser_toolset_20260801', 'computer_toolset_20260801', 'wait_20261101'])(
  'the client runs the tool %s, so it requires no price',
  (type) => {
    expect(planRequest('messages', { model: 'my-model', tools: [{ type }] }).unpricedFeature).toBeUndefined();
  },
);
