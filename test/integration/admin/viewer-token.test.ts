import { createGrpcClient } from '../../support/grpc';
import { startToolcap } from '../../support/toolcap';

const rules = { rules: [{ name: 'hourly', limit: 5, window: '1h' }] };
const READ_METHODS = {
  GetUsage: 'usage',
  ListUsage: 'list-usage',
  ListOverrides: 'list-overrides',
  ListGrants: 'list-grants',
  ListBlocks: 'list-blocks',
  ListAuditEvents: 'list-audit-events',
  ListKeys: 'list-keys',
};
const WRITE_METHODS = {
  Reset: 'reset',
  SetOverride: 'set-override',
  SetOverrides: 'set-overrides',
  DeleteOverride: 'delete-override',
  Grant: 'grant',
  RevokeGrant: 'revoke-grant',
  Block: 'block',
  Unblock: 'unblock',
  CreateKey: 'create-key',
  RevokeKey: 'revoke-key',
};
const REQUESTS = { GetUsage: { caller: 'alice' }, ListUsage: { rule: 'hourly' } };

describe.each([
  ['with an admin token', 'admin'],
  ['without an admin token', ''],
])('the viewer token, %s', (_name, adminToken) => {
  let server;
  beforeAll(async () => {
    const env = { TOOLCAP_TOKEN: 'gateway', TOOLCAP_ADMIN_TOKEN: adminToken, TOOLCAP_VIEWER_TOKEN: 'viewer' };
    server = await startToolcap({ rules, env });
  });
  afterAll(() => server?.stop());

  const sendHttp = (token, path, body?) =>
    fetch(`http://${server.http}${path}`, {
      method: body ? 'POST' : 'GET',
      headers: { authorization: `Bearer ${token}`, 'content-type': 'application/json' },
      body: body && JSON.stringify(body),
    });
  async function getStatusCodes(token, method, path, request = {}, service = 'AdminService') {
    const client = createGrpcClient(server.grpc, { service, token });
    const { code = 0 } = await client.callMethod(method, request).catch((error) => error);
    client.close();
    return [method, code, (await sendHttp(token, path, request)).status];
  }

  if (adminToken) {
    test.each([
      ['Block', { caller: '', tool: 'search' }],
      ['Block', { caller: 'alice', tool: '' }],
      ['Reset', { caller: '', rule: 'hourly', allSubjects: true }],
    ])('an empty field does not widen a %s of %j', async (method, request) => {
      const path = `/v1/admin/${method.toLowerCase()}`;
      expect(await getStatusCodes(adminToken, method, path, request)).toEqual([method, 3, 400]);
      expect(await (await sendHttp(adminToken, path, request)).text()).toMatch(/(caller|tool) is empty/);
    });
  }

  test('can call the read-only methods, which other tokens cannot', async () => {
    for (const [method, path] of Object.entries(READ_METHODS)) {
      const args = [method, `/v1/admin/${path}`, REQUESTS[method]];
      expect(await getStatusCodes('viewer', ...args)).toEqual([method, 0, 200]);
      for (const token of ['', 'gateway', 'viewer2'])
        expect(await getStatusCodes(token, ...args)).toEqual([method, 16, 401]);
    }
  });

  test('cannot change anything or request a decision', async () => {
    for (const [method, path] of Object.entries(WRITE_METHODS)) {
      expect(await getStatusCodes('viewer', method, `/v1/admin/${path}`)).toEqual([method, 7, 403]);
      expect(await getStatusCodes('', method, `/v1/admin/${path}`)).toEqual([method, 16, 401]);
    }
    const call = { caller: 'alice', tool: 'search' };
    const codes = await getStatusCodes('viewer', 'ShouldAllow', '/v1/should-allow', call, 'LimiterService');
    expect(codes).toEqual(['ShouldAllow', 16, 401]);
  });

  test("reads the console's data, with a header that marks it as read-only", async () => {
    for (const path of ['/console/status', '/console/rules', '/v1/admin/rules']) {
      const { status, headers } = await sendHttp('viewer', path);
      expect([status, headers.get('x-toolcap-access')]).toEqual([200, 'read-only']);
    }
    const { status, headers } = await sendHttp('admin', '/console/status');
    expect([status, headers.get('x-toolcap-access')]).toEqual([adminToken ? 200 : 401, null]);
  });
});

test.each(['TOOLCAP_TOKEN', 'TOOLCAP_ADMIN_TOKEN'])(
  'the viewer token must differ from %s',
  async (variable) => {
    const env = { [variable]: 'same', TOOLCAP_VIEWER_TOKEN: 'same' };
    await expect(startToolcap({ rules, env })).rejects.toThrow('TOOLCAP_VIEWER_TOKEN must differ');
  },
);
