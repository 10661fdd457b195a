// The only module that imports wasmoon. Its JavaScript bridge truncates strings at NUL, so this uses the C API.
import { readFileSync } from 'node:fs';
import { MAX_BYTES_PER_CODE_UNIT } from '../../../proto/typescript/messages';
import { resolvePackagePath } from '../../../proto/typescript/package-root';
import { EMBEDDED_PROGRAM } from '../protocol/script-builder';

interface LuaWasmModule {
  HEAPU8: Uint8Array;
  _malloc(size: number): number;
  _free(pointer: number): void;
  _lua_pushvalue(state: number, index: number): void;
  _lua_pushnumber(state: number, value: number): void;
  _lua_pushlstring(state: number, pointer: number, length: number): void;
  _lua_pcallk(state: number, args: number, results: number, handler: 0, context: 0, continuation: 0): number;
  _lua_tolstring(state: number, index: number, lengthPointer: number): number;
  _lua_tonumberx(state: number, index: number, isNumberPointer: 0): number;
  _lua_settop(state: number, index: number): void;
}

/** The functions of change-log.lua. */
export interface ChangeLog {
  /** Returns the changes that scripts have made since the last call. */
  takeChanges(): Buffer;
  applyChanges(changes: Uint8Array): void;
  /** Frees expired keys, if that is due. Call it only after all outstanding changes are applied. */
  sweepKeys(nowMs: number): void;
  deleteAllKeys(): void;
}

/** The key names at one time. Lua cannot resume the traversal of a table after an insertion. */
export interface KeySnapshot {
  /** Removes and returns up to `keyCount` names. */
  takeKeys(keyCount: number): string[];
  release(): void;
}

export interface LuaEngine {
  runScript(keys: readonly string[], args: readonly (string | Uint8Array)[], nowMs: number): Buffer;
  snapshotKeys(): KeySnapshot;
  /** Starts recording the script's writes. Call it at most once. */
  startChangeLog(): ChangeLog;
  close(): void;
}

/** Called after a script call in which `keyCount` new keys did not fit in `maxKeys`. */
export type RejectedKeysObserver = (keyCount: number) => void;

const LENGTH_BYTES = 4;

