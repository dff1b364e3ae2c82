// A one-sided transport in pure TypeScript. The owner's end of a socket emulates the NIC: it checks each piece against
// the access key, and reads or writes host memory by its file descriptor. The option `fault` plants a bug in it.
import { randomUUID } from 'node:crypto';
import { readSync, writeSync } from 'node:fs';
import type { Socket } from 'node:net';
import { setTimeout as sleep } from 'node:timers/promises';
import { deserialize, serialize } from 'node:v8';
import { definePlugin, FarbufError, TRANSPORT, z } from 'farbuf/plugin';
import type { Extents, MemoryRange, Move, OneSidedLink } from 'farbuf/plugin';

const options = z.strictObject({
  fault: z.enum(['early', 'lost-byte', 'no-revoke', 'any-access', 'no-fence', 'no-link']).optional(),
});
type Fault = z.infer<typeof options>['fault'];

interface Request {
  id: number;
  key: string;
  extents: Extents;
  /** The bytes to write. Absent in a read request. */
  payload?: Buffer;
}
interface Reply {
  reply: number;
  payload?: Buffer;
  error?: string;
}

function total(extents: Extents): number {
  return extents.reduce((sum, value, index) => sum + (index % 2) * value, 0);
}

/** Packs the extents into `bytes` with readSync, or spreads `bytes` over them with writeSync. */
function transfer(io: typeof readSync, ranges: readonly MemoryRange[], extents: Extents, bytes: Buffer): Buffer {
  let done = 0;
  for (let i = 0; i < extents.length; i += 2) {
    let [at, left] = [extents[i]!, extents[i + 1]!];
    for (const { allocation, offset, length } of ranges) {
      const count = Math.min(left, length - at, bytes.length - done);
      if (count > 0) {
        done += io(allocation.fd!, bytes, done, count, offset + at);
        left -= count;
      }
      at = Math.max(0, at - length);
    }
    if (left > 0 && done < bytes.length) throw new Error('a piece lies outside the key');
  }
  return bytes;
}

/** Keeps writing to the memory for two seconds, like a NIC that was never stopped. Closing the link does not end it. */
async function keepLanding(ranges: readonly MemoryRange[], extents: Extents): Promise<void> {
  for (let i = 0; i < 100; i++) {
    await sleep(20, undefined, { ref: false });
    transfer(writeSync, ranges, extents, Buffer.from('late'));
  }
}

function requireDescriptors(ranges: readonly MemoryRange[]): void {
  if (ranges.some(({ allocation }) => allocation.fd === undefined))
    throw new FarbufError('NO_PATH', 'it has no descriptor');
}

function frames(socket: Socket, receive: (message: Request | Reply) => void): (message: Request | Reply) => void {
  let wanted: number | undefined;
  socket.setNoDelay().on('readable', () => {
    for (let chunk: Buffer | null; (chunk = socket.read(wanted ?? 4))?.length === (wanted ?? 4);) {
      if (wanted !== undefined) receive(deserialize(chunk!));
      wanted = wanted === undefined ? chunk!.readUInt32LE() : undefined;
    }
  });
  return (message) => {
    const body = serialize(message);
    socket.write(new Uint8Array(Uint32Array.of(body.length).buffer));
    socket.write(body);
  };
}

function link(socket: Socket, fault: Fault): OneSidedLink {
  const keys = new Map<string, { ranges: readonly MemoryRange[]; access: string }>();
  const waiting = new Map<number, (reply: Reply) => void>();
  let lastId = 0;

  function serve({ key, extents, payload }: Request): Buffer | undefined {
    const grant = keys.get(key);
    if (!grant) throw new Error('the key is not valid');
    if (!payload) return transfer(readSync, grant.ranges, extents, Buffer.alloc(total(extents)));
    if (grant.access !== 'write' && fault !== 'any-access') throw new Error('the key is for reading');
    const lost = fault === 'lost-byte' && payload.length === 65537 ? 1 : 0;
    transfer(writeSync, grant.ranges, extents, payload.subarray(0, payload.length - lost));
    return undefined;
  }

  const send = frames(socket, (message) => {
    if ('reply' in message) return waiting.get(message.reply)?.(message);
    try {
      send({ reply: message.id, payload: serve(message) });
    } catch (error) {
      send({ reply: message.id, error: String(error) });
    }
  });
  socket.on('error', () => {});
  socket.on('close', () => waiting.forEach((settle, reply) => settle({ reply, error: 'the connection closed' })));

  async function move({ op, ranges, local, key, remote, signal, progress }: Move): Promise<void> {
    requireDescriptors(ranges);
    if (socket.destroyed) throw new Error('the connection closed');
    const id = ++lastId;
    const payload = op === 'write' ? transfer(readSync, ranges, local, Buffer.alloc(total(local))) : undefined;
    const reply = await new Promise<Reply>((resolve) => {
      waiting.set(id, resolve);
      // A cancelled read can end at once, since only this function stores its bytes. A cancelled write must wait for
      // the owner's reply, since the owner may still store its bytes.
      if (op === 'read') signal.onabort = () => resolve({ reply: id, error: 'cancelled' });
      send({ id, key: key as string, extents: remote, payload });
    });
    waiting.delete(id);
    if (signal.aborted && op === 'read' && fault === 'no-fence') keepLanding(ranges, local).catch(() => {});
    if (reply.error) throw new Error(reply.error);
    if (reply.payload) transfer(writeSync, ranges, local, reply.payload);
    progress();
  }

  return {
    type: 'one-sided',
    grant(ranges, access) {
      requireDescriptors(ranges);
      const key = randomUUID();
      keys.set(key, { ranges, access });
      return { key, revoke: () => void (fault === 'no-revoke' || keys.delete(key)) };
    },
    move(wanted) {
      if (fault !== 'early') return move(wanted);
      // Report success now, but copy a minute later. Even a slow machine will check the destination before then.
      sleep(60_000, undefined, { ref: false })
        .then(() => move(wanted))
        .catch(() => {});
      return Promise.resolve();
    },
    close: () => void socket.destroy(),
  };
}

export default definePlugin({
  name: 'one-sided',
  apiVersion: 1,
  options,
  setup({ provide, options: { fault } }) {
    provide(TRANSPORT, {
      name: 'soft-nic',
      capabilities: { sort: 'direct', scope: 'network', bytesPerSecond: 1e8 },
      refuse: ({ source, destination }) =>
        source.name === 'host' && destination.name === 'host'
          ? undefined
          : { reason: 'it reaches only host memory', fix: 'Use host memory' },
      async connect(setup) {
        if (fault === 'no-link') throw new Error('the cable is unplugged');
        const [socket] = await setup.sockets(1);
        return link(socket!, fault);
      },
    });
  },
});
