// One connection to one etcd member.
import { readFile } from 'node:fs/promises';
import etcd3, { type Etcd3, type IKeyValue, type IOptions, type IWatchResponse } from 'etcd3';
import { deferred, FarbufError, localNetworkFix, messageOf, type DirectorySettings } from '../../plugin.js';

const PING_INTERVAL_MS = 20_000;
const REFUSAL = /authentication failed|permission denied|user name is empty|authentication is not enabled/i;
const EXPIRED = /invalid auth token/;

/** The argument of gRPC's `callInvocationTransformer`. Streaming calls have no `callback`. */
interface Call {
  readonly metadata: { set(key: string, value: string): void };
  readonly methodDefinition: { readonly path: string };
  callback?: (error: unknown, result?: unknown) => void;
}

export type Pair = readonly [key: string, value: string];

export interface Credentials {
  readonly tls?: IOptions['credentials'];
  readonly login?: { readonly name: string; readonly password: string };
}

/** Reads the credential files. It runs for every connection, so that renewed certificates are picked up. */
export async function readCredentials(settings: DirectorySettings): Promise<Credentials> {
  const [ca, certChain, privateKey, password] = await Promise.all(
    (['caFile', 'certFile', 'keyFile', 'passwordFile'] as const).map((name) => {
      if (settings[name] === undefined) return undefined;
      return readFile(settings[name]).catch((error) => {
        throw new FarbufError('CONFIG', `cannot read etcd.${name} (${messageOf(error)})`, { cause: error });
      });
    }),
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
        fix: localNetworkFix(error) ?? 'Until it can, name nodes as HOST:PORT',
      });
}

const pairOf = ({ key, value }: IKeyValue): Pair => [String(key), String(value)];

function rangeOf(prefix: string): { key: Buffer; range_end: Buffer } {
  const { start, end } = etcd3.Range.prefix(prefix);
  return { key: start, range_end: end };
}

/**
 * A connection to etcd that retries only when its auth token expires. After any other failure, the caller must close
 * it, connect again and list the keys afresh.
 */
export class EtcdConnection {
  private readonly failure = deferred<never>();
  /** Rejects when a watch or a lease can no longer be relied on. */
  readonly broken = this.failure.promise;
  private readonly client: Etcd3;
  private readonly endings = new Set<() => void>();
  private token?: string;
  private loggingIn?: Promise<void>;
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
        callInvocationTransformer: (call: Call) => this.withHeaders(call),
      },
    });
  }

  async get(key: string): Promise<Pair | undefined> {
    const { kvs } = await this.client.kv.range({ key: Buffer.from(key) }, await this.prepare());
    return kvs.map(pairOf)[0];
  }

  /** Lists the keys under a prefix, then reports every later change to them. A deleted key has an empty value. */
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

  /** Writes a key under this connection's etcd lease. Returns false if the key already holds a different value. */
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

  /** Revokes the etcd lease, which deletes the keys written by `claim` without waiting for them to expire. */
  async release(): Promise<void> {
    if (this.lease) await this.client.leaseClient.leaseRevoke({ ID: this.lease }, await this.prepare());
  }

  close(): void {
    this.failure.reject(new Error('the connection was closed'));
    for (const end of this.endings) end();
    this.endings.clear();
    this.client.close();
  }

  private async keepLease(leaseMs: number): Promise<string> {
    const { ID } = await this.client.leaseClient.leaseGrant({ TTL: Math.ceil(leaseMs / 1000) }, await this.prepare());
    let unanswered = 0;
    const open = async () => {
      const opened = await this.client.leaseClient.leaseKeepAlive();
      opened.on('data', ({ TTL }) => {
        unanswered = 0;
        if (Number(TTL) <= 0) this.failure.reject(new Error('the lease ran out'));
      });
      return this.supervise(opened, reopen);
    };
    const renew = () => {
      if (unanswered++ < 3) stream?.write({ ID });
      else this.failure.reject(new Error('it stopped answering'));
    };
    // Since etcd 3.4.42, 3.5.28 and 3.6.9, each lease renewal rechecks the auth token that opened the keep-alive
    // stream. So when that token expires, a new stream is needed.
    const reopen = async () => {
      stream = undefined;
      await this.logIn();
      stream = await open();
      renew();
    };
    let stream: Awaited<ReturnType<typeof open>> | undefined = await open();
    const timer = setInterval(renew, leaseMs / 3).unref();
    this.endings.add(() => clearInterval(timer));
    return ID;
  }

  /** Rejects `broken` when the stream fails or ends, unless its auth token expired and `replace` opens a new stream. */
  private supervise<Stream extends { cancel(): void }>(stream: Stream, replace?: () => Promise<void>): Stream {
    const cancel = () => stream.cancel();
    this.endings.add(cancel);
    (stream as unknown as NodeJS.EventEmitter)
      .on('error', (error) => {
        if (replace && EXPIRED.test(messageOf(error)) && this.endings.delete(cancel))
          replace().catch(this.failure.reject);
        else this.failure.reject(error);
      })
      .on('end', () => this.endings.has(cancel) && this.failure.reject(new Error('it ended the stream')));
    return stream;
  }

  /** Adds gRPC metadata, including the auth token. The etcd3 package's own login is unused: it leaks a gRPC channel. */
  private withHeaders(call: Call): Call {
    const { metadata, methodDefinition, callback } = call;
    // Make calls fail if the member has no leader. Otherwise a watch on a cut-off member would stay open and silent.
    metadata.set('hasleader', 'true');
    if (!this.token || methodDefinition.path.endsWith('/Authenticate')) return call;
    metadata.set('token', this.token);
    // The etcd3 package retries a call whose token expired, so log in again before the package sees that error.
    call.callback &&= (error, result) => {
      if (error && EXPIRED.test(messageOf(error))) this.logIn().then(() => callback?.(error), callback);
      else callback?.(error, result);
    };
    return call;
  }

  private async logIn(): Promise<void> {
    const { login } = this.credentials;
    if (!login) return;
    this.loggingIn ??= this.client.auth
      .authenticate(login, { deadline: Date.now() + this.timeoutMs })
      .then(({ token }) => void (this.token = token))
      .finally(() => (this.loggingIn = undefined));
    await this.loggingIn;
  }

  /** Logs in if there is no token yet, and returns the deadline for the next call. */
  private async prepare(): Promise<{ deadline: number }> {
    if (!this.token) await this.logIn();
    return { deadline: Date.now() + this.timeoutMs };
  }
}