/** Starts a Lua interpreter that runs the script on redis-emulation.lua. */
export async function startLuaEngine(
  maxKeys: number,
  onKeysRejected?: RejectedKeysObserver,
): Promise<LuaEngine> {
  const { LuaFactory } = await import('wasmoon');
  const { global } = await new LuaFactory().createEngine({ injectObjects: false, enableProxy: false });
  const wasm = global.lua.module as unknown as LuaWasmModule;
  const state = global.address;

  let heap = Buffer.from(wasm.HEAPU8.buffer);
  /** Growing the WebAssembly memory detaches `heap`. */
  const getHeap = (): Buffer => (heap.length > 0 ? heap : (heap = Buffer.from(wasm.HEAPU8.buffer)));
  let scratch = { pointer: 0, size: 0 };

  function reserveScratch(size: number): number {
    if (size > scratch.size) {
      wasm._free(scratch.pointer);
      scratch = { pointer: wasm._malloc(size * 2), size: size * 2 };
    }
    return scratch.pointer;
  }

  function pushStringArrays(...arrays: (readonly (string | Uint8Array)[])[]): void {
    let maxBytes = 0;
    for (const array of arrays) {
      maxBytes += LENGTH_BYTES;
      for (const item of array) maxBytes += LENGTH_BYTES + item.length * MAX_BYTES_PER_CODE_UNIT;
    }
    const start = reserveScratch(maxBytes);
    const bytes = getHeap();
    let offset = start;
    for (const array of arrays) {
      offset = bytes.writeUInt32LE(array.length, offset);
      for (const item of array) {
        const itemOffset = offset + LENGTH_BYTES;
        if (typeof item !== 'string') bytes.set(item, itemOffset);
        const length = typeof item === 'string' ? bytes.write(item, itemOffset) : item.length;
        offset = bytes.writeUInt32LE(length, offset) + length;
      }
    }
    wasm._lua_pushlstring(state, start, offset - start);
  }

  function popBytes(): Buffer {
    const lengthPointer = reserveScratch(LENGTH_BYTES);
    const start = wasm._lua_tolstring(state, -1, lengthPointer);
    const bytes = Buffer.from(getHeap().subarray(start, start + getHeap().readUInt32LE(lengthPointer)));
    wasm._lua_settop(state, -2);
    return bytes;
  }

  function callFunction(argumentCount: number, resultCount: number): void {
    if (wasm._lua_pcallk(state, argumentCount, resultCount, 0, 0, 0) !== 0) {
      throw new Error(popBytes().toString());
    }
  }

  function loadFile(name: string): void {
    global.loadString(
      readFileSync(resolvePackagePath(`server/store/embedded/${name}.lua`), 'utf8'),
      `=${name}`,
    );
  }

  /** The results stay on the Lua stack. Returns their indexes. */
  function callChunk(argumentCount: number, resultCount: number): number[] {
    callFunction(argumentCount, resultCount);
    return Array.from({ length: resultCount }, (_, i) => global.getTop() - resultCount + 1 + i);
  }

  loadFile('redis-emulation');
  global.pushValue(EMBEDDED_PROGRAM);
  wasm._lua_pushnumber(state, maxKeys);
  const [runIndex, keyspaceIndex] = callChunk(2, 2) as [number, number];
  loadFile('key-snapshots');
  wasm._lua_pushvalue(state, keyspaceIndex);
  const [snapshotIndex, takeKeysIndex, releaseIndex] = callChunk(1, 3) as [number, number, number];
  let snapshotCount = 0;

  function callWithNumbers(functionIndex: number, args: number[], resultCount: number): void {
    wasm._lua_pushvalue(state, functionIndex);
    for (const arg of args) wasm._lua_pushnumber(state, arg);
    callFunction(args.length, resultCount);
  }

  function snapshotKeys(): KeySnapshot {
    const snapshotId = ++snapshotCount;
    callWithNumbers(snapshotIndex, [snapshotId], 0);
    return {
      takeKeys(keyCount) {
        callWithNumbers(takeKeysIndex, [snapshotId, keyCount], 1);
        const bytes = popBytes();
        const keys: string[] = [];
        for (let offset = 0; offset < bytes.length;) {
          const start = offset + LENGTH_BYTES;
          keys.push(bytes.toString('utf8', start, (offset = start + bytes.readUInt32LE(offset))));
        }
        return keys;
      },
      release: () => callWithNumbers(releaseIndex, [snapshotId], 0),
    };
  }

  function startChangeLog(): ChangeLog {
    loadFile('change-log');
    wasm._lua_pushvalue(state, keyspaceIndex);
    const [takeIndex, applyIndex, sweepIndex, deleteAllIndex] = callChunk(1, 4);
    return {
      takeChanges() {
        wasm._lua_pushvalue(state, takeIndex!);
        callFunction(0, 1);
        return popBytes();
      },
      applyChanges(changes) {
        const pointer = reserveScratch(changes.length);
        getHeap().set(changes, pointer);
        wasm._lua_pushvalue(state, applyIndex!);
        wasm._lua_pushlstring(state, pointer, changes.length);
        callFunction(1, 0);
      },
      sweepKeys: (nowMs) => callWithNumbers(sweepIndex!, [nowMs], 0),
      deleteAllKeys: () => callWithNumbers(deleteAllIndex!, [], 0),
    };
  }

  return {
    runScript(keys, args, nowMs) {
      wasm._lua_pushvalue(state, runIndex);
      pushStringArrays(keys, args);
      wasm._lua_pushnumber(state, nowMs);
      callFunction(2, 2);
      const rejectedKeyCount = wasm._lua_tonumberx(state, -1, 0);
      wasm._lua_settop(state, -2);
      const reply = popBytes();
      if (rejectedKeyCount > 0) onKeysRejected?.(rejectedKeyCount);
      return reply;
    },
    snapshotKeys,
    startChangeLog,
    close: () => global.close(),
  };
}
