import { closeSync } from 'node:fs';
import { Socket } from 'node:net';
import { serveClient } from 'farbuf';
import { native } from '../../dist/core/native/bindings.js';
import { FRAMES } from '../../dist/services/clients/wire.js';
import { rawRequests } from './raw-requests.js';

/** Makes the node serve a new local client. `ours` is the client's socket. The node passes two more sockets over it. */
export function connectClient(node) {
  const [ours, theirs] = native().socketPair();
  return { ours, served: serveClient(node, theirs) };
}

/** A local client whose `ask` method sends any request, valid or not. `rawRequests` documents that method. */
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
