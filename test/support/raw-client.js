import { closeSync } from 'node:fs';
import { Socket } from 'node:net';
import { serveClient } from 'farbuf';
import { native } from '../../dist/core/native/bindings.js';
import { FRAMES } from '../../dist/services/clients/wire.js';
import { rawRequests } from './raw-requests.js';

/** Has the node accept a client, which has not yet taken its lanes. */
export function connectClient(node) {
  const [ours, theirs] = native().socketPair();
  return { ours, served: serveClient(node, theirs) };
}

/** A local client that sends any request. `ask` resolves with its answer, or with undefined once the node hangs up. */
export function rawClient(node, { ours, served } = connectClient(node)) {
  const [lane, second] = [0, 1].map(() => new Socket({ fd: native().receiveDescriptor(ours) }).on('error', () => {}));
  return {
    lane,
    ask: rawRequests(lane, FRAMES).ask,
    async leave() {
      lane.end();
      await served;
      second.destroy();
      closeSync(ours);
    },
  };
}
