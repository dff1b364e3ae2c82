// Starts farbuf nodes and an rsync daemon on loopback, and writes their test files, all in one temporary folder.
import { randomBytes, randomFillSync } from 'node:crypto';
import * as fs from 'node:fs';
import { tmpdir } from 'node:os';
import { dirname, join, resolve } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { reservedAddress } from '../../test/support/timing.js';
import { announcementOf, outputOf, startChild } from '../lib/children.mjs';
import { root, which } from '../lib/commands.mjs';
import { debianPackages } from '../lib/install.mjs';

export const FARBUF = process.env.FARBUF
  ? [resolve(process.env.FARBUF)]
  : [process.execPath, join(root, 'dist/cli/main.js')];
export const RSYNC = ['rsync', '-a', '--fsync'];

export class Rig {
  folder = fs.mkdtempSync(join(tmpdir(), 'farbuf-folders-'));
  #env = { PATH: process.env.PATH, HOME: this.folder, FARBUF_KEY: randomBytes(32).toString('hex') };
  #children = [];

  path = (...names) => join(this.folder, ...names);

  /** Starts a command in its own process group. The returned child has `killAll()`, which kills the group. */
  start(command) {
    const child = startChild(command, { cwd: this.folder, env: this.#env, detached: true });
    this.#children.push(child);
    return Object.assign(child, { killAll: () => process.kill(-child.pid, 'SIGKILL') });
  }

  /** Runs the commands in parallel, and returns the seconds until the last one exits. */
  async time(...commands) {
    const start = performance.now();
    await Promise.all(commands.map((command) => outputOf(this.start(command))));
    return (performance.now() - start) / 1000;
  }

  /** Returns the peak resident bytes of two children: [the newest, the oldest]. Undefined if either has exited. */
  peaks() {
    try {
      const statusOf = ({ pid }) => fs.readFileSync(`/proc/${pid}/status`, 'utf8');
      return [-1, 0].map((at) => 1024 * /VmHWM:\s*(\d+)/.exec(statusOf(this.#children.at(at)))[1]);
    } catch {
      return undefined;
    }
  }

  /** Starts a node with a store, and returns its port. */
  async serve(name, { descriptors } = {}) {
    const limit = descriptors ? ['sh', '-c', `ulimit -n ${descriptors} && exec "$@"`, 'sh'] : [];
    const flags = ['--json', '--listen', '127.0.0.1:0', '--store', name, '--socket', this.path(`${name}.sock`)];
    const { address } = await announcementOf(this.start([...limit, ...FARBUF, 'serve', ...flags]));
    return Number(address.split(':')[1]);
  }

  /** Starts an rsync daemon that exports the folder `rsync` as its module `m`. Returns the daemon's port. */
  async rsyncDaemon() {
    if (!which('rsync')) debianPackages('rsync');
    const [host, port] = (await reservedAddress()).split(':');
    fs.mkdirSync(this.path('rsync'));
    const owner = process.getuid() === 0 ? 'uid = 0\ngid = 0\n' : '';
    const settings = `use chroot = no\nreverse lookup = no\nlog file = /dev/null\n${owner}`;
    fs.writeFileSync(this.path('rsyncd.conf'), `${settings}[m]\npath = ${this.path('rsync')}\nread only = no\n`);
    const flags = ['--daemon', '--no-detach', `--address=${host}`, `--port=${port}`, '--config=rsyncd.conf'];
    const daemon = this.start(['rsync', ...flags]);
    const answers = async () => (await this.start(['rsync', `rsync://${host}:${port}/`]).result).code === 0;
    while (!(await answers())) await Promise.race([sleep(20), outputOf(daemon)]);
    return Number(port);
  }

  /** Writes random bytes, which do not compress. A large file is flushed now, so that no timed command pays for it. */
  write(name, size) {
    fs.mkdirSync(dirname(this.path(name)), { recursive: true });
    fs.writeFileSync(this.path(name), randomFillSync(Buffer.alloc(size)), { flush: size > 1 << 20 });
  }

  /** Writes `count` files of 1 to 7 kB, a hundred in each subfolder. */
  writeSmall(name, count) {
    for (let n = 0; n < count; n++) this.write(`${name}/${Math.floor(n / 100)}/${n}.txt`, 1000 + ((n * 7919) % 6000));
  }

  /** Rejects unless the two files or folders have the same contents. */
  same(a, b) {
    return outputOf(this.start(['diff', '-r', a, b]));
  }

  close() {
    for (const child of this.#children) if (child.exitCode === null && child.signalCode === null) child.killAll();
    fs.rmSync(this.folder, { recursive: true, force: true, maxRetries: 5 });
  }
}
