import { useCommandLine } from '../support/command-line.js';

export const cells = (matrix) =>
  Object.fromEntries(matrix.map((it) => [`${it.memory} ${it.transport} ${it.op}`, it.result]));
export const named = (list, wanted) => list.find(({ name }) => name === wanted);

export function useDoctor() {
  const cli = useCommandLine();
  // Doctor's port check binds the listen address, so use a free port rather than that of a real node on this machine.
  const start = (args, env) => cli.start(['doctor', ...args], { env: { FARBUF_LISTEN: '127.0.0.1:0', ...env } });
  async function doctor(args = [], env = {}) {
    const { code, stdout } = await start(['--json', ...args], env).result;
    return { code, ...JSON.parse(stdout) };
  }
  function plugin(name, setup) {
    const head = `import * as fs from 'node:fs';\nimport * as farbuf from 'farbuf/plugin';`;
    cli.write(`${name}.mjs`, `${head}\nexport default { name: '${name}', apiVersion: 1, setup(ctx) { ${setup} } };`);
    return `./${name}.mjs`;
  }
  const listPlugins = (...plugins) => cli.write('.farbufrc', JSON.stringify({ plugins }));

  return { cli, start, doctor, plugin, listPlugins };
}
