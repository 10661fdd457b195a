// Connects a CallTracker to the limiter and to the upstream of one HTTP request.
import { ToolcapError } from '../../../../clients/typescript/errors';
import type { CallTracker, MessageContext } from '../../../../clients/typescript/mcp/call-tracker';
import type { CatalogSource } from '../../../../clients/typescript/mcp/tool-catalog';
import { getParams } from '../../../../proto/typescript/mcp/json-rpc';
import { mergeObjects } from '../../../../proto/typescript/merge-objects';
import type { Exchange } from '../../http/exchange';
import type { HeaderMap } from '../../http/headers';
import { ZERO_AMOUNTS } from '../zero-amounts';
import { pollTask } from './task-poll';

export function createMessageContext(
  exchange: Exchange,
  headers: HeaderMap,
  tracker: CallTracker,
  catalogSource: CatalogSource,
): MessageContext {
  const { services, route } = exchange;
  return {
    catalogSource,
    async reserveCall(fields) {
      const { response: reservation, error } = await exchange.reserveCall(
        mergeObjects(fields, { amounts: ZERO_AMOUNTS, reserve: false }),
      );
      if (error) throw new ToolcapError(error.code, error.message);
      return reservation;
    },
    sendPoll: (request) =>
      void pollTask(services.dispatcher, route, headers, request).then((response) => {
        if (response) tracker.consumePollResponse(response);
        else tracker.stopPollingTask(getParams(request).taskId);
      }),
  };
}
