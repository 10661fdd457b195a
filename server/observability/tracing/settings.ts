// Reads the OTEL_* variables that select the exporter and the sampler. The SDK reads the others itself.
import { quoteString } from '../../common/format';

const PROTOCOLS = ['http/protobuf', 'http/json', 'grpc'] as const;
const SAMPLER_PATTERN = /^(parentbased_)?(always_on|always_off|traceidratio)$/;

export interface TracingSettings {
  readonly protocol: (typeof PROTOCOLS)[number];
  /** Whether a caller's sampled flag takes precedence over `sampleRatio`. */
  readonly isParentBased: boolean;
  readonly sampleRatio: number;
}

/** An empty variable counts as unset. */
const readVariable = (env: NodeJS.ProcessEnv, name: string): string | undefined =>
  env[name]?.trim() || undefined;

/** The variable for traces takes precedence over the one for all signals. */
const findExporterVariable = (env: NodeJS.ProcessEnv, suffix: string): string | undefined =>
  [`OTEL_EXPORTER_OTLP_TRACES_${suffix}`, `OTEL_EXPORTER_OTLP_${suffix}`].find((name) =>
    readVariable(env, name),
  );

const createVariableError = (env: NodeJS.ProcessEnv, name: string, expected: string): Error =>
  new Error(`${name} must be ${expected}, not ${quoteString(env[name] ?? '')}`);

function readProtocol(env: NodeJS.ProcessEnv): TracingSettings['protocol'] {
  const name = findExporterVariable(env, 'PROTOCOL');
  if (!name) return 'http/protobuf';
  const protocol = PROTOCOLS.find((value) => value === readVariable(env, name)!.toLowerCase());
  if (!protocol) throw createVariableError(env, name, `one of ${PROTOCOLS.join(', ')}`);
  return protocol;
}

function readSampler(env: NodeJS.ProcessEnv): Omit<TracingSettings, 'protocol'> {
  const sampler = readVariable(env, 'OTEL_TRACES_SAMPLER')?.toLowerCase() ?? 'parentbased_always_on';
  const [, parentPrefix, rootSampler] = SAMPLER_PATTERN.exec(sampler) ?? [];
  if (!rootSampler) {
    const expected = 'always_on, always_off or traceidratio, with or without the prefix parentbased_';
    throw createVariableError(env, 'OTEL_TRACES_SAMPLER', expected);
  }
  const sampleRatio =
    rootSampler === 'traceidratio'
      ? Number(readVariable(env, 'OTEL_TRACES_SAMPLER_ARG') ?? 1)
      : Number(rootSampler === 'always_on');
  if (!(sampleRatio >= 0 && sampleRatio <= 1)) {
    throw createVariableError(env, 'OTEL_TRACES_SAMPLER_ARG', 'a number from 0 to 1');
  }
  return { isParentBased: parentPrefix !== undefined, sampleRatio };
}

/** Returns undefined if tracing is off. Throws if a variable is invalid. */
export function readTracingSettings(env: NodeJS.ProcessEnv): TracingSettings | undefined {
  if (readVariable(env, 'OTEL_SDK_DISABLED')?.toLowerCase() === 'true') return undefined;
  const exporters = readVariable(env, 'OTEL_TRACES_EXPORTER')?.toLowerCase().split(/ *, */);
  const endpointName = findExporterVariable(env, 'ENDPOINT');
  if (exporters ? exporters.includes('none') : !endpointName) return undefined;
  if (exporters && !exporters.includes('otlp')) {
    throw createVariableError(env, 'OTEL_TRACES_EXPORTER', 'otlp or none');
  }
  const protocol = readProtocol(env);
  // The SDK would export to localhost instead. The error omits the value, which can contain a password.
  if (endpointName && protocol !== 'grpc') {
    const endpoint = readVariable(env, endpointName)!;
    if (!/^https?:\/\//i.test(endpoint) || !URL.canParse(endpoint))
      throw new Error(`${endpointName} must be an http:// or https:// URL`);
  }
  return { protocol, ...readSampler(env) };
}
