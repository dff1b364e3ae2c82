import { secure } from '../../dist/core/peers/authentication.js';
import { CONTROL_FRAMES } from '../../dist/core/rpc/framing.js';
import { CONTROL, dial } from '../../dist/core/peers/preamble.js';
import { KEY } from './peers.js';
import { rawRequests } from './raw-requests.js';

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

/** Options that keep a node from timing out while it waits for a heartbeat connection, which `rawPeer` never opens. */
export const PATIENT = { timeouts: { connect: 600_000 } };

export const loopback = ({ address }) => ({ host: '127.0.0.1', port: Number(address.split(':')[1]) });

/** Opens an authenticated control connection that sends only what the test tells it to. See `rawRequests`. */
export async function rawPeer(node) {
  const [plain] = await dial(loopback(node), new AbortController().signal, CONTROL);
  const socket = await secure(plain, 'client', Buffer.from(KEY, 'hex'));
  const { ask, closed } = rawRequests(socket, CONTROL_FRAMES);
  let lastId = 0;
  return { socket, closed, call: (call, args) => ask({ id: ++lastId, call, args }) };
}
