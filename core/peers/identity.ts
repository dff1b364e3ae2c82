import { execFileSync } from 'node:child_process';
import { randomBytes, randomUUID } from 'node:crypto';
import { readFileSync } from 'node:fs';
import { hostname } from 'node:os';
import { orUndefined } from '../errors.js';

export const BOOT_ID_FILE = '/proc/sys/kernel/random/boot_id';

export interface Identity {
  readonly name: string;
  /** A random id that changes whenever the node restarts. */
  readonly instance: string;
  /** The kernel's boot id or, on a system without one, the host name. */
  readonly host: string;
  /** The macOS equivalent of the boot id. `host` remains the host name on macOS, since older releases compare it. */
  readonly bootSession?: string;
  /** Set on Linux if the boot id cannot be read. */
  readonly hostUnknown: boolean;
  readonly user: number;
  readonly key: Buffer;
}

export function createIdentity(key: Buffer, name = uniqueName()): Identity {
  const bootId = orUndefined(() => readFileSync(BOOT_ID_FILE, 'utf8').trim() || undefined);
  return {
    name,
    instance: randomUUID(),
    host: bootId ?? hostname(),
    bootSession: process.platform === 'darwin' ? readBootSession() : undefined,
    hostUnknown: !bootId && process.platform === 'linux',
    user: process.geteuid?.() ?? -1,
    key,
  };
}

function readBootSession(): string | undefined {
  const env = { ...process.env, PATH: [process.env.PATH, '/usr/sbin'].filter(Boolean).join(':') };
  const read = () => execFileSync('sysctl', ['-n', 'kern.bootsessionuuid'], { env, stdio: 'pipe', timeout: 5000 });
  return orUndefined(() => read().toString().trim() || undefined);
}

export type Machine = Pick<Identity, 'host' | 'bootSession'>;

/** Two nodes share a machine if their boot ids are equal. Equal host names suffice only over a loopback connection. */
export function isSameHost(ours: Machine, theirs: Machine, loopback: boolean): boolean {
  if (ours.bootSession && theirs.bootSession) return ours.bootSession === theirs.bootSession;
  return ours.host === theirs.host && (loopback || /^[0-9a-f-]{36}$/.test(ours.host));
}

/** Generates a node name. It has a random suffix, since containers can share both a host name and a PID. */
function uniqueName(): string {
  return `${hostname().replace(/\.local$/i, '')}-${process.pid}-${randomBytes(4).toString('hex')}`;
}
