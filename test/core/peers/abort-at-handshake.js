// Usage: node abort-at-handshake.js COUNT. Makes COUNT TLS connections, and destroys each right after its handshake.
import { once } from 'node:events';
import { connect, createServer } from 'node:net';
import { secure } from '../../../dist/core/peers/authentication.js';

const count = Number(process.argv[2]);
const key = Buffer.alloc(32, 1);
let aborted = 0;

async function play([role, socket]) {
  const closed = new Promise((resolve) => socket.on('error', () => {}).on('close', resolve));
  const tls = await secure(socket, role, key).catch(() => {});
  if (tls && role === 'client') {
    socket.destroy(new Error('the set-up was aborted'));
    aborted++;
  } else tls?.resume();
  await closed;
}

const server = createServer({ noDelay: true }).listen(0, '127.0.0.1');
await once(server, 'listening');
for (let made = 0; made < count; made++) {
  const client = connect({ host: '127.0.0.1', port: server.address().port, noDelay: true });
  const [[accepted]] = await Promise.all([once(server, 'connection'), once(client, 'connect')]);
  await Promise.all(Object.entries({ client, server: accepted }).map(play));
}
server.close();
console.log(aborted);
