import { API_KEY_TABLE, computeApiKeyDigest, parseApiKeyId, type StoredApiKey } from '../auth/api-key';
import { IdentityError, type CredentialVerifier, type Identity } from '../auth/identity';
import { StoreTable } from '../store/tables/store-table';
import { TableMirror } from '../store/tables/table-mirror';
import type { Store } from '../store/types';
import { createMirrorRefresher } from './mirror-refresh';

/** Verifies keys against a copy of their table, which stays in force while the store is down. */
export async function createApiKeyVerifier(store: Store): Promise<CredentialVerifier> {
  const mirror = new TableMirror(new StoreTable<StoredApiKey>(store, API_KEY_TABLE));
  const refreshMirror = createMirrorRefresher(mirror);
  await mirror.startPolling();

  function findIdentity(id: string, key: string): Identity | undefined {
    const storedKey = mirror.getValue(id);
    // The time of this comparison can reveal only the digest, from which the key cannot be derived.
    if (storedKey?.digest !== computeApiKeyDigest(key)) return undefined;
    return { source: 'api_key', caller: storedKey.caller, attributes: storedKey.attributes, credential: key };
  }

  /** The key may have been created since the last poll, so only a successful read shows that it is invalid. */
  async function verifyUnknownKey(id: string | undefined, key: string): Promise<Identity> {
    const hasReadFailed = id !== undefined && !(await refreshMirror());
    const identity = id && findIdentity(id, key);
    if (identity) return identity;
    throw hasReadFailed
      ? new IdentityError('unavailable', 'the API keys could not be read from the store')
      : new IdentityError('invalid', 'the API key is unknown, expired or revoked');
  }

  return (key) => {
    const id = parseApiKeyId(key);
    return (id === undefined ? undefined : findIdentity(id, key)) ?? verifyUnknownKey(id, key);
  };
}
