// Usage: node scripts/bench-cluster.mjs broadcast [RATE [SIZE]] | directory [NODES] | fleet [RATE [SIZE [PERCENT]]]
//                                       | page FILE | wire GBIT FILE...
// Makes measurements and a screenshot for the docs. Every command but `directory` needs root, for network namespaces.
import { main, SetupError } from './lib/commands.mjs';
import { build } from './lib/compile.mjs';
import { networkObstacle } from './lib/network.mjs';

const [name, ...args] = process.argv.slice(2);

await main(async () => {
  if (!['broadcast', 'directory', 'fleet', 'page', 'wire'].includes(name))
    throw new SetupError('choose broadcast, directory, fleet, page or wire');
  if (name !== 'directory' && networkObstacle()) throw new SetupError(networkObstacle());
  build();
  process.on('SIGINT', () => process.exit(130));
  await (await import(`./bench-cluster/${name}.mjs`)).run(...args);
});
