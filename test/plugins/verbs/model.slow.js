import { readFileSync } from 'node:fs';
import { cudaStandInEnv } from '../../stand-ins/cuda/index.js';
import { docaStandInIsBuilt, fabricEnv } from '../../stand-ins/doca/index.js';
import { FABRICS, modelSettings } from '../../stand-ins/verbs/model.js';
import { itConforms } from '../../support/conformance.js';
import { useFolder } from '../../support/folder.js';
import { MODEL_GROUPS } from './stand-in-process.js';
import { describeOnStandIn } from './stand-in-suite.js';

describeOnStandIn('verbs on the model of two hosts', MODEL_GROUPS, (folder) => {
  // The fake NUMA node 0 gets every CPU that this process may use, and node 1 gets only the last.
  const [, all, last] = /Cpus_allowed_list:\s*(\S*?(\d+))$/m.exec(readFileSync('/proc/self/status', 'utf8'));
  return { ...modelSettings(folder, { hosts: 2, cpus: [all, last] }), SECOND_SOCKET_CPU: last };
});

(docaStandInIsBuilt ? describe : describe.skip)(
  'verbs between processes of the model (needs libibverbs-dev to build)',
  () => {
    const box = useFolder();

    itConforms('verbs', {
      beside: ['linux-cuda-doca'],
      light: true,
      grep: /^verbs (host to host|cuda:3 to cuda:4)/,
      groups: ['verbs host to host', 'verbs cuda:3 to cuda:4'],
      env: () => fabricEnv({ ...modelSettings(box.folder), ...FABRICS.InfiniBand }, cudaStandInEnv()),
    });
  },
);
