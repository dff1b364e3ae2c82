// Connects to the TinyGPU server, the process that gives access to the eGPU. Locks the eGPU first.
import { spawn } from 'node:child_process';
import { setTimeout as sleep } from 'node:timers/promises';
import { addon, NO_DESCRIPTOR } from './addon.js';
import { Client } from './client.js';
import { failure } from './faults.js';
import { lockPaths, socketPath, type Options } from './options.js';

const POLL_MS = 50;

export interface Lock {
  readonly descriptors: readonly number[];
  release(): void;
}

/** Locks the eGPU. Call it before connecting, since TinyGPU leaves a second client waiting with no error. */
export function lockCard(options: Options): Lock {
  const descriptors: number[] = [];
  const release = () => descriptors.splice(0).forEach((fd) => addon().close(fd));
  try {
    for (const path of lockPaths(options)) {
      const fd = addon().tryLock(path);
      if (fd === NO_DESCRIPTOR) throw failure('locked', `${path} is locked`);
      descriptors.push(fd);
    }
  } catch (error) {
    release();
    throw error;
  }
  return { descriptors, release };
}

/** Connects to the TinyGPU server, starting it if needed. As with tinygrad, the server outlives this process. */
export async function connect(options: Options): Promise<Client> {
  const { app, timeout } = options;
  const path = socketPath(options);
  let socket = addon().tryConnect(path);
  if (socket !== NO_DESCRIPTOR) return new Client(socket, timeout);

  let ended: string | undefined;
  spawn(app, ['server', path], { detached: true, stdio: 'ignore' })
    .on('error', (error) => (ended = `${app} cannot be run: ${error.message}`))
    .on('exit', (code, signal) => (ended = `${app} ended with ${signal ?? `code ${code}`}`))
    .unref();
  for (const deadline = performance.now() + timeout; ;) {
    await sleep(POLL_MS);
    socket = addon().tryConnect(path);
    if (socket !== NO_DESCRIPTOR) return new Client(socket, timeout);
    if (ended || performance.now() > deadline) throw failure('noServer', ended ?? `nothing listens at ${path}`);
  }
}
