import { mkdirSync, renameSync, rmSync, symlinkSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { loadRules } from '../../../server/rules/load';
import { parseRuleSetData } from '../../../server/rules/parsing/parse';
import { serializeRules } from '../../../server/rules/serialization';
import { watchRules } from '../../../server/rules/watch';
import { createTempDirectory, writeTempFile } from '../../support/temp-resources';
import { waitUntil } from '../../support/wait';

const SEVERAL_POLLS_MS = 1500;
const buildRulesText = (limit) => `rules: [{ name: r, limit: ${limit}, window: 1h }]\n`;

// The parser thread needs a build, which the unit tests do not have.
const parseFile = async (bytes, path) => serializeRules(parseRuleSetData(bytes.toString(), path));

const watchers = [];
afterAll(() => watchers.forEach((watcher) => watcher.stop()));

/** `events` records the first rule's limit for each reload, and the message of each error. */
async function startWatcher(path, onBeforeWatch = () => {}) {
  const [events, changes] = [[], []];
  const initialRules = await loadRules(path);
  onBeforeWatch();
  const watcher = watchRules(
    path,
    initialRules,
    {
      onReload: ({ rules }, change) => (events.push(rules[0].quota.limit), changes.push(change)),
      onError: ({ message }) => events.push(message),
    },
    parseFile,
  );
  watchers.push(watcher);
  return {
    ...watcher,
    events,
    changes,
    waitForEvents: (eventCount) => waitUntil(() => events.length >= eventCount),
  };
}

const UPDATE_METHODS = {
  'an in-place write': (directory, text) => writeFileSync(join(directory, 'rules.yaml'), text),
  'a replacement by rename'(directory, text) {
    writeFileSync(join(directory, 'new'), text);
    renameSync(join(directory, 'new'), join(directory, 'rules.yaml'));
  },
  'a ConfigMap symlink swap'(directory, text, version) {
    mkdirSync(join(directory, `..${version}`));
    writeFileSync(join(directory, `..${version}/rules.yaml`), text);
    symlinkSync(`..${version}`, join(directory, '..next'));
    renameSync(join(directory, '..next'), join(directory, '..data'));
    if (version === 1) symlinkSync('..data/rules.yaml', join(directory, 'rules.yaml'));
  },
};

test.concurrent.each(Object.keys(UPDATE_METHODS))('detects %s twice in a row', async (method) => {
  const directory = createTempDirectory();
  UPDATE_METHODS[method](directory, buildRulesText(1), 1);
  const { events, waitForEvents } = await startWatcher(join(directory, 'rules.yaml'));
  for (const version of [2, 3]) {
    UPDATE_METHODS[method](directory, buildRulesText(version), version);
    await waitForEvents(version - 1);
  }
  expect(events).toEqual([2, 3]);
});

test.concurrent('detects an edit between loadRules and watchRules', async () => {
  const path = writeTempFile('rules.yaml', buildRulesText(1));
  const { events, waitForEvents } = await startWatcher(path, () => writeFileSync(path, buildRulesText(2)));
  await waitForEvents(1);
  expect(events).toEqual([2]);
});

test.concurrent.each([
  ['a typo', (path) => writeFileSync(path, buildRulesText(-1)), /rules.yaml:1: limit "-1"/],
  ['an emptied file', (path) => writeFileSync(path, ''), /the file is empty/],
  ['a deleted file', (path) => rmSync(path), /no such file/],
  [
    'a new shard_by',
    (path) => writeFileSync(path, `shard_by: caller\n${buildRulesText(2)}`),
    /from none to caller/,
  ],
])('reports %s once, then reloads the restored file', async (_, breakFile, message) => {
  const path = writeTempFile('rules.yaml', buildRulesText(1));
  const { events, waitForEvents } = await startWatcher(path);
  breakFile(path);
  await waitForEvents(1);
  await sleep(SEVERAL_POLLS_MS);
  writeFileSync(path, buildRulesText(1));
  await waitForEvents(2);
  expect(events).toEqual([expect.stringMatching(message), 1]);
});

test.concurrent('does not reload a file until it stops changing', async () => {
  const path = writeTempFile('rules.yaml', buildRulesText(1));
  const { events, waitForEvents } = await startWatcher(path);
  let limit = 1;
  const writeTimer = setInterval(() => writeFileSync(path, buildRulesText(++limit)), 20);
  await sleep(SEVERAL_POLLS_MS);
  clearInterval(writeTimer);
  await waitForEvents(1);
  expect(events).toEqual([limit]);
});

test.concurrent('reports an unchanged file only on reloadNow, and nothing after stop', async () => {
  const path = writeTempFile('rules.yaml', buildRulesText(1));
  const { events, waitForEvents, reloadNow, stop } = await startWatcher(path);
  await sleep(SEVERAL_POLLS_MS);
  expect(events).toEqual([]);
  reloadNow();
  await waitForEvents(1);
  stop();
  writeFileSync(path, buildRulesText(2));
  await sleep(SEVERAL_POLLS_MS);
  expect(events).toEqual([1]);
});

test.concurrent('reports the names of added, removed and reset rules', async () => {
  const serializeRules = (...rules) =>
    JSON.stringify({ rules: rules.map(([name, limit, window, per]) => ({ name, limit, window, per })) });
  const path = writeTempFile(
    'rules.yaml',
    serializeRules(['kept', 1, '1h'], ['longer', 1, '1h'], ['per-tool', 1, '1h'], ['old', 1, '1h']),
  );
  const { changes, waitForEvents, reloadNow } = await startWatcher(path);
  writeFileSync(
    path,
    serializeRules(['kept', 2, '60m'], ['longer', 1, '2h'], ['per-tool', 1, '1h', 'tool'], ['new', 1, '1h']),
  );
  reloadNow();
  await waitForEvents(1);
  expect(changes).toEqual([{ added: ['new'], removed: ['old'], reset: ['per-tool'] }]);
});
