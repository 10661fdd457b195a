import { dirname } from 'node:path';
import { ADVICE_CODES } from '../../../server/analysis/lint/lint';
import { readCodeBlocks, readDocPage, readConsoleExamples, parseToolcapArguments } from '../../support/docs';
import { writeRulesFile, runToolcap } from '../../support/toolcap';
import { collectRuleErrors } from '../../support/rules';

const CHECK_PAGE_PATH = 'docs/check.md';
const examples = readCodeBlocks('docs/rules.md', 'yaml');

test.each(examples)('example %# is valid', (text) => {
  expect(collectRuleErrors(text)).toEqual([]);
});

test.each(readConsoleExamples(CHECK_PAGE_PATH))(
  '$command prints the documented output',
  async ({ command, stdout }) => {
    const cwd = dirname(writeRulesFile(examples[0]));
    expect((await runToolcap(parseToolcapArguments(command), { cwd })).stdout).toBe(stdout);
  },
);

test('every advice code is documented', () => {
  expect(ADVICE_CODES.filter((code) => !readDocPage(CHECK_PAGE_PATH).includes(`| \`${code}\``))).toEqual([]);
});
