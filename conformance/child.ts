import { spawn, type ChildProcess } from 'node:child_process';
import { fileURLToPath } from 'node:url';
import { isExecutable, measuring } from '../index.js';
import type { End } from './end.js';
import { errorOf } from './outcome.js';
import type { Answer, Call } from './worker.js';

const OUTPUT_KEPT = 4000;
/** The minimum timeout for starting a child process. Loading drivers can take longer than a check's steps. */
const LEAST_START_MS = 60_000;

/** The single-file executable cannot run worker.js by path, so it runs the hidden command `plugin worker`. */
function workerArguments(): string[] {
  return isExecutable() ? ['plugin', 'worker'] : [fileURLToPath(new URL('./worker.js', import.meta.url))];
}

/** A child process that runs one end of the test copies. If a plugin crashes or hangs there, only one check fails. */
export class Child {
  /** The last part of the child's stdout and stderr. */
  output = '';
  readonly #process: ChildProcess;
  readonly #ended: Promise<string>;
  readonly #waiting = new Map<number, (answer: Answer) => void>();
  #lastId = 0;

  constructor(
    readonly role: string,
    private readonly timeout: number,
    env?: NodeJS.ProcessEnv,
  ) {
    const child = (this.#process = spawn(process.execPath, workerArguments(), {
      stdio: ['ignore', 'pipe', 'pipe', 'ipc'],
      serialization: 'advanced',
      env,
    }));
    const keep = (text: string) => (this.output = (this.output + text).slice(-OUTPUT_KEPT));
    for (const stream of [child.stdout!, child.stderr!]) stream.setEncoding('utf8').on('data', keep);
    child.on('message', (answer: Answer) => this.#waiting.get(answer.id)?.(answer));
    this.#ended = new Promise((resolve) => {
      child.on('exit', (code, signal) => resolve(signal ?? `exit code ${code}`));
      child.on('error', ({ message }) => resolve(message));
    });
  }

  async call<Method extends keyof End>(
    method: Method,
    ...args: Parameters<End[Method]>
  ): Promise<Awaited<ReturnType<End[Method]>>> {
    const id = ++this.#lastId;
    const answered = new Promise<Answer>((resolve) => this.#waiting.set(id, resolve));
    this.#send({ id, method, args });
    const limit = method === 'select' || method === 'open' ? Math.max(this.timeout, LEAST_START_MS) : this.timeout;
    const answer = await this.#inTime(`finish "${method}"`, Promise.race([answered, this.#ended]), limit);
    this.#waiting.delete(id);
    if (typeof answer === 'string') throw new Error(`the ${this.role} process died with ${answer}`);
    if (answer.fault) throw errorOf(answer.fault);
    return answer.result as Awaited<ReturnType<End[Method]>>;
  }

  /** Closes the node, and checks that the process then exits by itself. */
  async leave(): Promise<void> {
    await this.call('close');
    this.#send({ id: 0, method: 'leave', args: [] });
    const how = await this.#inTime('exit after its node had closed', this.#ended);
    if (how !== 'exit code 0') throw new Error(`the ${this.role} process died with ${how} after its node had closed`);
  }

  signal(signal: 'SIGSTOP' | 'SIGCONT'): void {
    this.#process.kill(signal);
  }

  /** Asks the child to close its node and exit, and kills the child if it does not. */
  async stop(): Promise<void> {
    await measuring.endChild(this.#process);
    await this.kill();
  }

  async kill(): Promise<void> {
    this.#process.kill('SIGKILL');
    await this.#ended;
    // Destroy the pipes, since a process that a plugin started may still hold them open.
    for (const stream of [this.#process.stdout, this.#process.stderr]) stream?.destroy();
  }

  #send(call: Call): void {
    this.#process.send(call, () => {}); // ignore send errors: `#ended` reports a dead child
  }

  #inTime<T>(what: string, promise: Promise<T>, limit = this.timeout): Promise<T> {
    return new Promise((resolve, reject) => {
      const late = new Error(`the ${this.role} process did not ${what} within ${limit / 1000} s`);
      const timer = setTimeout(reject, limit, late);
      promise.then(resolve, reject).finally(() => clearTimeout(timer));
    });
  }
}
