import { WireType, type BinaryReader } from '@bufbuild/protobuf/wire';
import type { MethodDefinition } from '@grpc/grpc-js';
import { loadSync } from '@grpc/proto-loader';
import {
  RateLimitDescriptor,
  type RateLimitRequest,
  RateLimitResponse,
} from '../../../proto/typescript/generated/envoy/service/ratelimit/v3/rls';
import { resolvePackagePath } from '../../../proto/typescript/package-root';
import { decodeRepeatedField, encodeMessage, readMessage } from '../../../proto/typescript/wire';
import { MAX_GROUP_MEMBERS } from '../../limiter/call-group';
import type { Limiter } from '../../limiter/limiter';
import { MalformedRequestError } from '../gateway/fields';
import { parseDescriptors } from './request';
import { buildEnvoyResponse, buildMalformedResponse } from './response';

const DOMAIN_FIELD_NUMBER = 1;
const DESCRIPTORS_FIELD_NUMBER = 2;
const HITS_ADDEND_FIELD_NUMBER = 3;
/** A sentinel for invalid protobuf, which must get a refusal instead of grpc-js's deserialization error. */
const UNDECODABLE_REQUEST: RateLimitRequest = {};

const packageDefinition = loadSync(resolvePackagePath('proto/envoy/service/ratelimit/v3/rls.proto'));
const serviceDefinition = packageDefinition['envoy.service.ratelimit.v3.RateLimitService'] as unknown as {
  ShouldRateLimit: MethodDefinition<RateLimitRequest, RateLimitResponse>;
};

const readDescriptor = (reader: BinaryReader): RateLimitDescriptor =>
  readMessage(RateLimitDescriptor, reader, reader.uint32());

/** Unlike the generated decoder, truncates an oversized request one descriptor past `MAX_GROUP_MEMBERS`. */
function decodeRequest(bytes: Buffer): RateLimitRequest {
  let domain = '';
  let hitsAddend = 0;
  const readScalarField = (reader: BinaryReader, number: number, wireType: WireType): boolean => {
    if (number === DOMAIN_FIELD_NUMBER && wireType === WireType.LengthDelimited) domain = reader.string();
    else if (number === HITS_ADDEND_FIELD_NUMBER && wireType === WireType.Varint)
      hitsAddend = reader.uint32();
    else return false;
    return true;
  };
  try {
    const { entries } = decodeRepeatedField(
      bytes,
      DESCRIPTORS_FIELD_NUMBER,
      MAX_GROUP_MEMBERS,
      readDescriptor,
      readScalarField,
    );
    return { domain, descriptors: entries, hitsAddend };
  } catch {
    return UNDECODABLE_REQUEST;
  }
}

/** The server side uses the generated codecs, which avoid proto-loader's extra copy of each message. */
export const envoyService: typeof serviceDefinition = {
  ShouldRateLimit: {
    ...serviceDefinition.ShouldRateLimit,
    requestDeserialize: decodeRequest,
    responseSerialize: (response) => encodeMessage(RateLimitResponse, response),
  },
};

/** Never rejects, because Envoy fails open when its rate limit service returns an error. */
export async function handleRateLimitRequest(
  limiter: Limiter,
  request: RateLimitRequest,
  deadlineMs?: number,
  traceparent?: string,
): Promise<RateLimitResponse> {
  try {
    if (request === UNDECODABLE_REQUEST) {
      throw new MalformedRequestError('the request is not a RateLimitRequest');
    }
    const { response, error } = await limiter.decideGroup(
      parseDescriptors(request, limiter.rules),
      deadlineMs,
      traceparent,
    );
    return error ? buildMalformedResponse(request, error.message) : buildEnvoyResponse(response);
  } catch (error) {
    limiter.recordInvalidCall();
    return buildMalformedResponse(request, (error as Error).message);
  }
}
