// The second process of a bench that names no node.
import { once } from 'node:events';
import { FarbufError } from '../../../core/index.js';
import type { Open, OpenOptions } from '../../node.js';
import { CHILD_COMMANDS, forkCommand } from '../processes.js';
import { overriding, type PluginOptions } from './plugin-options.js';

/** Runs in the second process. */
export async function serveBenchPeer(open: Open): Promise<void> {
  process.on('disconnect', () => process.exit());
  const [[options, byPlugin]] = (await once(process, 'message')) as [[OpenOptions, PluginOptions]];
  process.send?.((await open({ ...options, ...overriding(byPlugin), listen: '127.0.0.1:0' })).url);
}

/** The process ends with this one, however that ends. */
export function startOwnPeer(options: OpenOptions, byPlugin: PluginOptions): { url: Promise<string>; stop(): void } {
  const child = forkCommand(CHILD_COMMANDS.benchPeer, { stdio: ['ignore', 'ignore', 'inherit', 'ipc'] });
  child.send([options, byPlugin]);
  const url = new Promise<string>((resolve, reject) => {
    const fail = () => reject(new FarbufError('PEER_LOST', 'the second process did not start'));
    child.once('message', resolve).once('exit', fail).on('error', fail);
  });
  url.catch(() => {});
  return { url, stop: () => child.kill() };
}
