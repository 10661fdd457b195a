// clients/generate makes the codecs import these from here. The library exports them through getters, which
// would take a fifth of the time to decode a batch.
import * as wire from '@bufbuild/protobuf/wire';

export import BinaryReader = wire.BinaryReader;
export import BinaryWriter = wire.BinaryWriter;
