// Ways to keep a test's outcome independent of the machine's speed.
import { once } from 'node:events';
import { createServer } from 'node:net';
import sinon from 'sinon';

/** Timeouts too long to expire during a test, for tests that are not about timeouts. */
export const LONG_TIMEOUTS = { connect: 120_000, stall: 120_000, peer: 120_000, fence: 120_000 };

/** Runs `work` with changed timeouts on the node that looked up `remote`, and then restores the timeouts. */
export async function withTimeouts(remote, changes, work) {
  const { timeouts } = remote.place.session.rpc;
  const before = { ...timeouts };
  Object.assign(timeouts, changes);
  try {
    return await work();
  } finally {
    Object.assign(timeouts, before);
  }
}

/**
 * Fakes `performance.now()` and `setInterval` in this process during each test of the suite. The returned function
 * advances the fake clock by `ms`.
 */
export function useManualClock() {
  let clock;
  beforeEach(() => void (clock = sinon.useFakeTimers({ toFake: ['performance', 'setInterval', 'clearInterval'] })));
  afterEach(() => clock.restore());
  return (ms) => void clock.tick(ms);
}

/**
 * A free loopback address for a node that a test stops and then dials or restarts. The port is below the system's
 * ephemeral range, so another test that listens on port 0 cannot take it in the meantime.
 */
export async function reservedAddress() {
  while (true) {
    const port = 10_000 + Math.floor(Math.random() * 16_000);
    const server = createServer().listen(port, '127.0.0.1');
    try {
      await once(server, 'listening');
    } catch (error) {
      if (error.code === 'EADDRINUSE') continue;
      throw error;
    }
    await once(server.close(), 'close');
    return `127.0.0.1:${port}`;
  }
}
