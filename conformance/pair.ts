import { measuring, type OpenOptions } from '../index.js';
import { Child } from './child.js';
import type { Selection, Wanted } from './selection.js';

export interface PairOptions {
  readonly light: boolean;
  /** The timeout for each step, in milliseconds. */
  readonly timeout: number;
  /** The address of this machine on which both processes listen. */
  readonly listen: string;
  readonly env?: NodeJS.ProcessEnv;
}

/** Two child processes with a throwaway key. The owner shares memory, and the initiator copies to and from it. */
export class Pair {
  initiator!: Child;
  owner!: Child;
  selection!: Selection;
  /** The name and address of the owner's node. */
  peer!: { name: string; address: string };
  readonly #key = measuring.freshKey();
  #seed = 0;

  constructor(readonly options: PairOptions) {}

  async start(wanted?: Wanted): Promise<void> {
    [this.initiator, this.owner] = [this.#spawn('initiator'), this.#spawn('owner')];
    if (wanted) this.selection = await this.initiator.call('select', wanted, this.#key);
    await Promise.all([this.reopenInitiator(), this.#openOwner()]);
  }

  nextSeed(): number {
    return ++this.#seed;
  }

  async reopenInitiator(timeouts: OpenOptions['timeouts'] = {}): Promise<void> {
    await this.#open(this.initiator, this.options.listen, timeouts);
  }

  /** Stops the owner and starts a new one at the same address. */
  async restartOwner(): Promise<void> {
    await this.owner.stop();
    this.owner = this.#spawn('owner');
    await this.#openOwner(this.peer.address);
  }

  /** What the processes have printed since the last call. */
  takeOutput(): string {
    const printed = [this.initiator, this.owner].filter(({ output }) => output.trim());
    const text = printed.map(({ role, output }) => `${role}: ${output.trim()}`).join('\n');
    for (const child of printed) child.output = '';
    return text;
  }

  async stop(): Promise<void> {
    await Promise.all([this.initiator?.stop(), this.owner?.stop()]);
  }

  #spawn(role: string): Child {
    return new Child(role, this.options.timeout, this.options.env);
  }

  async #openOwner(listen = this.options.listen): Promise<void> {
    this.peer = await this.#open(this.owner, listen);
  }

  #open(child: Child, listen: string, timeouts: OpenOptions['timeouts'] = {}) {
    // Make the node time out before the suite's step does, because the node's error is more informative.
    const nodeTimeout = Math.ceil(this.options.timeout / 2);
    return child.call('open', this.selection, {
      key: this.#key,
      listen,
      memory: 'host',
      encrypt: false,
      streams: this.options.light ? 2 : 3,
      limits: { memory: '1GiB' },
      timeouts: { connect: nodeTimeout, stall: nodeTimeout, peer: nodeTimeout, fence: nodeTimeout, ...timeouts },
    });
  }
}
