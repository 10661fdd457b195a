// Serves gRPC reflection. Only debugging tools call it, so its library is loaded by the first call.
import { readFileSync } from 'node:fs';
import { status, type MethodDefinition, type Server, type ServerDuplexStream } from '@grpc/grpc-js';
import type { PackageDefinition } from '@grpc/proto-loader';
import { resolvePackagePath } from '../../../proto/typescript/package-root';
import { decodeRepeatedField } from '../../../proto/typescript/wire';

type ReflectionStream = ServerDuplexStream<unknown, unknown>;
type ReflectionMethod = MethodDefinition<unknown, unknown> & { handleStream(call: ReflectionStream): void };

const METHOD_NAME = 'ServerReflectionInfo';
const METHOD_PATHS = ['v1', 'v1alpha'].map(
  (version) => `/grpc.reflection.${version}.ServerReflection/${METHOD_NAME}`,
);

/** `google.protobuf.FileDescriptorSet.file`. */
const FILE_FIELD_NUMBER = 1;

/** Loads the descriptors that buf writes during the build. Other tools reject the ones from proto-loader. */
function loadDescriptors(): PackageDefinition {
  const descriptorSet = readFileSync(resolvePackagePath('dist/proto/descriptors.binpb'));
  const { entries } = decodeRepeatedField(descriptorSet, FILE_FIELD_NUMBER, Infinity, (reader) =>
    reader.bytes(),
  );
  return { toolcap: { fileDescriptorProtos: entries } } as unknown as PackageDefinition;
}

export function addReflectionService(server: Pick<Server, 'addService'>, serviceNames: string[]): void {
  const methodsByPath = new Map<string, ReflectionMethod>();
  let loadPromise: Promise<void> | undefined;

  async function loadMethods(): Promise<void> {
    const { ReflectionService } = await import('@grpc/reflection');
    new ReflectionService(loadDescriptors(), { services: serviceNames }).addToServer({
      addService(service, handlers) {
        const method = { ...service[METHOD_NAME], handleStream: handlers[METHOD_NAME] } as ReflectionMethod;
        methodsByPath.set(method.path, method);
      },
    });
  }

  for (const path of METHOD_PATHS) {
    const getMethod = () => methodsByPath.get(path)!;
    // grpc-js decodes a message only when the handler reads it, which is after the library has loaded.
    const definition = {
      path,
      requestStream: true,
      responseStream: true,
      requestDeserialize: (bytes) => getMethod().requestDeserialize(bytes),
      responseSerialize: (message) => getMethod().responseSerialize(message),
    } as MethodDefinition<unknown, unknown>;
    const handleStream = (call: ReflectionStream) => {
      (loadPromise ??= loadMethods()).then(
        () => getMethod().handleStream(call),
        (error: unknown) => call.emit('error', { code: status.INTERNAL, details: (error as Error).message }),
      );
    };
    server.addService({ [METHOD_NAME]: definition }, { [METHOD_NAME]: handleStream });
  }
}
