import { once } from 'node:events';
import { closeSync } from 'node:fs';
import { chmod, lstat, mkdir, rm } from 'node:fs/promises';
import { connect, createServer, type Server, type Socket } from 'node:net';
import { dirname, isAbsolute, join, resolve } from 'node:path';
import {
  asFarbufError,
  descriptorOf,
  descriptors,
  encodeError,
  errnoOf,
  FarbufError,
  ignore,
  type NodeEvents,
  type Service,
  type ServiceContext,
} from '../../core/index.js';
import type { FarbufNode } from '../node.js';
import { Client } from './client.js';

const LONGEST_PATH = 103; // the limit of sockaddr_un on macOS

export interface ClientSocket {
  readonly path: string;
  /** Removes the socket, disconnects its clients, and releases their regions, shares and drafts. */
  close(): Promise<void>;
}

export interface ClientOptions {
  /** True if the client runs in this process. It may then pass memory by address, and call the engine directly. */
  readonly sameProcess?: boolean;
}

export const localClients: Service<{ group(): Clients }> = {
  name: 'clients',
  setup: (ctx) => ({ group: () => new Clients(ctx) }),
};

/** Tracks the clients of one socket, and forwards the node's events to them. */
class Clients {
  private readonly all = new Set<Client>();

  private readonly removeListeners: (() => void)[];

  constructor(private readonly ctx: ServiceContext) {
    this.removeListeners = [
      ctx.on('notify', this.notified),
      ctx.on('peerLost', this.lost),
      ctx.on('shareFenced', (share) => this.all.forEach(({ requests }) => requests.shares.fenced(share))),
      ctx.on('shareEnded', (ended) => this.all.forEach(({ requests }) => requests.shares.ended(ended))),
    ];
  }

  /** Serves a client on the descriptor `socket`, and closes it afterwards. Resolves when the client has gone. */
  async serve(socket: number, { sameProcess = false }: ClientOptions = {}): Promise<void> {
    if (descriptors().peerUser(socket) !== process.geteuid?.()) {
      closeSync(socket);
      throw new FarbufError('DENIED', 'the client runs as another user');
    }
    const client = new Client(this.ctx, socket, sameProcess);
    this.all.add(client);
    await client.ended;
    this.all.delete(client);
  }

  async close(): Promise<void> {
    await Promise.all([...this.all].map((client) => client.drop()));
    for (const remove of this.removeListeners) remove();
  }

  private readonly notified = ({ peer, name, data }: NodeEvents['notify'][0]) => {
    const newestFirst = [...this.all].toReversed();
    const owner = (of: string) =>
      newestFirst.find(({ requests }) => requests.shares.holdsName(of)) ??
      newestFirst.find(({ requests }) => requests.shares.heldName(of));
    for (const client of name === undefined ? newestFirst : [owner(name)])
      client?.send({ event: 'notify', peer, name }, data);
  };

  private readonly lost = ({ peer, error }: NodeEvents['peerLost'][0]) => {
    for (const client of this.all) client.send({ event: 'peerLost', peer, error: encodeError(error, 'PEER_LOST') });
  };
}

/** Serves the one process at the other end of a connected Unix socket, and resolves when it has gone. */
export async function serveClient(node: FarbufNode, fd: number, options?: ClientOptions): Promise<void> {
  const clients = node.service(localClients).group();
  await clients.serve(fd, options).finally(() => clients.close());
}

/** Lets this user's other processes, such as Python's, use the node. Fails with EXISTS if another node has the path. */
export async function acceptClients(node: FarbufNode, path?: string): Promise<ClientSocket> {
  const clients = node.service(localClients).group();
  const server = createServer({ pauseOnConnect: true });
  const given = path ?? process.env.FARBUF_SOCKET;
  const where = given ? resolve(given) : defaultPath();
  const close = () => {
    server.close();
    return clients.close();
  };
  try {
    if (!given) await ownFolder(dirname(where));
    await listen(server, where);
  } catch (error) {
    await close();
    throw asFarbufError(error, 'IO');
  }
  const admit = async (socket: Socket) => clients.serve(descriptorOf(socket));
  server.on('error', ignore).on('connection', (socket) => void admit(socket).catch(() => socket.destroy()));
  return { path: where, close };
}

// Avoids TMPDIR, since a daemon and a shell of the same user may have different values for it.
function defaultPath(): string {
  const runtime = process.env.XDG_RUNTIME_DIR;
  const folder = runtime && isAbsolute(runtime) ? join(runtime, 'farbuf') : `/tmp/farbuf-${process.geteuid?.()}`;
  return join(folder, 'node.sock');
}

async function ownFolder(folder: string): Promise<void> {
  await mkdir(folder, { recursive: true, mode: 0o700 });
  const found = await lstat(folder);
  if (found.isDirectory() && found.uid === process.geteuid?.() && (found.mode & 0o077) === 0) return;
  throw new FarbufError('DENIED', `${folder} is not a folder that only this user can open`, {
    fix: 'Set FARBUF_SOCKET to a path in a folder of your own',
  });
}

async function listen(server: Server, path: string): Promise<void> {
  if (Buffer.byteLength(path) > LONGEST_PATH) {
    throw new FarbufError('CONFIG', `a socket's path holds at most ${LONGEST_PATH} bytes, and ${path} is longer`, {
      fix: 'Set FARBUF_SOCKET to a shorter one',
    });
  }
  const found = await lstat(path).catch(ignore);
  if (found) {
    if (!found.isSocket())
      throw new FarbufError('CONFIG', `${path} exists and is not a socket`, { fix: 'Choose another path' });
    if (await isAlive(path))
      throw new FarbufError('EXISTS', `another node has the socket ${path}`, {
        fix: 'Set FARBUF_SOCKET to another path',
      });
    await rm(path, { force: true });
  }
  await once(server.listen(path), 'listening');
  await chmod(path, 0o600);
}

async function isAlive(path: string): Promise<boolean> {
  const probe = connect(path);
  try {
    await once(probe, 'connect');
    return true;
  } catch (error) {
    return errnoOf(error) !== 'ECONNREFUSED';
  } finally {
    probe.destroy();
  }
}
