import { mergeObjects } from '../../../../proto/typescript/merge-objects';
import { createClient, type ClientOptions } from '../../../../clients/typescript';
import { reserveWithClient } from '../../../../clients/typescript/client-reservation';
import type { CallIdentity, Decider } from './decider';

/** Requests each decision from a toolcap server. */
export function createRemoteDecider(options: ClientOptions, identity: CallIdentity): Decider {
  const client = createClient(options);
  return {
    reserveCall: (fields, _request, signal) =>
      reserveWithClient(client, mergeObjects(fields, identity), signal),
    close: () => client.close(),
  };
}
