// The proxy listener. It is imported only if the rules file has a `proxy` section.
import type { ServerOptions } from 'node:http';
import type { Logger } from 'pino';
import { HTTP_SERVER_OPTIONS } from '../api/http/server';
import { isLoopback, type Address } from '../api/listen/address';
import type { Listener } from '../api/listen/bind';
import { startHttpListener } from '../api/listen/http-listener';
import type { Limiter } from '../limiter/limiter';
import type { MetricRegistry } from '../observability/metrics/metric-registry';
import type { Tracing } from '../observability/tracing/tracing';
import { ProxyMetrics } from '../proxy/http/proxy-metrics';
import { ProxyServer } from '../proxy/http/proxy-server';
import { RoutingTableBuilder } from '../proxy/http/routing-table';
import type { ProxyConfig } from '../rules/proxy-config';
import { assertAuthenticatedListener, readToken, type AccessControl } from './access-control';
import type { ServiceConfig } from './config';

const SERVER_OPTIONS: ServerOptions = {
  keepAliveTimeout: HTTP_SERVER_OPTIONS.keepAliveTimeout,
  maxHeaderSize: 64 * 1024,
  requestTimeout: 120_000,
  // TCP keepalive detects a client that disappears during an idle stream.
  keepAlive: true,
  keepAliveInitialDelay: 60_000,
};

export interface ProxyDependencies {
  readonly config: ServiceConfig;
  readonly accessControl: AccessControl;
  readonly limiter: Limiter;
  readonly registry: MetricRegistry;
  readonly log: Logger;
  readonly tracing: Tracing | undefined;
}

export class ProxyListener {
  private readonly server: ProxyServer;
  private readonly tableBuilder: RoutingTableBuilder;
  private listener: Listener | undefined;

  constructor(
    private readonly bindAddress: Address,
    private readonly dependencies: ProxyDependencies,
  ) {
    const { accessControl, limiter, registry, log, tracing } = dependencies;
    const metrics = new ProxyMetrics(registry);
    this.server = new ProxyServer(limiter, metrics.getRouteMetrics(''), log, tracing);
    this.tableBuilder = new RoutingTableBuilder({
      limiter,
      log,
      registry,
      metrics,
      readToken,
      authenticateGateway: accessControl.authenticators.decision,
      isLoopbackOnly: isLoopback(bindAddress),
    });
  }

  get address(): string | undefined {
    return this.listener?.address;
  }

  /** Throws if `proxyConfig` cannot be served. Otherwise returns the function that activates it. */
  async prepareConfig(proxyConfig: ProxyConfig | undefined): Promise<() => void> {
    const { bindAddress: address, server } = this;
    const { config, accessControl, log } = this.dependencies;
    if (proxyConfig?.identity.headerName) {
      assertAuthenticatedListener(
        'proxy',
        address,
        config,
        accessControl.authenticators.decision !== undefined,
      );
    }
    const table = proxyConfig && (await this.tableBuilder.buildTable(proxyConfig, server.table));
    if (table && !this.listener) {
      this.listener = await startHttpListener(
        (request, response) => void server.handleRequest(request, response),
        { address, flag: '--proxy', serverOptions: SERVER_OPTIONS, certificates: accessControl.certificates },
      );
      log.info({ proxy: this.listener.address }, 'the proxy is listening');
    }
    return () => {
      server.table = table;
    };
  }

  async drain(): Promise<void> {
    const connectionsClosed = this.listener?.drain();
    // The second pass is for requests that arrived on an open connection during the first.
    for (const pendingWork of [undefined, connectionsClosed]) {
      await pendingWork;
      await this.server.drainRequests();
      await this.tableBuilder.closeHandlers();
      await this.server.flushSettlements();
    }
  }
}
