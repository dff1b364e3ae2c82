import { once } from 'node:events';
import { connect, createServer } from 'node:net';

/**
 * A TCP proxy in front of a loopback port. `bytes` counts the traffic in both directions. Each direction is delayed by
 * half of `roundTripMs`. After `limit` bytes the proxy forwards nothing more, and `reached` resolves.
 */
export async function countingProxy(port, { roundTripMs = 0, limit = Infinity } = {}) {
  const sockets = new Set();
  let reach;
  const proxy = { bytes: 0, reached: new Promise((resolve) => (reach = resolve)) };
  const later = roundTripMs > 0 ? (work) => setTimeout(work, roundTripMs / 2) : (work) => work();
  const pass = (from, to) => {
    sockets.add(from.setNoDelay());
    from.on('data', (chunk) => {
      if (proxy.bytes >= limit) return reach();
      proxy.bytes += chunk.length;
      return later(() => to.write(chunk) || from.pause());
    });
    to.on('drain', () => from.resume());
    from.on('error', () => {}).on('close', () => later(() => to.end()));
  };
  const server = createServer((client) => {
    const upstream = connect({ host: '127.0.0.1', port });
    // Hold back the client's first bytes for one round trip, to simulate TCP's handshake.
    if (roundTripMs > 0) setTimeout(() => client.resume(), roundTripMs);
    pass(client, upstream);
    pass(upstream, client);
    if (roundTripMs > 0) client.pause();
  });
  await once(server.listen(0, '127.0.0.1'), 'listening');
  return Object.assign(proxy, {
    port: server.address().port,
    close() {
      server.close();
      for (const socket of sockets) socket.destroy();
    },
  });
}
