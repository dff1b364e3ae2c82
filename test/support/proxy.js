import { once } from 'node:events';
import { connect, createServer } from 'node:net';
import { setTimeout as sleep } from 'node:timers/promises';

/**
 * Returns a function that starts a TCP proxy in front of a node. The proxy's `pairs` are its connections in order: the
 * control connection, the heartbeat, then each link's lanes. `delay.delayMs` delays each chunk in both directions.
 */
export function useProxies() {
  const closers = [];
  afterEach(() => closers.splice(0).forEach((close) => close()));
  return async (address, delay = {}) => {
    const [host, port] = address.split(':');
    const pairs = [];
    const server = createServer((client) => {
      const upstream = connect({ host, port: Number(port) });
      const cut = () => {
        pair.ended = true;
        for (const socket of [client, upstream]) socket.destroy();
      };
      const pair = {
        cut,
        /** Resets the client's connection but keeps the one to the node open, so that the node does not notice. */
        cutCaller: () =>
          client
            .off('close', cut)
            .off('error', cut)
            .on('error', () => {})
            .resetAndDestroy(),
        sent: [],
        received: [],
        /** A test may replace this, to alter each chunk on its way to the node. */
        tamper: (chunk) => chunk,
        hold: () => [client, upstream].forEach((socket) => socket.pause()),
        release: () => [client, upstream].forEach((socket) => socket.resume()),
      };
      const pass = (to, chunk) => (delay.delayMs ? setTimeout(() => to.write(chunk), delay.delayMs) : to.write(chunk));
      client.on('data', (chunk) => pair.sent.push(chunk) && pass(upstream, pair.tamper(chunk)));
      upstream.on('data', (chunk) => pair.received.push(chunk) && pass(client, chunk));
      for (const socket of [client, upstream]) socket.setNoDelay().on('error', cut).on('close', cut);
      pairs.push(pair);
    });
    await once(server.listen(0, '127.0.0.1'), 'listening');
    closers.push(
      () => server.close(),
      () => pairs.forEach((pair) => pair.cut()),
    );
    return { pairs, url: `far://127.0.0.1:${server.address().port}`, refuseNew: () => server.close() };
  };
}

/** Returns a connection handler that proxies to `address`. Total traffic to it is limited to `bytesPerSecond`. */
export function throttle(address, bytesPerSecond) {
  let freeAt = 0;
  const pace = async (from, to) => {
    for await (const chunk of from) {
      // Allows 10 ms of catching up, so that a late timer does not lower the rate.
      freeAt = Math.max(freeAt, performance.now() - 10) + (1000 * chunk.length) / bytesPerSecond;
      if (freeAt > performance.now()) await sleep(freeAt - performance.now());
      to.write(chunk);
    }
  };
  return (client) => {
    const upstream = connect({ host: '127.0.0.1', port: Number(address.split(':')[1]) });
    const cut = () => [client, upstream].forEach((socket) => socket.destroy());
    for (const socket of [client, upstream]) socket.setNoDelay().on('error', cut).on('close', cut);
    pace(client, upstream).catch(cut);
    upstream.pipe(client);
  };
}
