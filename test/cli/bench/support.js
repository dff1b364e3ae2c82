import { fileURLToPath } from 'node:url';
import { useCommandLine } from '../../support/command-line.js';

const PACED = fileURLToPath(new URL('paced-link.js', import.meta.url));
let files = 0;

/** Like `useCommandLine`, but adds `paced`, which runs `farbuf bench` and gives `options` to paced-link.js. */
export function usePacedLink() {
  const cli = useCommandLine();
  cli.paced = async (options, flags) => {
    const config = cli.write(`${++files}.json`, JSON.stringify({ plugins: [{ use: PACED, options }] }));
    const result = await cli.run(['bench', '--config', config, ...flags.split(' ')]);
    return flags.includes('--json') ? { ...result, ...JSON.parse(result.stdout) } : result;
  };
  return cli;
}
