// One connection to one etcd member.
import { readFile } from 'node:fs/promises';
import etcd3, { type Etcd3, type IKeyValue, type IOptions, type IWatchResponse } from 'etcd3';
import { deferred, FarbufError, messageOf, type DirectorySettings } from '../../plugin.js';

/** Log in again after this long, well before etcd expires an unused token at five minutes. */
const TOKEN_LIFE_MS = 60_000;
const PING_INTERVAL_MS = 20_000;
const REFUSAL = /authentication failed|permission denied|user name is empty|authentication is not enabled/i;

export type Pair = readonly [key: string, value: string];

export interface Credentials {
  readonly tls?: IOptions['credentials'];
  readonly login?: { readonly name: string; readonly password: string };
}

/** Reads the credential files. It runs for every connection, so that renewed certificates are picked up. */
export async function readCredentials(settings: DirectorySettings): Promise<Credentials> {
  const read = (name: 'caFile' | 'certFile' | 'keyFile' | 'passwordFile') =>
    settings[name] === undefined
      ? undefined
      : readFile(settings[name]).catch((error) => {
          throw new FarbufError('CONFIG', `cannot read etcd.${name} (${messageOf(error)})`, { cause: error });
        });
  const [ca, certChain, privateKey, password] = await Promise.all(
    (['caFile', 'certFile', 'keyFile', 'passwordFile'] as const).map(read),
  );
  return {
    // If no CA file is given, gRPC trusts its default root certificates.
    tls: settings.tls ? { rootCertificate: ca as Buffer, certChain, privateKey } : undefined,
    login: password && { name: settings.user ?? '', password: String(password).replace(/\r?\n$/, '') },
  };
}

export function explain(error: unknown, server: string): FarbufError {
  if (error instanceof FarbufError) return error;
  const said = messageOf(error)
    .replace(/^\d+ [A-Z_]+: (No connection established\. Last error: )?/, '')
    .replace(/\.? (Resolution note|\(\d{4}-).*/s, '');
  const where = `etcd at ${server}`;
  return REFUSAL.test(said)
    ? new FarbufError('DENIED', `${where} refused this node (${said})`, {
        fix: "Check etcd.user and etcd.passwordFile, and that the user's role may read and write the prefix",
      })
    : new FarbufError('UNAVAILABLE', `${where} cannot be used (${said})`, {
        fix: 'Until it can, name nodes as HOST:PORT',
      });
}

const pairOf = ({ key, value }: IKeyValue): Pair => [String(key), String(value)];

function rangeOf(prefix: string): { key: Buffer; range_end: Buffer } {
  const { start, end } = etcd3.Range.prefix(prefix);
  return { key: start, range_end: end };
}

/** A connection that never retries. After any failure, its owner closes it and starts again from a fresh listing. */
export class EtcdConnection {
  private readonly failure = deferred<never>();
  /** Rejects when a watch or a lease can no longer be relied on. */
  readonly broken = this.failure.promise;
  private readonly client: Etcd3;
  private readonly endings: (() => void)[] = [];
  private token?: { readonly value: string; readonly at: number };
  private lease?: string;

  constructor(
    server: string,
    private readonly credentials: Credentials,
    private readonly timeoutMs: number,
  ) {
    this.client = new etcd3.Etcd3({
      hosts: server,
      credentials: credentials.tls,
      faultHandling: { global: { execute: (call: () => unknown) => call() } as never },
      grpcOptions: {
        'grpc.keepalive_time_ms': PING_INTERVAL_MS,
        'grpc.use_local_subchannel_pool': 1,
        'grpc.enable_channelz': 0,
        // The client's own login opens a channel that it never closes, so the token is added here.
        callInvocationTransformer: (call: { metadata: { set(key: string, value: string): void } }) => {
          if (this.token) call.metadata.set('token', this.token.value);
          // Make calls fail if the member has no leader. Otherwise a watch on a cut-off member would
          // stay open and silent.
          call.metadata.set('hasleader', 'true');
          return call;
        },
      },
    });
  }

  async get(key: string): Promise<Pair | undefined> {
    const { kvs } = await this.client.kv.range({ key: Buffer.from(key) }, await this.prepare());
    return kvs.map(pairOf)[0];
  }

  /** Gives what is under a prefix, and then every change to it. A deleted key has an empty value. */
  async follow(prefix: string, onListing: (all: Pair[]) => void, onChange: (pair: Pair) => void): Promise<void> {
    const { kvs, header } = await this.client.kv.range(rangeOf(prefix), await this.prepare());
    onListing(kvs.map(pairOf));
    const stream = this.supervise(await this.client.watchClient.watch());
    stream.on('data', ({ canceled, cancel_reason, events }: IWatchResponse) => {
      if (canceled) this.failure.reject(new Error(cancel_reason || 'the watch fell behind'));
      for (const { kv } of events) onChange(pairOf(kv));
    });
    stream.write({ create_request: { ...rangeOf(prefix), start_revision: String(BigInt(header.revision) + 1n) } });
  }

  /** Stores a pair for as long as this process lives, unless the key holds another value. */
  async claim(name: string, text: string, leaseMs: number): Promise<boolean> {
    const lease = (this.lease ??= await this.keepLease(leaseMs));
    const [key, value] = [Buffer.from(name), Buffer.from(text)];
    const success = [{ request_put: { key, value, lease } }];
    for (const compare of [
      { key, result: 'Equal', target: 'Create', create_revision: 0 },
      { key, result: 'Equal', target: 'Value', value },
    ] as const) {
      if ((await this.client.kv.txn({ compare: [compare], success }, await this.prepare())).succeeded) return true;
    }
    return false;
  }

  /** Removes what was claimed now, without waiting for the lease to run out. */
  async release(): Promise<void> {
    if (this.lease) await this.client.leaseClient.leaseRevoke({ ID: this.lease }, await this.prepare());
  }

  close(): void {
    this.failure.reject(new Error('the connection was closed'));
    for (const end of this.endings.splice(0)) end();
    this.client.close();
  }

  private async keepLease(leaseMs: number): Promise<string> {
    const { ID } = await this.client.leaseClient.leaseGrant({ TTL: Math.ceil(leaseMs / 1000) }, await this.prepare());
    const stream = this.supervise(await this.client.leaseClient.leaseKeepAlive());
    let unanswered = 0;
    stream.on('data', ({ TTL }) => {
      unanswered = 0;
      if (Number(TTL) <= 0) this.failure.reject(new Error('the lease ran out'));
    });
    const timer = setInterval(() => {
      if (unanswered++ < 3) stream.write({ ID });
      else this.failure.reject(new Error('it stopped answering'));
    }, leaseMs / 3).unref();
    this.endings.push(() => clearInterval(timer));
    return ID;
  }

  private supervise<Stream extends { cancel(): void }>(stream: Stream): Stream {
    (stream as unknown as NodeJS.EventEmitter)
      .on('error', this.failure.reject)
      .on('end', () => this.failure.reject(new Error('it ended the stream')));
    this.endings.push(() => stream.cancel());
    return stream;
  }

  /** Logs in if the token is missing or old, and returns the deadline for the next call. */
  private async prepare(): Promise<{ deadline: number }> {
    const { login } = this.credentials;
    if (login && !(this.token && performance.now() - this.token.at < TOKEN_LIFE_MS)) {
      this.token = undefined;
      const { token } = await this.client.auth.authenticate(login, { deadline: Date.now() + this.timeoutMs });
      this.token = { value: token, at: performance.now() };
    }
    return { deadline: Date.now() + this.timeoutMs };
  }
}
