// Simulates machines as network namespaces, joined by a bridge with rate-limited ports and no route to the outside.
import { spawnSync } from 'node:child_process';
import { randomBytes, randomUUID } from 'node:crypto';
import { mkdtempSync, rmSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { announcementOf, startChild } from './children.mjs';
import { capture, root, which } from './commands.mjs';
import { debianPackages } from './install.mjs';

const MAIN = join(root, 'dist/cli/main.js');
const NOBODY = '02:00:00:00:00:00';

// Gives a process its own boot id, so that its node sees other nodes as remote and does not try shared memory.
const ENTER = 'mount --bind "$1" /proc/sys/kernel/random/boot_id && shift && exec "$@"';

/** The reason why this process cannot create network namespaces, or undefined if it can. */
export function networkObstacle() {
  if (process.platform !== 'linux' || process.getuid() !== 0) return 'network namespaces need root on Linux';
  if (spawnSync('unshare', ['--net', '--mount', 'true']).status !== 0) return 'this root may not make namespaces';
  return undefined;
}

/** Runs `work` on a new Network, and removes the network afterwards. */
export async function withNetwork(names, options, work) {
  const network = new Network(names, options);
  return work(network).finally(() => network.close());
}

export class Network {
  folder = mkdtempSync(join(tmpdir(), 'farbuf-network-'));
  #prefix = `farbuf-${randomBytes(3).toString('hex')}`;
  #key = randomBytes(32).toString('hex');
  #made = [];
  #children = new Set();
  #servers = new Map();

  /**
   * `rate` limits each machine's traffic in each direction, and is in tc's syntax. The machines share one rc file,
   * which has `settings` and a target for each name in `serving`.
   */
  constructor(names, { rate, serving = names, settings = {} }) {
    if (!which('ip') || !which('tc')) debianPackages('iproute2');
    this.names = names;
    this.serving = serving;
    process.on('exit', this.#remove);
    for (const name of ['switch', ...names]) {
      capture('ip', ['netns', 'add', this.#namespace(name)]);
      this.#made.push(this.#namespace(name));
    }
    this.#in('switch', 'ip', 'link add name main up type bridge', 'link add name apart up type bridge');
    for (const name of names) {
      const peer = `peer name eth0 netns ${this.#namespace(name)}`;
      this.#in('switch', 'ip', `link add name ${this.#port(name)} up master main type veth ${peer}`);
      this.#in(name, 'ip', 'link set lo up', `address add ${this.addressOf(name)}/24 dev eth0`, 'link set eth0 up');
      this.limit(name, { out: rate, in: rate });
      writeFileSync(join(this.folder, `${name}.boot`), randomUUID());
    }
    const targets = Object.fromEntries(serving.map((name) => [name, { address: this.addressOf(name) }]));
    writeFileSync(join(this.folder, '.farbufrc'), JSON.stringify({ ...settings, targets }), { mode: 0o600 });
  }

  addressOf(name) {
    return `192.0.2.${this.names.indexOf(name) + 1}`;
  }

  limit(name, rates) {
    const shape = (device, rate) => `qdisc replace dev ${device} root tbf rate ${rate} burst 256k latency 10ms`;
    if (rates.out) this.#in(name, 'tc', shape('eth0', rates.out));
    if (rates.in) this.#in('switch', 'tc', shape(this.#port(name), rates.in));
  }

  /** Silently drops all packets between two machines, by giving each a wrong MAC address for the other. */
  cut(a, b) {
    const misroute = (to) => `neighbour replace ${this.addressOf(to)} lladdr ${NOBODY} dev eth0 nud permanent`;
    this.#in(a, 'ip', misroute(b));
    this.#in(b, 'ip', misroute(a));
  }

  /** Moves these machines to a second bridge, where they reach only each other. */
  partition(names) {
    this.#in('switch', 'ip', ...names.map((name) => `link set ${this.#port(name)} master apart`));
  }

  /** How many bytes a machine's network interface has sent and received, including packet headers. */
  bytesOf(name) {
    const [{ stats64 }] = JSON.parse(capture('ip', ['-n', this.#namespace(name), '-s', '-j', 'link', 'show', 'eth0']));
    return { sent: stats64.tx.bytes, received: stats64.rx.bytes };
  }

  /** Runs farbuf in a machine's namespace, and returns the child process as `startChild` does. */
  start(name, args) {
    const enter = ['netns', 'exec', this.#namespace(name), 'sh', '-c', ENTER, 'sh', join(this.folder, `${name}.boot`)];
    const env = { PATH: process.env.PATH, HOME: this.folder, FARBUF_KEY: this.#key };
    const child = startChild(['ip', ...enter, process.execPath, MAIN, ...args], { cwd: this.folder, env });
    this.#children.add(child);
    return child;
  }

  /** Starts `farbuf serve` on each machine of `serving`. `argsOf(name)` returns extra flags for that machine. */
  async serve(argsOf = () => []) {
    const ready = this.serving.map((name) => {
      const flags = ['--json', '--target', name, '--socket', join(this.folder, `${name}.sock`), ...argsOf(name)];
      this.#servers.set(name, this.start(name, ['serve', ...flags]));
      return announcementOf(this.#servers.get(name));
    });
    await Promise.all(ready);
  }

  kill(name) {
    this.#servers.get(name).kill('SIGKILL');
  }

  async close() {
    this.#remove();
    await Promise.all([...this.#children].map(({ result }) => result));
  }

  #remove = () => {
    process.off('exit', this.#remove);
    for (const child of this.#children) child.kill('SIGKILL');
    for (const namespace of this.#made.splice(0)) spawnSync('ip', ['netns', 'delete', namespace]);
    rmSync(this.folder, { recursive: true, force: true, maxRetries: 5 });
  };

  #namespace(name) {
    return `${this.#prefix}-${name}`;
  }

  #port(name) {
    return `port${this.names.indexOf(name)}`;
  }

  #in(name, program, ...commands) {
    for (const command of commands) capture(program, ['-n', this.#namespace(name), ...command.split(' ')]);
  }
}
