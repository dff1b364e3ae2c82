// `farbuf doctor`'s read-only eGPU checks. They briefly take the card's lock, and start TinyGPU's server if needed.
import { FarbufError, type DoctorCheck, type Finding } from '../../plugin.js';
import {
  identify,
  isNewerThanFirmware,
  readBars,
  readChip,
  readFirmware,
  readLinks,
  tinygradAccepts,
  type Identity,
  type Link,
} from './card.js';
import type { Client } from './client.js';
import { connect, lockCard, type Lock } from './connect.js';
import { finding } from './faults.js';
import { inMiB } from './numbers.js';
import { lockPaths, socketPath, type Options } from './options.js';
import { Sidecar } from './sidecar.js';

/** The timeout for each request, short enough that two of them fit within doctor's own deadline. */
const TIMEOUT_MS = 8000;

/** What earlier steps have found. */
interface CheckState {
  readonly options: Options;
  lock?: Lock;
  client: Client;
  identity: Identity;
}

const ok = (evidence: string): Finding => ({ status: 'ok', evidence });
const describeLink = ({ width, gigatransfers }: Link) => `x${width} at ${gigatransfers} GT/s`;

/** Steps run in order. If one throws, the rest are skipped. */
const STEPS: Record<string, (state: CheckState) => Finding | Promise<Finding>> = {
  'eGPU lock'(state) {
    state.lock = lockCard(state.options);
    return ok(`${lockPaths(state.options).join(' and ')} are free`);
  },
  async 'TinyGPU server'(state) {
    state.client = await connect(state.options);
    return ok(`it listens at ${socketPath(state.options)}`);
  },
  async 'eGPU identity'(state) {
    const { vendor, id } = (state.identity = await identify(state.client));
    return ok(`${vendor} ${id}`);
  },
  async 'eGPU BARs'({ client }) {
    return ok((await readBars(client)).map(({ index, bytes }) => `BAR${index} ${inMiB(bytes)}`).join(', '));
  },
  async 'eGPU link'({ client, identity }) {
    const links = await readLinks(client);
    if (!links) return { status: 'unknown', evidence: 'the card lists no PCI Express capability' };
    const note = identity.vendor === 'AMD' ? "; that is the link to the card's own switch, not the cable" : '';
    return ok(`${describeLink(links.now)}, of the card's ${describeLink(links.most)}${note}`);
  },
  async 'eGPU chip'({ client, identity }) {
    const { chip, vramBytes } = await readChip(client, identity);
    return ok(`${chip}, ${inMiB(vramBytes)} of VRAM`);
  },
  async 'eGPU start-up'({ client, identity }) {
    const { ready } = await readFirmware(client, identity);
    return ready
      ? ok("the card's own start-up has finished")
      : finding('warning', 'notReady', 'it does not report ready');
  },
  async 'eGPU firmware state'({ client, identity }) {
    const { bootBegun } = await readFirmware(client, identity);
    if (identity.vendor === 'AMD')
      return ok(`the PSP's system is ${bootBegun ? '' : 'not '}running (inferred from its usual registers)`);
    if (!bootBegun) return ok('WPR2 is clear: no boot has begun since the last reset');
    return finding('warning', 'bootBegun', 'WPR2 is set, which does not prove that firmware runs');
  },
  'eGPU firmware support'({ identity, options }) {
    const { id } = identity;
    if (!tinygradAccepts(identity)) {
      const status = options.vram === 'tinygrad' ? 'failure' : 'warning';
      if (id === '1002:73bf') return finding(status, 'rdna2', id);
      return {
        status,
        evidence: `tinygrad 0.13 and 0.14 do not list ${id}`,
        fix: 'Use an Ampere or later card, or a listed RDNA3 or later one',
      };
    }
    if (!isNewerThanFirmware(identity)) return ok(`tinygrad lists ${id}`);
    const seen = `${id} answers and its link is up, so "RPC call 4097 failed with result 101" from it is not a link drop (inferred)`;
    return finding('warning', 'newerThanFirmware', seen);
  },
};

async function checkCard(options: Options): Promise<Map<string, Finding>> {
  const state = { options: { ...options, timeout: Math.min(options.timeout, TIMEOUT_MS) } } as CheckState;
  const findings = new Map<string, Finding>();
  try {
    for (const [name, step] of Object.entries(STEPS)) {
      try {
        findings.set(name, await step(state));
      } catch (error) {
        if (!(error instanceof FarbufError)) throw error;
        // Failing to get the lock is only a warning, since a running node normally holds it.
        const status = state.lock ? 'failure' : 'warning';
        findings.set(name, { status, evidence: error.reason.replace('tinygpu: ', ''), fix: error.fix });
        break;
      }
    }
  } finally {
    await state.client?.close();
    state.lock?.release();
  }
  return findings;
}

/** Asks the sidecar which version of tinygrad is installed. The sidecar answers without importing tinygrad. */
async function checkTinygrad({ python }: Options): Promise<Finding> {
  const sidecar = new Sidecar(python, '');
  const answer = await sidecar.ask<string>({ do: 'version' }, TIMEOUT_MS);
  await sidecar.stop(TIMEOUT_MS);
  return answer.error === undefined
    ? ok(`${python} has tinygrad ${answer.value}`)
    : finding('failure', 'tinygrad', answer.error);
}

export function cardChecks(options: Options): DoctorCheck[] {
  let checked: Promise<Map<string, Finding>> | undefined;
  const checks = Object.keys(STEPS).map((name, index) => ({
    name,
    async run(): Promise<Finding> {
      if (index === 0) checked = undefined;
      const findings = await (checked ??= checkCard(options));
      return findings.get(name) ?? { status: 'unknown', evidence: `not checked: see ${[...findings.keys()].at(-1)}` };
    },
  }));
  return options.vram === 'tinygrad' ? [...checks, { name: 'tinygrad', run: () => checkTinygrad(options) }] : checks;
}
