// The entry point of a node embedded in Python. It isolates `process` from the host program, then opens the node.
const { createWriteStream } = require('node:fs');
const { Readable } = require('node:stream');

const { reportToHost } = globalThis;
delete globalThis.reportToHost;
const [fd, surroundings] = process.argv.splice(2);
const { options, env, cwd } = JSON.parse(surroundings);

process.env = env;
process.cwd = () => cwd;
// Node.js installs signal handlers from its listeners for these two events. They would replace the host program's.
process.removeAllListeners('newListener').removeAllListeners('removeListener');
const log = createWriteStream(null, { fd: 2, autoClose: false }).on('error', () => {});
Object.defineProperties(process, {
  stdin: { value: Readable.from([]) },
  stdout: { value: log },
  stderr: { value: log },
});

function fail(error) {
  const isOurs = error?.name === 'FarbufError';
  const { code, reason, fix } = isOurs
    ? error
    : { code: 'INTERNAL', reason: `the node failed: ${error?.stack ?? error}` };
  reportToHost(JSON.stringify({ error: { code, reason, fix } }));
  if (!isOurs) log.write(`farbuf error: ${reason}\n`, () => process.exit(1));
  else process.exit(1);
}

process.on('uncaughtException', fail);
require('./boot.cjs')
  .load('dist/index.js')
  .then(async ({ open, serveClient }) => {
    const node = await open(options);
    await serveClient(node, Number(fd), { sameProcess: true }).finally(() => node.close());
    // Exits explicitly, because a plugin's leftover timer would keep the event loop alive.
    process.exit(0);
  })
  .catch(fail);
