// The child process behind `nodes.peer()` in peers.js. It opens a node, and runs the functions that the test sends.
import * as farbuf from 'farbuf';
import * as helpers from './pattern.js';

const scope = { farbuf, ...helpers, reopen };
await reopen();

/** Replaces the node with a new one of the same options. */
async function reopen() {
  await scope.node?.close();
  scope.node = await farbuf.open(JSON.parse(process.argv[2]));
  scope.notifications = [];
  scope.node.on('notify', (notification) => scope.notifications.push(notification));
}

process.on('disconnect', () => process.exit());
process.on('message', async ({ id, source, args }) => {
  try {
    // oxlint-disable-next-line no-eval
    process.send({ id, result: await (0, eval)(`(${source})`)(scope, ...args) });
  } catch (error) {
    process.send({ id, error: { message: error.stack, code: error.code, fenced: error.fenced } });
  }
});
process.send({ id: 0, result: { name: scope.node.name, address: scope.node.address } });
