// Usage: node library-caller.js own|peers|broadcast STORE HELPER HELPER
// Carries out the requests of callers.js with the TypeScript library.
import { readFileSync, writeFileSync } from 'node:fs';
import { createInterface } from 'node:readline';
import { open, parseUrl } from 'farbuf';
import { load, store } from '../../support/pattern.js';

const [road, folder, first, second] = process.argv.slice(2);
const node = await open({ listen: '127.0.0.1:0', store: folder, serve: true });
const kept = new Map();
let aborter, landed;
process.on('SIGINT', () => aborter.abort());

const lookup = async (url, options) => kept.get(url) ?? node.lookup(url, options);

/** Allocates the caller's end of a copy: on this node, or on the first helper node if `road` is `peers`. */
const allocate = (size, memory) =>
  road === 'peers' ? node.create(`far://${first}/side`, size, { memory }) : node.alloc(size, { memory });
const free = (side) => side?.free?.() ?? side?.discard?.();

/** Broadcasts. The result has the last receiver's `path`, since the tests check a copy that went through a relay. */
async function broadcast(from, url, options) {
  const { bytes, delivered, failed } = await node.broadcast(from, url, options);
  if (failed.length > 0) throw failed[0].error;
  return { bytes, path: delivered.at(-1).path };
}

async function send(source, { url, create, memory, ...options }) {
  if (road === 'broadcast') {
    const { node: owner, name } = parseUrl(url);
    try {
      return await broadcast(source, `far://${first},${owner}/${name}`, { memory, ...options });
    } finally {
      for (const { name: left } of await node.list(`far://${first}/${name}`))
        await node.remove(`far://${first}/${left}`);
    }
  }
  if (!create) return node.copy(source, await lookup(url), options);
  const draft = await node.create(url, source.size, { memory });
  try {
    const receipt = await node.copy(source, draft, options);
    await draft.commit();
    return receipt;
  } catch (error) {
    await draft.discard();
    throw error;
  }
}

const ops = {
  lookup: async ({ url }) => void kept.set(url, await node.lookup(url)),

  async write({ file, ...request }) {
    const bytes = readFileSync(file);
    const source = await allocate(bytes.length, request.memory);
    try {
      // Fill the source from a mappable region, so that this set-up copy uses shm and avoids the TCP proxy of tap.js.
      const staged = await node.alloc(bytes.length, { memory: 'host' });
      await store(node, staged, bytes);
      await node.copy(staged, source).finally(() => staged.free());
      return await send(source, request);
    } finally {
      await free(source);
    }
  },

  async read({ url, memory, ...options }) {
    const remote = await lookup(url);
    if (road === 'broadcast') {
      for (const { name } of await node.list(`far://${second}`)) await node.remove(`far://${second}/${name}`);
      return broadcast(remote, `far://${first},${second}/landed`, { memory, ...options });
    }
    await free(landed);
    landed = await allocate(remote.size, memory);
    return node.copy(remote, landed, options);
  },

  async save({ file }) {
    if (road !== 'broadcast') return writeFileSync(file, await load(node, landed));
    for (const { name } of await node.list(`far://${second}`))
      writeFileSync(file, await load(node, await node.lookup(`far://${second}/${name}`)));
  },
};

for await (const line of createInterface({ input: process.stdin })) {
  const { op, ...request } = JSON.parse(line);
  aborter = new AbortController();
  const answer = await ops[op]({ ...request, signal: aborter.signal }).catch(({ code, message, peer }) => ({
    error: { code, message, peer },
  }));
  console.log(JSON.stringify(answer ?? {}));
}
await node.close();
