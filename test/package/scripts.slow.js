import assert from 'node:assert/strict';
import { runCases } from '../cli/run-cases.js';
import { useCommandLine } from '../support/command-line.js';
import { packagedExecutable } from '../support/executable.js';

describe('scripts and doctor in the executable, with an empty PATH', () => {
  const cli = useCommandLine({ program: () => [packagedExecutable()] });
  runCases(cli);

  it('examines the machine past a plugin that crashes', async () => {
    cli.write(
      'crash.ts',
      `export default { name: 'crash', apiVersion: 1, setup: (): unknown => process.kill(process.pid, 'SIGKILL') };`,
    );
    cli.write('.farbufrc', 'plugins: [./crash.ts]\nlisten: 127.0.0.1:0');
    const { plugins, matrix } = JSON.parse((await cli.run(['doctor', '--json'])).stdout);
    assert.match(plugins[1].reason, /crashed with SIGKILL/);
    assert.equal(matrix.filter((trial) => trial.verifiedBytes > 0).length, 6);
  });
});
