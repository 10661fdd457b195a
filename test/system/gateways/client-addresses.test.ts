import { readDocPage } from '../../support/docs';
import { sendRequest, startHttpServer } from '../../support/http-api';
import { startToolcap } from '../../support/toolcap';
import { applyReplacements, GATEWAY_EXAMPLES, startGateway } from './examples';

test.each(GATEWAY_EXAMPLES)(
  'the $name example has one allowance for an IPv6 /64, and one for both forms of an IPv4 address',
  async (example) => {
    const rules = applyReplacements(readDocPage(example.rulesPath), example.addressVariables);
    const toolcap = await startToolcap({ rules, args: example.flags });
    const toolServer = await startHttpServer((_, response) => response.end());
    let gateway;
    try {
      // A test cannot connect from these addresses, so the gateway reads them from a header.
      gateway = await startGateway(example, toolcap, toolServer.port, example.addressVariables);
      const countAllowedCalls = async (addresses) => {
        let allowedCount = 0;
        for (let index = 0; index < 24; index++) {
          const headers = { 'mcp-name': 'send', 'x-test-address': addresses[index % addresses.length] };
          const { status } = await sendRequest(gateway.port, '/mcp', { json: {}, headers });
          if (status === 200) allowedCount++;
        }
        return allowedCount;
      };
      expect(await countAllowedCalls([1, 2, 3, 4, 5, 6].map((host) => `2001:db8:1:2::${host}`))).toBe(20);
      expect(await countAllowedCalls(['2001:db8:1:3::1'])).toBe(20);
      expect(await countAllowedCalls(['192.0.2.7', '::ffff:192.0.2.7'])).toBe(20);
      expect(await countAllowedCalls(['::ffff:192.0.2.8'])).toBe(20);
    } finally {
      toolServer.close();
      await Promise.all([gateway?.stop(), toolcap.stop()]);
    }
  },
);
