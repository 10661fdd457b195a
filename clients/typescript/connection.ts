import { isIP } from 'node:net';
import { checkServerIdentity } from 'node:tls';
import {
  Client,
  Metadata,
  connectivityState,
  credentials,
  type ChannelCredentials,
  type ChannelOptions,
  type ClientDuplexStream,
  type MethodDefinition,
} from '@grpc/grpc-js';
import { STREAM_ID_METADATA_KEY } from '../../proto/typescript/call-reference';
import { validateFieldNames, type FieldNames } from '../../proto/typescript/fields';
import { addAbortCallback } from './abort';
import { createInvalidArgumentError, convertGrpcError } from './errors';

/** Certificates and keys are PEM contents, not file paths. */
export interface TlsOptions {
  /** The CA certificate that verifies the server. Default: Node's trusted CAs. */
  ca?: string | Buffer;
  /** The client certificate for mutual TLS. Requires `key`. */
  cert?: string | Buffer;
  key?: string | Buffer;
  /** The name to verify in the server's certificate. Default: the host in `address`. */
  serverName?: string;
}

export type ClientMethod<Request, Response> = Pick<
  MethodDefinition<Request, Response>,
  'path' | 'requestSerialize' | 'responseDeserialize'
>;

export interface ConnectionOptions {
  /** `HOST:PORT` or `unix:PATH`. */
  address: string;
  token?: string;
  tls?: boolean | TlsOptions;
}

const TLS_OPTIONS: FieldNames<TlsOptions> = { ca: true, cert: true, key: true, serverName: true };
const ADDRESS_PATTERN = /^(unix:.+|(\[[\da-f:.]+\]|[^\s:/]+):\d{1,5})$/i;
const TOKEN_PATTERN = /^[ -~]*$/;

const CHANNEL_OPTIONS: ChannelOptions = {
  'grpc.enable_channelz': 0,
  'grpc.use_local_subchannel_pool': 1,
  'grpc.max_receive_message_length': -1,
  // One batch of decisions with receipts exceeds HTTP/2's default window of 64 KiB.
  'grpc-node.flow_control_window': 1024 * 1024,
  'grpc.initial_reconnect_backoff_ms': 50,
  'grpc.max_reconnect_backoff_ms': 500,
  'grpc.dns_min_time_between_resolutions_ms': 1000,
  'grpc.keepalive_time_ms': 10_000,
  'grpc.keepalive_timeout_ms': 10_000,
  // A retry policy from DNS would charge calls twice. A proxy from the environment would see the token.
  'grpc.service_config_disable_resolution': 1,
  'grpc.enable_http_proxy': 0,
};

/**
 * Sent as the SNI name in place of an IP address, which grpc-js would send although TLS and Node forbid it.
 */
const PLACEHOLDER_SERVER_NAME = 'unnamed.invalid';

function extractIpAddress(address: string): string | undefined {
  const host = address.replace(/:\d+$/, '').replace(/^\[(.*)\]$/, '$1');
  return isIP(host) ? host : undefined;
}

/** `serverName`, if set, replaces the address's host name in certificate verification. */
function createTlsCredentials(
  { ca, cert, key }: TlsOptions,
  serverName: string | undefined,
): ChannelCredentials {
  const convertToBuffer = (pem: string | Buffer | undefined) => (pem === undefined ? null : Buffer.from(pem));
  if (ca !== undefined && !ca.includes('-----BEGIN')) {
    throw createInvalidArgumentError('the TLS CA certificate must be PEM-encoded');
  }
  try {
    return credentials.createSsl(convertToBuffer(ca), convertToBuffer(key), convertToBuffer(cert), {
      checkServerIdentity: (host, certificate) => checkServerIdentity(serverName ?? host, certificate),
    });
  } catch (error) {
    throw createInvalidArgumentError(
      `the TLS certificate and key must be a matching PEM-encoded pair: ${(error as Error).message}`,
    );
  }
}

/** A gRPC channel to one server. It connects on first use and reconnects automatically. */
export class Connection {
  private readonly metadata = new Metadata();
  private readonly createGrpcClient: () => Client;
  private grpcClient: Client;
  private readonly readyCallbacks = new Set<() => void>();

  constructor({ address, token, tls }: ConnectionOptions) {
    if (!ADDRESS_PATTERN.test(address)) {
      throw createInvalidArgumentError('address must be HOST:PORT or unix:PATH');
    }
    // Validated here because the error from grpc-js would include the token.
    if (token && !TOKEN_PATTERN.test(token)) {
      throw createInvalidArgumentError('token must be printable ASCII, with no line break');
    }
    if (token) this.metadata.set('authorization', `Bearer ${token}`);

    const tlsOptions = tls === true ? {} : tls || undefined;
    const validationError = tlsOptions && validateFieldNames('tls', tlsOptions, TLS_OPTIONS);
    if (validationError) throw createInvalidArgumentError(validationError);
    const serverName = tlsOptions && (tlsOptions.serverName ?? extractIpAddress(address));
    const channelCredentials = tlsOptions
      ? createTlsCredentials(tlsOptions, serverName)
      : credentials.createInsecure();
    const options = { ...CHANNEL_OPTIONS };
    if (serverName) {
      options['grpc.ssl_target_name_override'] = isIP(serverName) ? PLACEHOLDER_SERVER_NAME : serverName;
    }
    this.createGrpcClient = () => new Client(address, channelCredentials, options);
    this.grpcClient = this.createGrpcClient();
  }

  get isReady(): boolean {
    return this.grpcClient.getChannel().getConnectivityState(false) === connectivityState.READY;
  }

  /** Calls `callback` when the channel is ready or closed. Duplicate registrations are ignored. */
  notifyWhenReady(callback: () => void): void {
    if (this.readyCallbacks.has(callback)) return;
    this.readyCallbacks.add(callback);
    this.grpcClient.waitForReady(Infinity, () => {
      this.readyCallbacks.delete(callback);
      callback();
    });
  }

  openStream<Request, Response>(
    method: ClientMethod<Request, Response>,
    streamId: string,
  ): ClientDuplexStream<Request, Response> {
    const { path, requestSerialize, responseDeserialize } = method;
    const metadata = this.metadata.clone();
    metadata.set(STREAM_ID_METADATA_KEY, streamId);
    return this.grpcClient.makeBidiStreamRequest(path, requestSerialize, responseDeserialize, metadata);
  }

  async callUnary<Request, Response>(
    method: MethodDefinition<Request, Response>,
    request: Request,
    timeoutMs: number,
    signal?: AbortSignal,
  ): Promise<Response> {
    signal?.throwIfAborted();
    return new Promise((resolve, reject) => {
      const call = this.grpcClient.makeUnaryRequest(
        method.path,
        method.requestSerialize,
        method.responseDeserialize,
        request,
        this.metadata,
        { deadline: Date.now() + timeoutMs },
        (error, response) => {
          removeAbortCallback?.();
          if (signal?.aborted) reject(signal.reason as Error);
          else if (error) reject(convertGrpcError({ code: error.code, message: error.details }));
          else resolve(response!);
        },
      );
      const removeAbortCallback = signal && addAbortCallback(signal, () => call.cancel());
    });
  }

  /** Replaces an unresponsive channel. Its open streams remain until its next keepalive ping. */
  reconnect(): void {
    this.grpcClient.close();
    this.grpcClient = this.createGrpcClient();
  }

  close(): void {
    this.grpcClient.close();
  }
}
