import os from 'node:os';
import { syncBuiltinESMExports } from 'node:module';
import { FarbufError } from 'farbuf';
import { definePlugin, TRANSPORT } from 'farbuf/plugin';
import sinon from 'sinon';

export const HOSTILE = `</title></svg></td>"'><img src=x onerror=alert(1)><script>alert(2)</script>\x1b[2J\u202e`;

/** Calls `open` while the host name is HOSTILE. A node's default name comes from the host name, unvalidated. */
export async function hostileNode(open) {
  const stub = sinon.stub(os, 'hostname').returns(HOSTILE);
  syncBuiltinESMExports();
  try {
    return await open();
  } finally {
    stub.restore();
    syncBuiltinESMExports();
  }
}

/** A plugin whose transport, `cable`, outranks all others. Connecting fails if `problem(peer)` returns a reason. */
export function cable({ problem = () => undefined, unavailable } = {}) {
  const connect = async (setup) => {
    const reason = problem(setup.peer.name);
    if (reason) throw new FarbufError('NO_PATH', reason, { fix: 'Plug it in' });
    return { type: 'stream', streams: await setup.sockets(2) };
  };
  const capabilities = { sort: 'stream', scope: 'network', bytesPerSecond: 1e15 };
  const setup = (ctx) => {
    if (unavailable) throw new FarbufError('UNAVAILABLE', unavailable, { fix: 'Install its driver' });
    ctx.provide(TRANSPORT, { name: 'cable', capabilities, connect });
  };
  return { use: definePlugin({ name: 'cables', apiVersion: 1, setup }), optional: true };
}

export const BRIEFLY = ['--bench', '--size', '4KiB,256KiB', '--duration', '0.02'];
