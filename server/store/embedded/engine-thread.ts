import { on } from 'node:events';
import { Worker } from 'node:worker_threads';
import { resolvePackagePath } from '../../../proto/typescript/package-root';
import type { LuaEngine } from './lua-engine';

const WORKER_PATH = resolvePackagePath('dist/server/store/embedded/engine-worker.js');

/** `engineCount` Lua engines on a worker thread, each with an equal share of `maxKeys`. Requests run in order. */
export class EngineThread {
  private readonly worker: Worker;
  private readonly replies: AsyncIterator<unknown[], undefined>;

  constructor(
    readonly maxKeys: number,
    engineCount: number,
  ) {
    this.worker = new Worker(WORKER_PATH, {
      workerData: { maxKeys: Math.ceil(maxKeys / engineCount), engineCount },
      resourceLimits: { maxYoungGenerationSizeMb: 2 },
    });
    this.replies = on(this.worker, 'message', { close: ['exit'] });
  }

  /** An error, such as out of memory, terminates the thread. */
  async runScript(engineIndex: number, ...request: Parameters<LuaEngine['runScript']>): Promise<Buffer> {
    this.worker.postMessage([engineIndex, ...request]);
    const { value } = await this.replies.next();
    if (!value) throw new Error('the Lua engine has stopped');
    return Buffer.from(value[0] as Uint8Array);
  }

  close(): void {
    void this.worker.terminate();
  }
}
