import { once } from 'node:events';
import { connect, createServer } from 'node:net';

const OVERLAP = 64;

/** TCP proxies in front of nodes. They search their traffic for given bytes, and can stall a connection on a match. */
export function createTap() {
  const [servers, sockets, watchers] = [[], new Set(), new Set()];
  const tap = {
    carried: 0,

    /** Starts a proxy to `address`, and returns the proxy's address. */
    async before(address) {
      const [host, port] = address.split(':');
      const server = createServer((client) => {
        const upstream = connect({ host, port: Number(port) });
        void forward(client, upstream);
        void forward(upstream, client);
      });
      servers.push(server);
      await once(server.listen(0, '127.0.0.1'), 'listening');
      return `127.0.0.1:${server.address().port}`;
    },

    /** Watches for the sequence `bytes` (up to 64 bytes). The result's `seen` turns true once it crosses a proxy. */
    watch(bytes) {
      const watcher = { bytes, seen: false };
      watchers.add(watcher);
      return watcher;
    },

    /** Stalls any connection that carries `bytes`, before it delivers them all. Resolves at the first stall. */
    hold: (bytes) => new Promise((onHeld) => watchers.add({ bytes, onHeld, resumes: [] })),

    /** Cancels every `watch` and `hold` call, and resumes the stalled connections. */
    release() {
      const resumes = [...watchers].flatMap((watcher) => watcher.resumes ?? []);
      watchers.clear();
      for (const resume of resumes) resume();
    },

    close() {
      for (const server of servers) server.close();
      for (const socket of sockets) socket.destroy();
    },
  };

  async function forward(from, to) {
    sockets.add(from.setNoDelay());
    let tail = Buffer.alloc(0);
    try {
      for await (const chunk of from) {
        const recent = Buffer.concat([tail, chunk]);
        tail = recent.subarray(-OVERLAP);
        tap.carried += chunk.length;
        for (const watcher of watchers) {
          if (!recent.includes(watcher.bytes)) continue;
          watcher.seen = true;
          watcher.onHeld?.();
          if (watcher.resumes) await new Promise((resume) => watcher.resumes.push(resume));
        }
        await new Promise((written) => to.write(chunk, written));
      }
      to.end();
    } catch {
      to.destroy();
    }
    sockets.delete(from);
  }

  return tap;
}
