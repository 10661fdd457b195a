// Formats one imported rule as YAML. The yaml library's serializer would need the whole document in memory.
import { WINDOW_MS_BY_UNIT, type LimitUnit } from '../limiter/descriptor-limit';
import { formatEntry, listEntryFields } from '../rules/descriptors/descriptor-pattern';
import { formatWindow } from '../rules/window';
import type { ConfigDescriptor } from './config-reader';

interface ImportedRule extends Pick<ConfigDescriptor, 'domain' | 'entries' | 'rate' | 'isShadow'> {
  readonly name: string;
  readonly isPostpaid: boolean;
  readonly replacedNames: readonly string[];
}

/** A JSON string is valid YAML. The further escapes keep invisible characters visible. */
function formatScalar(text: string): string {
  if (/^\w[\w./=*-]*$/.test(text)) return text;
  return JSON.stringify(text).replace(
    /(?! )[\p{C}\p{Z}]/gu,
    (character) => `\\U${character.codePointAt(0)!.toString(16).padStart(8, '0')}`,
  );
}

const formatFlowList = (items: readonly string[]): string => `[${items.map(formatScalar).join(', ')}]`;

function formatWindowKeys(unit: LimitUnit): string[] {
  const windowKey = `window: ${formatWindow({ align: 'clock', ms: WINDOW_MS_BY_UNIT[unit] })}`;
  // By default a week starts on Monday.
  return unit === 'week' ? [windowKey, 'align: epoch'] : [windowKey];
}

function formatQuotaKeys({ entries, rate, isShadow, isPostpaid }: ImportedRule): string[] {
  if (!rate) return ['unlimited: true'];
  const per =
    entries.some(({ isShared }) => isShared) &&
    listEntryFields(entries).filter((_, i) => !entries[i]!.isShared);
  return [
    ...(per ? [`per: ${formatFlowList(per)}`] : []),
    'kind: cheap',
    `limit: ${rate.requestsPerUnit}`,
    ...formatWindowKeys(rate.unit),
    ...(isPostpaid ? ['postpaid: true'] : []),
    ...(isShadow ? ['shadow: true'] : []),
  ];
}

export function formatRule(rule: ImportedRule): string {
  const { name, domain, entries, replacedNames } = rule;
  const keys = [
    `name: ${formatScalar(name)}`,
    `descriptor: { domain: ${formatScalar(domain)}, entries: ${formatFlowList(entries.map(formatEntry))} }`,
    ...(replacedNames.length > 0 ? [`replaces: ${formatFlowList(replacedNames)}`] : []),
    ...formatQuotaKeys(rule),
  ];
  return `  - ${keys.join('\n    ')}\n`;
}
