import { randomUUID } from 'node:crypto';
import { getParams, isResponse, type Message } from '../../../proto/typescript/mcp/json-rpc';
import { RELATED_TASK_KEY } from '../../../proto/typescript/mcp/refused-task';
import { REVISION_KEY } from '../../../proto/typescript/mcp/revision';
import type { Reservation } from '../../../proto/typescript/reservation';
import { clampTimerDelay } from '../../../proto/typescript/timers';
import { isObject } from '../../../proto/typescript/validation';

const POLL_INTERVAL_MS = 1000;
const TERMINAL_STATUSES = new Set<unknown>(['completed', 'failed', 'cancelled']);
/** In revision 2025-11-25, and in the tasks extension of later revisions. */
const STATUS_METHODS = new Set<unknown>(['notifications/tasks/status', 'notifications/tasks']);

interface RunningTask {
  /** For the next poll, or after `stopPolling` for the end of the lease. */
  timer: NodeJS.Timeout;
  readonly reservation: Reservation;
}

/** The id of the unfinished task that a `tools/call` response contains, if any. */
export function getRunningTaskId({ result }: Message): string | undefined {
  if (!isObject(result)) return undefined;
  // In the tasks extension, the result itself is the task.
  const task = result.resultType === 'task' ? result : result.task;
  const isRunning = isObject(task) && !TERMINAL_STATUSES.has(task.status);
  return isRunning && typeof task.taskId === 'string' ? task.taskId : undefined;
}

/** The id of the task whose terminal status or final result `message` contains, if any. */
function getFinishedTaskId(message: Message): unknown {
  const body = STATUS_METHODS.has(message.method) ? getParams(message) : message.result;
  if (!isObject(body)) return undefined;
  if (TERMINAL_STATUSES.has(body.status)) return body.taskId;
  const relatedTask = Array.isArray(body.content) && isObject(body._meta) && body._meta[RELATED_TASK_KEY];
  return isObject(relatedTask) ? relatedTask.taskId : undefined;
}

const buildPollMeta = (revision: string): object => ({
  [REVISION_KEY]: revision,
  'io.modelcontextprotocol/clientCapabilities': { extensions: { 'io.modelcontextprotocol/tasks': {} } },
});

/**
 * Holds the slot of a call that returned a task until the task ends. It polls the MCP server itself, because
 * status notifications are optional and the client may never ask.
 */
export class TaskMonitor {
  private readonly tasksById = new Map<unknown, RunningTask>();
  /** Followed by the task id, this is the JSON-RPC id of a poll. A client cannot guess it. */
  private readonly pollIdPrefix = `toolcap-poll.${randomUUID()}.`;

  constructor(private readonly onTaskEnd: () => void) {}

  get hasTasks(): boolean {
    return this.tasksById.size > 0;
  }

  watchTask(
    taskId: string,
    sendToServer: (request: Message) => void,
    reservation: Reservation,
    revision: string | undefined,
  ): void {
    void this.finishTask(taskId);
    const request = {
      jsonrpc: '2.0',
      id: this.pollIdPrefix + taskId,
      method: 'tasks/get',
      params: revision === undefined ? { taskId } : { taskId, _meta: buildPollMeta(revision) },
    };
    const timer = setTimeout(() => sendToServer(request), POLL_INTERVAL_MS).unref();
    this.tasksById.set(taskId, { timer, reservation });
  }

  /** Returns false if `message` is not the response to a poll, and must be sent to the client. */
  consumePollResponse(message: Message): boolean {
    if (!isResponse(message) || typeof message.id !== 'string') return false;
    if (!message.id.startsWith(this.pollIdPrefix)) return false;
    const taskId = message.id.slice(this.pollIdPrefix.length);
    // An error means that the server no longer has the task.
    if (!isObject(message.result) || TERMINAL_STATUSES.has(message.result.status))
      void this.finishTask(taskId);
    else this.tasksById.get(taskId)?.timer.refresh();
    return true;
  }

  /** If `message` tells the client that a watched task has ended, resolves when its slot is released. */
  observeMessage(message: Message): Promise<void> | undefined {
    return this.tasksById.size > 0 ? this.finishTask(getFinishedTaskId(message)) : undefined;
  }

  /** For when a poll is not authorized. The slot is held until a terminal status arrives or the lease expires. */
  stopPolling(taskId: unknown): void {
    const task = this.tasksById.get(taskId);
    if (!task) return;
    task.reservation.stopRenewing();
    clearTimeout(task.timer);
    const leaseMs = clampTimerDelay(task.reservation.decision.renewWithinMs);
    task.timer = setTimeout(() => void this.finishTask(taskId), leaseMs).unref();
  }

  finishAllTasks(): void {
    for (const taskId of this.tasksById.keys()) void this.finishTask(taskId);
  }

  /** For when the server can no longer be polled. The tasks may still run, so their leases are left to expire. */
  abandonAllTasks(): void {
    for (const taskId of this.tasksById.keys()) this.removeTask(taskId)?.stopRenewing();
  }

  private finishTask(taskId: unknown): Promise<void> | undefined {
    return this.removeTask(taskId)?.settleCall();
  }

  private removeTask(taskId: unknown): Reservation | undefined {
    const task = this.tasksById.get(taskId);
    if (!task) return undefined;
    this.tasksById.delete(taskId);
    clearTimeout(task.timer);
    this.onTaskEnd();
    return task.reservation;
  }
}
