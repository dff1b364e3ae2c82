// An embedded node's first code. It detaches `process` from what belongs to the host program, and then boots.
const { createWriteStream } = require('node:fs');
const { Readable } = require('node:stream');

const { reportToHost } = globalThis;
delete globalThis.reportToHost;
const [fd, surroundings] = process.argv.splice(2);
const { options, env, cwd } = JSON.parse(surroundings);

process.env = env;
process.cwd = () => cwd;
// Node installs a signal handler when a listener for that signal is added.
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
    // A plugin may have left a timer running.
    process.exit(0);
  })
  .catch(fail);
