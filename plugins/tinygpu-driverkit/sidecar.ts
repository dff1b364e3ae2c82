// Starts and talks to the sidecar: a Python child process that runs sidecar.py, and drives the card through tinygrad.
import { spawn, type ChildProcess } from 'node:child_process';
import { resolve } from 'node:path';
import { createInterface } from 'node:readline';
import type { Readable } from 'node:stream';
import { setTimeout as sleep } from 'node:timers/promises';
import { packageText, type Json } from '../../plugin.js';
import { addon } from './addon.js';

const SOURCE = 'plugins/tinygpu-driverkit/sidecar.py';
/** Runs the source that arrives on standard input, so that sidecar.py need not exist as a file. */
const BOOTSTRAP = "import json,sys;exec(compile(json.loads(sys.stdin.readline()),'farbuf-sidecar','exec'))";
const KEPT_OUTPUT = 2000;

/** The sidecar's reply to a request. The kind `lost` means that the sidecar exited or timed out instead. */
export type Answer<T> =
  | { readonly value: T; readonly error?: undefined; readonly kind?: undefined }
  | { readonly error: string; readonly kind: 'version' | 'memory' | 'kernel' | 'device' | 'lost' };

export class Sidecar {
  readonly #child: ChildProcess;
  readonly #descriptors: number;
  readonly #exited: Promise<void>;
  #ending?: string;
  #output = '';
  #settle?: (answer: Answer<never>) => void;
  #stopped = false;

  /** The sidecar inherits the descriptors in `lent`: first the socket to TinyGPU's server, then the lock files. */
  constructor(python: string, device: string, lent: readonly number[] = []) {
    const [ours, theirs] = addon().socketPair();
    this.#descriptors = ours;
    // `detached` shields the sidecar from terminal signals. `cwd` stops it from importing modules in the user's folder.
    const child = (this.#child = spawn(python.includes('/') ? resolve(python) : python, ['-c', BOOTSTRAP], {
      detached: true,
      cwd: '/',
      env: { ...process.env, DEV: device, REMOTE: '', PARALLEL: '0' },
      stdio: ['pipe', 'pipe', 'pipe', 'pipe', theirs, ...lent],
    }));
    addon().close(theirs);
    this.#exited = new Promise((exited) => {
      const end = (how: string) => {
        this.#ending ??= [how, this.#output.trim()].filter(Boolean).join(': ');
        this.#settle?.({ kind: 'lost', error: this.#ending });
        exited();
      };
      child.on('error', (error) => end(`${python} cannot be run (${error.message})`));
      child.on('exit', (code, signal) => setImmediate(end, `the sidecar ended with ${signal ?? `code ${code}`}`));
    });
    for (const stream of child.stdio) stream?.on('error', () => {});
    for (const stream of [child.stdout, child.stderr])
      stream?.on('data', (text) => (this.#output = (this.#output + text).slice(-KEPT_OUTPUT)));
    createInterface(child.stdio[3] as Readable)
      .on('line', (line) => this.#settle?.(JSON.parse(line)))
      .on('error', () => {});
    this.#send(packageText(SOURCE));
  }

  /** Sends a request; only one may be pending. After a `lost` answer, call only `stop`. */
  ask<T>(request: Json, timeout: number, fd?: number): Promise<Answer<T>> {
    if (this.#ending) return Promise.resolve({ kind: 'lost', error: this.#ending });
    return new Promise((settled) => {
      if (fd !== undefined) addon().sendDescriptor(this.#descriptors, fd);
      const late = { kind: 'lost', error: `the sidecar gave no answer in ${timeout} ms` } as const;
      const timer = setTimeout(() => this.#settle?.(late), timeout);
      this.#settle = (answer) => {
        clearTimeout(timer);
        this.#settle = undefined;
        settled(answer);
      };
      this.#send(request);
    });
  }

  /** Asks the sidecar to exit, and returns whether it did in time. Killing it would leave the firmware running. */
  async stop(timeout: number): Promise<boolean> {
    if (!this.#stopped) addon().close(this.#descriptors);
    this.#stopped = true;
    this.#child.stdin?.end();
    await Promise.race([this.#exited, sleep(timeout, undefined, { ref: false })]);
    for (const stream of this.#child.stdio) stream?.destroy();
    this.#child.unref();
    return this.#ending !== undefined;
  }

  #send(value: Json): void {
    this.#child.stdin?.write(`${JSON.stringify(value)}\n`);
  }
}
