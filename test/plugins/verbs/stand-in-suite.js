import { fileURLToPath } from 'node:url';
import { cudaStandInEnv } from '../../stand-ins/cuda/index.js';
import { verbsStandInEnv, verbsStandInIsBuilt } from '../../stand-ins/verbs/index.js';
import { useFolder } from '../../support/folder.js';
import { useNodes } from '../../support/peers.js';

const CASES = fileURLToPath(new URL('./stand-in-process.js', import.meta.url));

const runInPeer = (_, file, ...which) =>
  process
    .getBuiltinModule('node:module')
    .createRequire(file)(file)
    .runCase(...which);

/** Runs groups of cases in one child process. `settings(scratchFolder)` returns extra environment variables for it. */
export function describeOnStandIn(title, groups, settings = () => ({})) {
  (verbsStandInIsBuilt ? describe : describe.skip)(`${title} (needs libibverbs-dev to build)`, () => {
    const nodes = useNodes(after);
    const box = useFolder('farbuf-verbs-', { shared: true });
    let peer;

    before(async () => {
      const traces = { FAKE_VERBS_TRACE: box.path('verbs'), FAKE_CUDA_TRACE: box.path('cuda') };
      const variables = { ...traces, ...settings(box.folder) };
      peer = await nodes.peer({ plugins: [] }, { env: verbsStandInEnv(variables, cudaStandInEnv()) });
    });

    for (const [group, cases] of Object.entries(groups)) {
      describe(group, () => {
        for (const name of Object.keys(cases)) it(name, () => peer.run(runInPeer, CASES, group, name));
      });
    }
  });
}
