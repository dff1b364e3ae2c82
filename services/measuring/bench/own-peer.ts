// The second process that `farbuf bench` starts when no peer is given.
import { once } from 'node:events';
import { FarbufError } from '../../../core/index.js';
import type { Open, OpenOptions } from '../../node.js';
import { CHILD_COMMANDS, closeWhenEnded, endChild, forkCommand } from '../processes.js';
import { overriding, type PluginOptions } from './plugin-options.js';

/** The child process's entry point: opens a node with the options that the parent sends, and replies with its URL. */
export async function serveBenchPeer(open: Open): Promise<void> {
  const opening = once(process, 'message').then(([message]) => {
    const [options, byPlugin] = message as [OpenOptions, PluginOptions];
    return open({ ...options, ...overriding(byPlugin), listen: '127.0.0.1:0' });
  });
  closeWhenEnded(async () => (await opening).close());
  process.send?.((await opening).url);
}

/** Starts a child process as the benchmark's peer. The child exits when this process exits or crashes. */
export function startOwnPeer(options: OpenOptions, byPlugin: PluginOptions): { url: Promise<string>; stop(): void } {
  const child = forkCommand(CHILD_COMMANDS.benchPeer, { stdio: ['ignore', 'ignore', 'inherit', 'ipc'] });
  child.send([options, byPlugin]);
  const url = new Promise<string>((resolve, reject) => {
    const fail = () => reject(new FarbufError('PEER_LOST', 'the second process did not start'));
    child.once('message', resolve).once('exit', fail).on('error', fail);
  });
  url.catch(() => {});
  return { url, stop: () => void endChild(child) };
}
