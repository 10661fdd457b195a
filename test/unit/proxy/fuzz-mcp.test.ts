import fc from 'fast-check';
import { CallTracker } from '../../../clients/typescript/mcp/call-tracker';
import { createCatalogSource } from '../../../clients/typescript/mcp/tool-catalog';
import { parseStrictJson } from '../../../server/proxy/http/strict-json';
import { parseExactJson, stringifyExactJson } from '../../../server/proxy/mcp/exact-json';
import { MessageReader } from '../../../server/proxy/mcp/http/message-reader';
import { assertProperty, formatObjectText, generateJsonText, generateMutatedText } from '../../support/fuzz';
import { generateOneOf, generateStreamEncoder, NUMBER_TEXTS } from '../../support/fuzz';

const anyText = generateJsonText(['name', 'Name', 'method', 'tools/call', 'task', 'taskId', 'tools', 'code']);
const id = fc.constantFrom(...NUMBER_TEXTS, '"1"', '"a"');
const jsonrpc = generateOneOf('2.0');
const clientMessage = generateMutatedText(
  {
    jsonrpc,
    id,
    method: generateOneOf('tools/call', 'tools/call', 'tools/list', 'notifications/cancelled', 'tasks/get'),
    params: {
      name: fc.constantFrom('"search"', '"search"', '1.0'),
      arguments: { name: anyText },
      _meta: { traceparent: anyText },
      requestId: id,
    },
  },
  anyText,
);
const serverMessage = fc.oneof(
  generateMutatedText({ jsonrpc, id, result: { tools: anyText, content: anyText, task: anyText } }, anyText),
  generateMutatedText({ jsonrpc, id, error: { code: generateOneOf(-32602), message: anyText } }, anyText),
);

/** A tracker that allows every call. `openTools` has one entry for each slot in use. */
function createTracker() {
  const [tracker, openTools] = [new CallTracker(), []];
  const decision = { allowed: true, receipt: 'r', renewWithinMs: 60_000, rules: [{ windowMs: 0 }] };
  const settleCall = async () => void openTools.pop();
  const context = {
    catalogSource: createCatalogSource(),
    sendPoll() {},
    async reserveCall({ tool }) {
      openTools.push(tool);
      return { decision, settleCall, refundCall: settleCall, stopRenewing() {} };
    },
  };
  return { tracker, openTools, admitText: (text) => tracker.admitMessage(parseExactJson(text), context) };
}

function tryParse(parseText, text) {
  try {
    return { value: parseText(text) };
  } catch {
    return undefined;
  }
}

test('the exact parser accepts the same texts as JSON.parse, and reproduces their values', () => {
  const insertion = fc.constantFrom('', '', '"', '\\', '1.0', '1.0:1,', '1.0 :1,', '-', '.', 'e', ',', '0');
  assertProperty(
    fc.property(anyText, fc.nat(12), insertion, (validText, index, insertion) => {
      const text = `[${validText.slice(0, index)}${insertion}${validText.slice(index)}]`;
      const actual = tryParse(parseExactJson, text);
      expect(actual && JSON.stringify(JSON.parse(stringifyExactJson(actual)))).toBe(
        JSON.stringify(tryParse(JSON.parse, text)),
      );
    }),
    2000,
  );
});

test('the strict parser rejects an object if and only if it has a duplicate key', () => {
  const key = fc.constantFrom('a', 'b', ':', '\\', '"', '\\"', '__proto__');
  const value = anyText.map((text) => JSON.stringify(text));
  assertProperty(
    fc.property(fc.array(fc.tuple(key, value), { maxLength: 4 }), (entries) => {
      const bytes = Buffer.from(`[${formatObjectText(entries).replace('"a":', '"\\u0061":')}]`);
      if (new Map(entries).size < entries.length) expect(() => parseStrictJson(bytes)).toThrow('duplicate');
      else expect(parseStrictJson(bytes)).toHaveLength(1);
    }),
    300,
  );
});

test('a forwarded tool call is decided under the name that the server reads, and no slot leaks', async () => {
  const steps = fc.array(fc.tuple(clientMessage, serverMessage), { maxLength: 4 });
  await assertProperty(
    fc.asyncProperty(steps, async (steps) => {
      const { tracker, openTools, admitText } = createTracker();
      for (const [clientText, serverText] of steps) {
        const slotCount = openTools.length;
        const { shouldForward } = await admitText(clientText);
        const { method = '', params } = shouldForward ? JSON.parse(clientText) : {};
        expect(typeof method).toBe('string');
        expect(openTools.slice(slotCount)).toEqual(method === 'tools/call' ? [params.name] : []);
        await tracker.observeServerMessage(parseExactJson(serverText));
      }
      tracker.endAllRequests();
      expect(openTools).toEqual([]);
    }),
    400,
  );
});

test.each([
  ['as it was written', (text) => text],
  ['as a double', (text) => JSON.stringify(JSON.parse(text))],
])(
  'only its own response releases the slot of a call, if the server repeats an id %s',
  async (_, repeatId) => {
    await assertProperty(
      fc.asyncProperty(id, id, async (callId, pingId) => {
        const { tracker, openTools, admitText } = createTracker();
        const sendResponse = (id) =>
          tracker.observeServerMessage(parseExactJson(`{"id":${repeatId(id)},"result":{}}`));
        const call = await admitText(
          `{"jsonrpc":"2.0","id":${callId},"method":"tools/call","params":{"name":"a"}}`,
        );
        if (admitText(`{"jsonrpc":"2.0","id":${pingId},"method":"ping"}`).shouldForward)
          await sendResponse(pingId);
        expect(openTools).toHaveLength(Number(call.shouldForward));
        await sendResponse(callId);
        expect(openTools).toEqual([]);
      }),
      1000,
    );
  },
);

test("the messages of an upstream's stream do not depend on its framing or chunking", () => {
  assertProperty(
    fc.property(fc.array(serverMessage, { maxLength: 3 }), generateStreamEncoder(), (texts, encodeStream) => {
      const messages = [];
      const reader = new MessageReader('text/event-stream', (message) => messages.push(message));
      for (const chunk of encodeStream(texts)) reader.readChunk(chunk);
      reader.readEnd();
      const normalizeText = (text) => JSON.stringify(JSON.parse(text));
      expect(messages.map(stringifyExactJson).map(normalizeText)).toEqual(texts.map(normalizeText));
    }),
    200,
  );
});
