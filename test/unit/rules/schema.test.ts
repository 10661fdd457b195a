import { readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { z } from 'zod';
import { fileSchema } from '../../../server/rules/parsing/schema';
import { readDocPage } from '../../support/docs';
import { REPO_ROOT } from '../../support/toolcap';

const SCHEMA_PATH = join(REPO_ROOT, 'server/rules/rules.schema.json');
const generatedSchema = z.toJSONSchema(fileSchema, { io: 'input', target: 'draft-7' });

test('rules.schema.json is current (to regenerate: UPDATE_SCHEMA=1 npm run jest -- test/unit/rules/schema)', () => {
  if (process.env.UPDATE_SCHEMA) writeFileSync(SCHEMA_PATH, `${JSON.stringify(generatedSchema, null, 2)}\n`);
  expect(JSON.parse(readFileSync(SCHEMA_PATH, 'utf8'))).toEqual(generatedSchema);
});

test('the schema and docs/rules.md describe every key', () => {
  const documentation = readDocPage('docs/rules.md');
  const [ruleSchema, unlimitedRuleSchema] = generatedSchema.properties.rules.items.anyOf;
  for (const { properties } of [
    generatedSchema,
    ruleSchema,
    unlimitedRuleSchema,
    ruleSchema.properties.overrides.items,
  ]) {
    for (const [key, { description }] of Object.entries(properties)) {
      expect([key, description]).toEqual([key, expect.any(String)]);
      expect(documentation).toContain(`\`${key}\``);
    }
  }
});
