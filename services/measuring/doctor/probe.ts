// Runs doctor's node in a child process, and replaces the child whenever a step hangs or crashes it.
import type { ChildProcess } from 'node:child_process';
import { FarbufError } from '../../../core/index.js';
import type { OpenOptions } from '../../node.js';
import { CHILD_COMMANDS, endChild, endWithThisProcess, forkCommand, hasExited } from '../processes.js';
import type { Examiner, Message, PluginStep, Started, Step } from './examiner.js';

export const STEP_TIMEOUT_MS = 20_000;

/** The timeout for starting farbuf itself. It is long because a busy machine can be slow. */
const START_MS = 60_000;
const KEPT_STDERR = 4096;
const SHOWN_LINES = 12;

/** The error for a child process that hung or died, as opposed to an error that the child reported. */
class ChildFailure extends FarbufError {}

class Child {
  /** The plugin that the child last began to load. It gets the blame if the child hangs or dies while starting. */
  loading?: PluginStep;
  ended?: ChildFailure;
  readonly ready: Promise<unknown>;
  readonly #process: ChildProcess;
  readonly #deadlineMs: number;
  #stderr = '';
  #timer?: NodeJS.Timeout;
  #pending?: { resolve(value: unknown): void; reject(error: unknown): void };

  constructor(deadlineMs: number, env?: NodeJS.ProcessEnv) {
    this.#deadlineMs = deadlineMs;
    this.#process = forkCommand(CHILD_COMMANDS.doctorProbe, { env, stdio: ['ignore', 'ignore', 'pipe', 'ipc'] });
    this.#process.stderr
      ?.setEncoding('utf8')
      .on('data', (text) => (this.#stderr = (this.#stderr + text).slice(-KEPT_STDERR)));
    this.#process.on('message', (message: Message) => this.#receive(message));
    this.#process.on('error', (error) => this.kill(new ChildFailure('IO', `its process failed (${error.message})`)));
    this.#process.on('exit', (code, signal) => {
      const how = signal ? `crashed with ${signal}` : `ended its process with code ${code}`;
      // Wait briefly before reporting the exit, since the child's last stderr output may still be in the pipe.
      if (!this.ended)
        this.#arm(100, () => new ChildFailure('INTERNAL', [`it ${how}`, ...this.#stderrLines()].join('\n')));
    });
    endWithThisProcess(this.#process);
    this.ready = this.#reply(START_MS);
  }

  ask(step: Step, args: unknown[]): Promise<unknown> {
    if (this.ended) return Promise.reject(this.ended);
    this.#stderr = '';
    this.#process.send({ step, args }, () => {});
    return this.#reply(step === 'start' ? START_MS : this.#deadlineMs);
  }

  /** Ends the child without waiting for it, since a process that is stuck in a driver may take long to die. */
  kill(why = new ChildFailure('ABORTED', 'it was stopped')): void {
    if (this.ended) return;
    this.ended = why;
    clearTimeout(this.#timer);
    void endChild(this.#process);
    this.#process.stderr?.destroy();
    if (this.#process.connected) this.#process.disconnect();
    this.#process.unref();
    this.#pending?.reject(why);
  }

  #stderrLines(): string[] {
    return this.#stderr
      .split('\n')
      .filter((line) => line.trim())
      .slice(0, SHOWN_LINES);
  }

  #reply(milliseconds: number): Promise<unknown> {
    this.#expectWithin(milliseconds);
    return new Promise((resolve, reject) => (this.#pending = { resolve, reject }));
  }

  #expectWithin(milliseconds: number): void {
    if (hasExited(this.#process)) return;
    this.#arm(milliseconds, () => new ChildFailure('TIMEOUT', `it did not finish within ${milliseconds / 1000} s`));
  }

  #arm(milliseconds: number, why: () => ChildFailure): void {
    clearTimeout(this.#timer);
    this.#timer = setTimeout(() => this.kill(why()), milliseconds);
  }

  #receive(message: Message): void {
    if (this.ended) return;
    if (message.type === 'plugin') {
      this.loading = message.step;
      // The first plugin is built in. Allow it the long timeout, since the node itself may still be starting.
      return this.#expectWithin(message.step.index === 0 ? START_MS : this.#deadlineMs);
    }
    if (!hasExited(this.#process)) clearTimeout(this.#timer);
    if (message.type === 'error')
      this.#pending?.reject(new FarbufError(message.code ?? 'INTERNAL', message.reason, { fix: message.fix }));
    else this.#pending?.resolve(message.type === 'result' ? message.value : undefined);
  }
}

export class Probe {
  /** The plugins whose set-up hung or crashed. Later child processes do not load them. */
  readonly failedPlugins: (PluginStep & { reason: string })[];
  readonly #env?: NodeJS.ProcessEnv;
  #child?: Child;
  #started?: Started;

  constructor(
    private readonly options: OpenOptions,
    private readonly deadlineMs: number,
    { env, after }: { env?: NodeJS.ProcessEnv; after?: Probe } = {},
  ) {
    this.#env = env;
    this.failedPlugins = [...(after?.failedPlugins ?? [])];
  }

  /** Starts a child process with a node unless one is running. Returns the node's URL and plugins. */
  async start(): Promise<Started> {
    while (!this.#started || this.#child?.ended) {
      const child = (this.#child = new Child(this.deadlineMs, this.#env));
      this.#started = undefined;
      try {
        await child.ready;
        const skipped = this.failedPlugins.map(({ index }) => index);
        this.#started = (await child.ask('start', [this.options, skipped])) as Started;
      } catch (error) {
        child.kill();
        if (!(error instanceof ChildFailure) || !child.loading?.index) throw error;
        this.failedPlugins.push({ ...child.loading, reason: error.reason });
      }
    }
    return this.#started;
  }

  async ask<S extends Exclude<Step, 'start'>>(
    step: S,
    ...args: Parameters<Examiner[S]>
  ): Promise<Awaited<ReturnType<Examiner[S]>>> {
    await this.start();
    return (await this.#child?.ask(step, args)) as Awaited<ReturnType<Examiner[S]>>;
  }

  /** Why the child process ended. Undefined if it has not. */
  get ended(): ChildFailure | undefined {
    return this.#child?.ended;
  }

  /** Stops the child, after giving its plugins a limited time to clean up. */
  async stop(): Promise<void> {
    if (this.#started) await this.#child?.ask('close', []).catch(() => {});
    this.#child?.kill();
  }
}
