// Runs the Lua program on one connection: by FCALL while Redis permits it, because a function library stays
// initialized between calls, and otherwise by EVALSHA.
import type { KeyBuilder } from '../keys';
import { LIBRARY, LIBRARY_NAME, LIBRARY_PREFIX, SCRIPT, SCRIPT_SHA } from '../protocol/script-builder';
import { runPreflight } from './preflight';
import type { ScriptArgs, ScriptCallOptions } from './script-client';

/** `isImporting` sends ASKING first. */
export type CommandSender = (
  command: string,
  operands: (string | Buffer)[],
  isImporting?: boolean,
) => Promise<unknown>;

const NOT_LOADED_PATTERN = /^ERR Function not found/;
/** The server or the ACL has no FCALL or FUNCTION command. */
const DENIED_PATTERN = /^(?:NOPERM|ERR unknown command) .*['`](?:fcall|function)\b/i;
/** While Redis rejects writes it rejects every FCALL, but it still runs a script that only reads or deletes. */
const WRITES_REJECTED_PATTERN = /^(?:OOM|READONLY|NOREPLICAS|MISCONF) /;
/** Redis returns these errors before the function starts, so a retry cannot charge twice. */
const FALLBACK_PATTERNS = [NOT_LOADED_PATTERN, DENIED_PATTERN, WRITES_REJECTED_PATTERN];

const LIBRARY_NAME_GLOB = LIBRARY_PREFIX + '[0-9a-f]'.repeat(SCRIPT_SHA.length);

const buildOperands = (name: string, keys: readonly string[], args: ScriptArgs): (string | Buffer)[] =>
  ([name, `${keys.length}`] as (string | Buffer)[]).concat(keys, args);

export class ScriptRunner {
  /** `denied` lasts until the next connection, because Redis logs each denied command. */
  private functionState: 'inactive' | 'activating' | 'active' | 'denied' = 'inactive';
  private shouldDeleteOtherLibraries = true;

  constructor(
    private readonly sendCommand: CommandSender,
    private readonly keys: KeyBuilder,
  ) {}

  /** Call it on each new connection, which may have another server or ACL. */
  resetState(): void {
    this.functionState = 'inactive';
  }

  /** Switches to FCALL if that is possible now, and loads the library if necessary. Never rejects. */
  async activateFunction(): Promise<void> {
    if (this.functionState !== 'inactive') return;
    this.functionState = 'activating';
    try {
      await this.verifyFunction().catch(async (error: unknown) => {
        if (!NOT_LOADED_PATTERN.test((error as Error).message)) throw error;
        await this.loadLibrary();
        await this.verifyFunction();
      });
      this.functionState = 'active';
      this.shouldDeleteOtherLibraries = false;
    } catch (error) {
      this.functionState = DENIED_PATTERN.test((error as Error).message) ? 'denied' : 'inactive';
    }
  }

  async runProgram(
    keys: readonly string[],
    args: ScriptArgs,
    options?: ScriptCallOptions,
    isImporting = false,
  ): Promise<Buffer> {
    if (this.functionState === 'active') {
      try {
        return await this.callFunction(keys, args, isImporting);
      } catch (error) {
        if (!FALLBACK_PATTERNS.some((pattern) => pattern.test((error as Error).message))) throw error;
        this.functionState = 'inactive';
        options?.onResend();
      }
    }
    return this.evaluateScript(keys, args, options, isImporting);
  }

  async evaluateScript(
    keys: readonly string[],
    args: ScriptArgs,
    options?: ScriptCallOptions,
    isImporting = false,
  ): Promise<Buffer> {
    const operands = buildOperands(SCRIPT_SHA, keys, args);
    try {
      return (await this.sendCommand('evalsha', operands, isImporting)) as Buffer;
    } catch (error) {
      // NOSCRIPT means that the script did not start, so a retry is safe. EVAL also caches the script.
      if (!(error as Error).message.startsWith('NOSCRIPT ')) throw error;
      options?.onResend();
      return (await this.sendCommand('eval', operands.with(0, SCRIPT), isImporting)) as Buffer;
    }
  }

  private callFunction(keys: readonly string[], args: ScriptArgs, isImporting = false): Promise<Buffer> {
    const operands = buildOperands(LIBRARY_NAME, keys, args);
    return this.sendCommand('fcall', operands, isImporting) as Promise<Buffer>;
  }

  private async verifyFunction(): Promise<void> {
    const { deniedCommands } = await runPreflight((keys, args) => this.callFunction(keys, args), this.keys);
    if (deniedCommands.length > 0) throw new Error(`a function may not run ${deniedCommands.join(', ')}`);
  }

  private async loadLibrary(): Promise<void> {
    // Another replica may have just loaded it. The name contains the source's hash, so REPLACE changes nothing.
    await this.sendCommand('function', ['LOAD', 'REPLACE', LIBRARY]);
    // The ACL may permit only the loading.
    if (this.shouldDeleteOtherLibraries) await this.deleteOtherLibraries().catch(() => undefined);
  }

  /**
   * Libraries outlive their releases. A replica that still uses one falls back to EVALSHA and loads it again, and
   * deletes none in turn, because only a replica that has not yet used FCALL does.
   */
  private async deleteOtherLibraries(): Promise<void> {
    const libraries = await this.sendCommand('function', ['LIST', 'LIBRARYNAME', LIBRARY_NAME_GLOB]);
    for (const fields of libraries as unknown[][]) {
      const name = String(fields[fields.map(String).indexOf('library_name') + 1]);
      if (name !== LIBRARY_NAME) await this.sendCommand('function', ['DELETE', name]);
    }
  }
}
