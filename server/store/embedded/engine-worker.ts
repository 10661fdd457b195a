// The entry point of an EngineThread's worker.
import { parentPort, workerData } from 'node:worker_threads';
import { startLuaEngine, type LuaEngine } from './lua-engine';

type Request = [engineIndex: number, ...Parameters<LuaEngine['runScript']>];

const { maxKeys, engineCount } = workerData as { maxKeys: number; engineCount: number };

void Promise.all(Array.from({ length: engineCount }, () => startLuaEngine(maxKeys))).then((engines) => {
  parentPort!.on('message', ([engineIndex, ...request]: Request) => {
    parentPort!.postMessage(engines[engineIndex]!.runScript(...request));
  });
});
