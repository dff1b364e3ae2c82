// Setup for this folder's benchmarks: an in-process node, and a `farbuf serve` child that is measured via /proc.
import { spawn, type ChildProcess } from 'node:child_process';
import { randomBytes, randomUUID } from 'node:crypto';
import { once } from 'node:events';
import { readdirSync, readFileSync } from 'node:fs';
import { createInterface } from 'node:readline';
import { open, type FarbufNode, type View } from 'farbuf';

export const [KIB, MIB, GIB] = [2 ** 10, 2 ** 20, 2 ** 30];

Object.assign(process.env, { FARBUF_KEY: randomBytes(32).toString('hex'), FARBUF_CONFIG: 'false' });

export class Server {
  private readonly child: ChildProcess;
  readonly url: string;

  private constructor(child: ChildProcess, url: string) {
    this.child = child;
    this.url = url;
  }

  /** `farbuf` is the command line that starts farbuf, such as the executable's path. */
  static async start(farbuf: string, env: NodeJS.ProcessEnv = {}): Promise<Server> {
    const [command = '', ...words] = farbuf.split(' ');
    const child = spawn(command, [...words, 'serve', '--json', '--listen', '127.0.0.1:0'], {
      env: { ...process.env, FARBUF_LOG: 'warn', ...env },
      stdio: ['ignore', 'pipe', 'ignore'],
    });
    process.once('exit', () => child.kill());
    const [line] = await once(createInterface(child.stdout), 'line');
    return new Server(child, JSON.parse(line).url);
  }

  create(node: FarbufNode, size: number, memory = 'host'): Promise<View> {
    return node.create(`${this.url}/${randomUUID()}`, size, { memory });
  }

  /** The CPU time of the server's live threads. Threads that have exited are not counted. */
  get cpuSeconds(): number {
    const tasks = `/proc/${this.child.pid}/task`;
    const times = readdirSync(tasks).map((task) => parseInt(readFileSync(`${tasks}/${task}/schedstat`, 'ascii')));
    return times.reduce((sum, time) => sum + time) / 1e9;
  }

  megabytes(field: 'VmRSS' | 'VmHWM' | 'RssAnon'): number {
    const status = readFileSync(`/proc/${this.child.pid}/status`, 'ascii');
    return Math.round((Number(new RegExp(`${field}:\\s*(\\d+)`).exec(status)?.[1]) * KIB) / 1e6);
  }

  async stop(): Promise<void> {
    this.child.kill();
    await once(this.child, 'exit');
  }
}

export async function withPair(
  farbuf: string,
  work: (node: FarbufNode, server: Server) => Promise<void>,
  env?: NodeJS.ProcessEnv,
): Promise<void> {
  const [node, server] = await Promise.all([open(), Server.start(farbuf, env)]);
  await work(node, server);
  await node.close();
  await server.stop();
}

export function shuffled(count: number): Uint32Array {
  const order = new Uint32Array(count);
  for (let i = 0; i < count; i++) {
    const j = Math.floor(Math.random() * (i + 1));
    order[i] = order[j] as number;
    order[j] = i;
  }
  return order;
}

export async function milliseconds(work: () => Promise<unknown>): Promise<number> {
  const start = performance.now();
  await work();
  return performance.now() - start;
}

export function percentile(times: readonly number[], fraction: number): number {
  return Float64Array.from(times).toSorted()[Math.ceil(fraction * times.length) - 1] ?? NaN;
}
