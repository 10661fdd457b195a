// Redis key names, which are part of the stored format: see docs/format.md.
import { hash } from 'node:crypto';
import { crc32 } from 'node:zlib';
import type { Fields } from '../rules/types';

export const DEFAULT_NAMESPACE = 'toolcap';

/** Their Cluster slots are evenly spaced. A batch has one tag, so more tags would mean smaller batches. */
export const HASH_TAGS = '8n bq ps ei wk 3v md ss aq tk fi 3w 9v ci qk dq b7 p5 6v rk x8 us s5 a7'.split(' ');

/** The outbox of threshold events. lua/alerts/record_events.lua has the same name. */
export const ALERT_TABLE_NAME = 'alerts';

const MAX_UNHASHED_SUBJECT_LENGTH = 128;
export const DIGEST_LENGTH = 22;

export const computeShard = (value: string): number => crc32(value) % HASH_TAGS.length;

/** 132 bits of SHA-256. */
export const computeDigest = (input: string): string =>
  hash('sha256', input, 'base64url').slice(0, DIGEST_LENGTH);

const escapeValue = (value: string): string =>
  value.includes('%') || value.includes('&') ? value.replaceAll('%', '%25').replaceAll('&', '%26') : value;

/** For each `per` array: its labels, and the last subject, which the next rule of a call often shares. */
const subjectCache = new WeakMap<
  readonly string[],
  { labels: string[]; fields?: Fields; subject?: string }
>();

function joinSubjectFields(per: readonly string[], labels: string[], fields: Fields): string | undefined {
  let subject = '';
  for (let i = 0; i < per.length; i++) {
    const value = fields[per[i]!];
    if (value === undefined) return undefined;
    subject += labels[i]! + escapeValue(value);
  }
  return subject;
}

const buildLabels = (per: readonly string[]): string[] => per.map((name, i) => `${i > 0 ? '&' : ''}${name}=`);

/** As `encodeSubject`, but never a digest. */
export const encodeUnhashedSubject = (per: readonly string[], fields: Fields): string | undefined =>
  joinSubjectFields(per, buildLabels(per), fields);

/** For example `caller=alice&tool=search`. Undefined if `fields` lacks a field of `per`. */
export function encodeSubject(per: readonly string[], fields: Fields): string | undefined {
  let entry = subjectCache.get(per);
  if (!entry) subjectCache.set(per, (entry = { labels: buildLabels(per) }));
  if (entry.fields !== fields) {
    entry.fields = fields;
    const subject = joinSubjectFields(per, entry.labels, fields);
    // A digest has no `=`, so it cannot collide with an unhashed subject.
    entry.subject =
      subject && subject.length > MAX_UNHASHED_SUBJECT_LENGTH ? computeDigest(subject) : subject;
  }
  return entry.subject;
}

export function validateNamespace(namespace: string): void {
  if (!/^[\w.:-]{1,64}$/.test(namespace)) {
    throw new Error('namespace must be 1 to 64 letters, digits, dots, colons, hyphens or underscores');
  }
}

/** The hash tag precedes all user input in a key, so user input cannot select the Cluster slot. */
export class KeyBuilder {
  private readonly prefixes: readonly string[];
  private readonly subjectPrefixes: readonly string[];
  private readonly defaultShard: number;

  constructor(namespace: string) {
    validateNamespace(namespace);
    this.prefixes = HASH_TAGS.map((tag) => `${namespace}:{${tag}}`);
    this.subjectPrefixes = this.prefixes.map((prefix) => [prefix, 's:'].join(''));
    this.defaultShard = computeShard(namespace);
  }

  resolveShard(shard: number | undefined): number {
    return shard ?? this.defaultShard;
  }

  buildSubjectKey(shard: number, subject: string): string {
    return this.subjectPrefixes[shard]! + subject;
  }

  buildPagesKey(shard: number, subject: string, ruleId: number): string {
    return `${this.prefixes[shard]!}p:${ruleId}:${subject}`;
  }

  buildReceiptKey(shard: number, digest: string): string {
    return `${this.prefixes[shard]!}r:${digest}`;
  }

  buildHistoryKey(shard: number, isCopy: boolean): string {
    return `${this.prefixes[shard]!}m:${isCopy ? 'rules-copy' : 'rules'}`;
  }

  buildTableKey(shard: number, name: string): string {
    return `${this.prefixes[shard]!}t:${name}`;
  }

  buildAuditKey(shard: number): string {
    return `${this.prefixes[shard]!}m:audit`;
  }

  buildIdempotencyKey(shard: number, digest: string): string {
    return `${this.prefixes[shard]!}i:${digest}`;
  }
}
