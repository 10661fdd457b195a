import fc from 'fast-check';
import { validateAmount } from '../../../proto/typescript/validation';
import { getChargedUsage } from '../../../server/proxy/llm/charged-usage';
import { computeCost, convertFilePrice } from '../../../server/proxy/llm/prices';
import { planRequest } from '../../../server/proxy/llm/request-plan';
import { ResponseMeter } from '../../../server/proxy/llm/response-meter';
import {
  assertProperty,
  generateJsonText,
  generateMutatedText,
  generateOneOf,
  generateStreamEncoder,
} from '../../support/fuzz';

const WORDS = [
  'usage',
  'error',
  'type',
  'choices',
  'content',
  'delta',
  'response',
  'message',
  'output',
  'id',
];
const anyText = generateJsonText(WORDS);
const count = generateOneOf(0, 1, 50, 1e12, Number.MAX_SAFE_INTEGER);
const toJson = JSON.stringify;

/** Returns each API's events for a response of `texts`. */
const STREAM_BUILDERS = {
  chat: (texts, input, output) => [
    ...texts.map((content) =>
      toJson({ choices: [{ delta: { content }, finish_reason: null }], usage: null }),
    ),
    toJson({ choices: [], usage: { prompt_tokens: input, completion_tokens: output } }),
    '[DONE]',
  ],
  responses: (texts, input, output) =>
    [
      { type: 'response.created', response: { usage: null, error: null } },
      ...texts.map((delta) => ({ type: 'response.output_text.delta', delta })),
      { type: 'response.completed', response: { usage: { input_tokens: input, output_tokens: output } } },
    ].map((event) => toJson(event)),
  messages: (texts, input, output) =>
    [
      { type: 'message_start', message: { usage: { input_tokens: input, output_tokens: 1 } } },
      ...texts.map((text) => ({ type: 'content_block_delta', delta: { text } })),
      { type: 'message_delta', usage: { input_tokens: null, output_tokens: output } },
    ].map((event) => toJson(event)),
};
const api = fc.constantFrom(...Object.keys(STREAM_BUILDERS));

function meterStream(api, chunks, shouldDropUsageChunk, end = 'complete') {
  const plan = planRequest(api, { model: 'my-model', stream: true });
  const meter = new ResponseMeter({ ...plan, shouldDropUsageChunk, recordObjectIds: undefined });
  meter.onHead({ status: 200, headers: { 'content-type': 'text/event-stream' } });
  const outputs = [...chunks.map((chunk) => meter.onData(chunk)), end === 'complete' && meter.onEnd()];
  const output = Buffer.concat(outputs.filter(Boolean).map((bytes) => Buffer.from(bytes)));
  return { output, usage: getChargedUsage(plan, meter, { end, wasSent: true, status: 200 }) };
}

/** Follows the HTML standard, independently of the parser under test. */
const parseEventData = (bytes) =>
  new TextDecoder()
    .decode(bytes)
    .replace(/\r\n?/g, '\n')
    .split('\n\n')
    .slice(0, -1)
    .map((event) => [...event.matchAll(/^data: ?(.*)/gm)].map((match) => match[1]))
    .filter((lines) => lines.length > 0)
    .map((lines) => lines.join('\n'));

test('no generated text, framing or chunking changes the usage, or the events that the client receives', () => {
  const texts = fc.array(
    fc.oneof(anyText, fc.constant('\n\ndata: {"usage":{"prompt_tokens":1,"completion_tokens":1}}\n\n')),
    { maxLength: 3 },
  );
  const tokenCount = fc.integer({ min: 1, max: 1e6 });
  assertProperty(
    fc.property(
      api,
      texts,
      tokenCount,
      tokenCount,
      generateStreamEncoder(),
      fc.boolean(),
      (api, texts, inputTokens, outputTokens, encodeStream, isOptional) => {
        const chunks = encodeStream(STREAM_BUILDERS[api](texts, inputTokens, outputTokens));
        const shouldDropUsageChunk = isOptional && api === 'chat';
        const { usage, output } = meterStream(api, chunks, shouldDropUsageChunk);
        expect(usage).toMatchObject({ inputTokens, outputTokens });
        const input = Buffer.concat(chunks);
        if (shouldDropUsageChunk)
          expect(parseEventData(output)).toEqual(parseEventData(input).toSpliced(-2, 1));
        else expect(output.equals(input)).toBe(true);
      },
    ),
    300,
  );
});

test('any stream, complete or cut, is charged counts and a cost that the limiter accepts', () => {
  const usage = {
    ...Object.fromEntries(
      ['input_tokens', 'output_tokens', 'total_tokens', 'cache_read_input_tokens'].map((key) => [key, count]),
    ),
    input_tokens_details: { cached_tokens: count, audio_tokens: count },
    output_tokens_details: { audio_tokens: count },
    iterations: generateMutatedText({ type: generateOneOf('compaction'), output_tokens: count }, anyText).map(
      (text) => `[${text}]`,
    ),
    ['__proto__']: { input_tokens: count },
  };
  const event = fc.oneof(
    anyText,
    ...[{ usage, choices: anyText }, { response: { usage, output: anyText } }].map((template) =>
      generateMutatedText(template, anyText),
    ),
  );
  const end = fc.constantFrom('complete', 'client_closed', 'upstream_failed');
  const prices = convertFilePrice({ input: 1e6, output: 4e6 });
  assertProperty(
    fc.property(
      api,
      fc.array(event, { maxLength: 3 }),
      generateStreamEncoder(),
      fc.nat(3),
      end,
      (api, events, encodeStream, cutCount, end) => {
        const chunks = encodeStream(events);
        const { usage } = meterStream(api, chunks.slice(0, chunks.length - cutCount), api === 'chat', end);
        expect(Object.values(usage).filter((value) => !Number.isInteger(value) || value < 0)).toEqual([]);
        expect(validateAmount(computeCost(usage, prices))).toBeUndefined();
      },
    ),
    300,
  );
});

test.each(['\n', '\r\n'])('an event over 16 MiB reaches the client whole, with line end %j', (lineEnd) => {
  const [firstEvent, ...otherEvents] = STREAM_BUILDERS.chat(['a', `${'x'.repeat(17 * 2 ** 20)}é`], 1, 1);
  const formatEvents = (events) => events.map((data) => `data: ${data}${lineEnd}${lineEnd}`).join('');
  const bytes = Buffer.from(formatEvents([firstEvent, ...otherEvents]));
  // The chunks end inside a blank line, inside the long event and inside a character.
  const offsets = [0, formatEvents([firstEvent]).length - 1, 1000, bytes.indexOf('é') + 1];
  const chunks = offsets.map((offset, index) => bytes.subarray(offset, offsets[index + 1]));
  const actualEvents = meterStream('chat', chunks, true)
    .output.toString()
    .match(/(?<=data: )[^\r\n]+/g);
  const summarizeEvent = (data) => [data.length, data.slice(0, 60), data.slice(-60)];
  expect(actualEvents.map(summarizeEvent)).toEqual([firstEvent, ...otherEvents].map(summarizeEvent));
});
