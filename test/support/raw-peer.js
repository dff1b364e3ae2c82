import { secure } from '../../dist/core/peers/authentication.js';
import { CONTROL_FRAMES, Deframer, frame } from '../../dist/core/rpc/framing.js';
import { CONTROL, dial } from '../../dist/core/peers/preamble.js';
import { KEY } from './peers.js';

export const GREETING = {
  name: 'raw',
  instance: 'one',
  host: 'elsewhere',
  user: 0,
  authority: 'raw',
  memories: [{ name: 'host', provider: 'host', capacity: 1, cpu: true, pcieLegs: 0 }],
  transports: [{ name: 'tcp', bytesPerSecond: 1 }],
  cores: 1,
  encrypt: false,
  peerTimeout: 15_000,
};

/** A raw peer opens no heartbeat, so its node must be this patient. */
export const PATIENT = { timeouts: { connect: 600_000 } };

export const loopback = ({ address }) => ({ host: '127.0.0.1', port: Number(address.split(':')[1]) });

/**
 * A control connection with the key and without farbuf's manners. `call` resolves with the answer's envelope, or with
 * undefined once the node has hung up. `calls` are those that the node made.
 */
export async function rawPeer(node) {
  const [plain] = await dial(loopback(node), new AbortController().signal, CONTROL);
  const socket = await secure(plain, 'client', Buffer.from(KEY, 'hex'));
  const [waiting, deframer, calls] = [new Map(), new Deframer(CONTROL_FRAMES), []];
  const closed = new Promise((resolve) => socket.on('close', () => resolve()));
  socket.on('data', (chunk) => {
    for (const { text } of deframer.push(chunk)) {
      const message = JSON.parse(text);
      if (message.call) calls.push(message);
      else if (!message.working) waiting.get(message.id)?.(message);
    }
  });
  let lastId = 0;
  return {
    socket,
    closed,
    calls,
    send: (message) => socket.write(frame(CONTROL_FRAMES, message)),
    call(call, args) {
      const id = ++lastId;
      socket.write(frame(CONTROL_FRAMES, { id, call, args }));
      return Promise.race([new Promise((resolve) => waiting.set(id, resolve)), closed]);
    },
  };
}
