// The part of doctor that runs in the child process: everything that runs a plugin's code.
import { randomFillSync } from 'node:crypto';
import { FarbufError, type DoctorPeer, type Finding, type PluginStatus, type View } from '../../../core/index.js';
import type { Open, FarbufNode, OpenOptions } from '../../node.js';
import { closeWhenEnded } from '../processes.js';
import type { Outcome, PluginReport, Route } from './report.js';

/** The size of a test copy: above the page size and every threshold for small copies, and not a round number. */
const TRIAL_BYTES = (1 << 20) + 4099;
const STATUSES = ['ok', 'warning', 'failure', 'unknown'];

export interface PluginStep {
  readonly index: number;
  readonly name: string;
  readonly optional: boolean;
}

export interface Started {
  readonly url: string;
  readonly exclusive: readonly string[];
  readonly plugins: readonly (PluginReport & { readonly index: number; readonly checks: readonly string[] })[];
  readonly knownFailures: readonly { plugin: string; source: string; flags: string; cause: string; fix: string }[];
}

function startedPlugin(plugin: PluginStatus, { index, optional }: PluginStep): Started['plugins'][number] {
  const { name, available, reason, fix, memories, transports, testedPaths, checks } = plugin;
  const status = available ? 'available' : optional ? 'unavailable' : 'failed';
  return { index, name, status, reason, fix, memories, transports, testedPaths, checks: checks.map((it) => it.name) };
}

/** Runs in doctor's child process. The parent calls its public methods over IPC. */
export class Examiner {
  #node!: FarbufNode;

  constructor(
    private readonly open: Open,
    private readonly announce: (step: PluginStep) => Promise<void>,
  ) {}

  /** Opens a node, leaving out the plugins whose indices are in `skip`. A plugin's error is reported, not thrown. */
  async start(options: OpenOptions, skip: readonly number[]): Promise<Started> {
    const steps: PluginStep[] = [];
    let index = 0;
    this.#node = await this.open({
      ...options,
      log: 'silent',
      store: false,
      interceptPlugin: async (request) => {
        const { use, optional } = request;
        const step = { index: index++, name: typeof use === 'string' ? use : use.name, optional };
        if (skip.includes(step.index)) return undefined;
        steps.push(step);
        await this.announce(step);
        return { ...request, optional: true };
      },
    });
    const { url, plugins } = this.#node;
    return {
      url,
      exclusive: this.#node.memories.filter((it) => it.exclusive).map((it) => it.name),
      plugins: plugins.map((plugin, at) => startedPlugin(plugin, steps[at]!)),
      knownFailures: plugins.flatMap(({ name: plugin, knownFailures }) =>
        knownFailures.map(({ pattern: { source, flags }, cause, fix }) => ({ plugin, source, flags, cause, fix })),
      ),
    };
  }

  async check(plugin: string, index: number, url?: string): Promise<Finding> {
    const peer = url ? this.#peer(url) : undefined;
    const finding = await this.#node.plugins.find(({ name }) => name === plugin)?.checks[index]?.run(peer);
    if (!finding || !STATUSES.includes(finding.status))
      throw new Error(`it gave none of ${STATUSES.join(', ')} as its status`);
    return { status: finding.status, evidence: String(finding.evidence), fix: finding.fix && String(finding.fix) };
  }

  #peer(url: string): DoctorPeer {
    const node = this.#node;
    return {
      url,
      versions: async () => (await node.describe(url)).versions,
      async send(bytes, { memory, transport }) {
        const remote = await node.create(`${url}/doctor-${crypto.randomUUID()}`, bytes.length, { memory });
        const local = node.wrap(bytes);
        try {
          await node.copy(local, remote, { transport, zeroCopy: true, verify: true });
        } finally {
          await local.free();
          await remote.discard();
        }
      },
    };
  }

  describe(url: string) {
    return this.#node.describe(url);
  }

  /** Copies random bytes as the `Route` says, and compares them. It uses a draft, so no name appears on the peer. */
  async trial(url: string, { memory, remoteMemory, op, transport }: Route): Promise<Outcome> {
    const node = this.#node;
    const endings: (() => Promise<void>)[] = [];
    const alloc = async (kind: string) => {
      const region = await node.alloc(TRIAL_BYTES, { memory: kind });
      endings.push(() => region.free());
      return region;
    };
    try {
      const [sent, landed, local] = [await alloc('host'), await alloc('host'), await alloc(memory)];
      const remote = await node.create(`${url}/doctor-${crypto.randomUUID()}`, TRIAL_BYTES, { memory: remoteMemory });
      endings.push(() => remote.discard());
      const [from, to]: [View, View] = op === 'write' ? [local, remote] : [remote, local];
      // Use the encrypted transport to fill and read back the peer's memory. Every node has it, whatever its settings.
      const reference = node.transports.find(({ encrypted }) => encrypted)?.name;
      const via = (view: View) => (view === remote ? { transport: reference } : {});

      randomFillSync(sent.bytes());
      await node.copy(sent, from, via(from));
      const { path } = await node.copy(from, to, { transport });
      await node.copy(to, landed, via(to));
      const actual = landed.bytes();
      const wrong = sent.bytes().findIndex((byte, at) => byte !== actual[at]);
      if (wrong >= 0)
        return {
          result: 'failed',
          path,
          reason: `byte ${wrong} arrived wrong`,
          fix: 'Run "farbuf plugin test" and report what it prints',
        };
      return { result: path.hostCopies === 0 ? 'zero-copy' : 'staged', verifiedBytes: TRIAL_BYTES, path };
    } catch (error) {
      if (!(error instanceof FarbufError)) throw error;
      const reason = error.reason.replace(`${transport} cannot be used: `, '');
      // NO_PATH means a refusal, unless the reason starts with "it failed": then the link was tried and did not work.
      const refused = error.code === 'NO_PATH' && !reason.startsWith('it failed');
      return { result: refused ? 'refused' : 'failed', reason, fix: error.fix };
    } finally {
      for (const end of endings.reverse()) await end().catch(() => {});
    }
  }

  async close(): Promise<void> {
    await this.#node?.close();
  }
}

export type Step = keyof Examiner;

export type Message =
  | { type: 'ready' }
  | { type: 'plugin'; step: PluginStep }
  | { type: 'result'; value: unknown }
  | { type: 'error'; code?: FarbufError['code']; reason: string; fix?: string };

/** Serves the parent process's requests, one at a time, until the parent disconnects. */
export function serveParent(open: Open): void {
  // Wait until the message is sent, since the code that runs next may hang.
  const send = (message: Message) => new Promise<void>((resolve) => process.send?.(message, () => resolve()));
  const examiner = new Examiner(open, (step) => send({ type: 'plugin', step }));
  closeWhenEnded(() => examiner.close());
  process.on('message', async ({ step, args }: { step: Step; args: unknown[] }) => {
    try {
      await send({ type: 'result', value: await Reflect.apply(examiner[step], examiner, args) });
    } catch (error) {
      const { code, reason, fix } =
        error instanceof FarbufError ? error : { code: undefined, reason: String(error), fix: undefined };
      await send({ type: 'error', code, reason, fix });
    }
  });
  void send({ type: 'ready' });
}
