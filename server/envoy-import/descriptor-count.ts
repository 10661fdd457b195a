// Counts descriptors with the YAML lexer alone, which refuses an oversized input much sooner than a parse would.
import { Lexer } from 'yaml';
import { formatCount } from '../common/format';
import { RulesError } from '../rules/parsing/errors';
import type { ConfigFile } from './config-reader';

const MAX_DESCRIPTOR_COUNT = 50_000;
const KEY_LEXEMES = new Set(['key', '"key"', "'key'"]);

/** A descriptor that YAML aliases repeat counts once. The size limits bound those. */
export function validateDescriptorCount(files: readonly ConfigFile[]): void {
  let descriptorCount = 0;
  for (const { file, text } of files) {
    let line = 1;
    let previousLexeme = '';
    for (const lexeme of new Lexer().lex(text)) {
      if (lexeme === ':' && KEY_LEXEMES.has(previousLexeme) && ++descriptorCount > MAX_DESCRIPTOR_COUNT) {
        const message = `the configs have more than ${formatCount(MAX_DESCRIPTOR_COUNT)} descriptors`;
        throw new RulesError([{ file, line, message }]);
      }
      if (lexeme.includes('\n')) line += lexeme.split('\n').length - 1;
      previousLexeme = lexeme;
    }
  }
}
