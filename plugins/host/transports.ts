import type { Transport } from '../../plugin.js';

export const shm: Transport = {
  name: 'shm',
  capabilities: { sort: 'direct', scope: 'host', maps: 'fd', bytesPerSecond: 60e9 },
  connect: async (setup) => ({ type: 'mapping', sockets: await setup.localSockets(2) }),
};

export const tcp: Transport = {
  name: 'tcp',
  capabilities: { sort: 'stream', scope: 'network', bytesPerSecond: 5e9 },
  connect: async (setup) => ({ type: 'stream', streams: await setup.sockets(1 + setup.streams) }),
};

export const tls: Transport = {
  name: 'tls',
  capabilities: { sort: 'stream', scope: 'network', encrypted: true, bytesPerSecond: 0.5e9 },
  connect: (setup) => setup.encryptedLink(),
};
