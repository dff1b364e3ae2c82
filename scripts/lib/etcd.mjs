// A real etcd on loopback, for tests and benchmarks.
import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { mkdtempSync, rmSync } from 'node:fs';
import { createServer } from 'node:net';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { which } from './commands.mjs';
import { debianPackages } from './install.mjs';

export function installEtcd() {
  if (!which('etcd')) debianPackages('etcd-server');
}

async function freePorts(count) {
  const servers = Array.from({ length: count }, () => createServer().listen(0, '127.0.0.1'));
  await Promise.all(servers.map((server) => once(server, 'listening')));
  const ports = servers.map((server) => server.address().port);
  await Promise.all(servers.map((server) => once(server.close(), 'close')));
  return ports;
}

export class Etcd {
  #folder = mkdtempSync(join(tmpdir(), 'farbuf-etcd-'));
  #args;
  #exited;

  /** `tls` has the paths `ca`, `cert` and `key`. With it, etcd serves TLS and requires a client certificate. */
  static async start({ tls } = {}) {
    installEtcd();
    const etcd = new Etcd();
    const [port, peerPort] = await freePorts(2);
    const [clients, peers] = [`${tls ? 'https' : 'http'}://127.0.0.1:${port}`, `http://127.0.0.1:${peerPort}`];
    etcd.address = `127.0.0.1:${port}`;
    etcd.url = `${tls ? 'etcds' : 'etcd'}://${etcd.address}`;
    etcd.#args = [
      `--data-dir=${etcd.#folder}/data`,
      `--listen-client-urls=${clients}`,
      `--advertise-client-urls=${clients}`,
      `--listen-peer-urls=${peers}`,
      `--initial-advertise-peer-urls=${peers}`,
      `--initial-cluster=default=${peers}`,
      '--heartbeat-interval=20',
      '--election-timeout=200',
      '--bcrypt-cost=4',
      ...(tls ? [`--cert-file=${tls.cert}`, `--key-file=${tls.key}`, `--trusted-ca-file=${tls.ca}`] : []),
    ];
    await etcd.restart();
    return etcd;
  }

  /** Restarts etcd on the same ports. With `empty`, its data is deleted first. */
  async restart({ empty = false } = {}) {
    await this.kill();
    if (empty) rmSync(join(this.#folder, 'data'), { recursive: true, force: true });
    this.process = spawn('etcd', this.#args, { stdio: ['ignore', 'ignore', 'pipe'] });
    this.#exited = once(this.process, 'exit');
    let log = '';
    await new Promise((resolve, reject) => {
      this.process.stderr.on('data', (text) => /serving .*client (requests|traffic)/.test((log += text)) && resolve());
      this.#exited.then(() => reject(new Error(`etcd ended:\n${log.slice(-2000)}`)), reject);
    });
  }

  async kill() {
    this.process?.kill('SIGKILL');
    await this.#exited;
  }

  async close() {
    await this.kill();
    rmSync(this.#folder, { recursive: true, force: true });
  }
}
