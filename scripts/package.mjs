// Writes an executable and a Python wheel for each platform into release/, with the licences and checksums.
import { copyFileSync, existsSync, mkdirSync, renameSync, statSync, writeFileSync } from 'node:fs';
import { basename, join } from 'node:path';
import { parseArgs } from 'node:util';
import { main, root, run, SetupError } from './lib/commands.mjs';
import { build } from './lib/compile.mjs';
import { npmPackages } from './lib/install.mjs';
import { digestOf, officialNode, pinnedNode, toolchain } from './package/bases.mjs';
import { bundle } from './package/bundle.mjs';
import { notices } from './package/notices.mjs';
import { HOST, targetNamed, TARGETS } from './package/targets.mjs';
import { filesIn, wheelName, writeWheel } from './package/wheel.mjs';

const USAGE = 'Usage: npm run package -- [--all | TARGET...] [--official-node]';

/** Extra files to embed in the executable. Each becomes an asset named by its path from the project's root. */
const FILES = ['package.json', 'plugins/tinygpu-driverkit/sidecar.py'];

const release = join(root, 'release');

function readArguments() {
  const flag = { type: 'boolean', default: false };
  try {
    return parseArgs({ options: { all: flag, 'official-node': flag }, allowPositionals: true });
  } catch (error) {
    throw new SetupError(`${error.message.split('. ')[0]}. ${USAGE}`);
  }
}

function chooseTargets(all, names) {
  if (all && names.length > 0) throw new SetupError(`give --all or targets, not both. ${USAGE}`);
  const targets = all ? TARGETS : [...new Set(names.length > 0 ? names : [HOST])].map(targetNamed);
  const foreign = targets.find((target) => !target.buildsHere);
  if (foreign) throw new SetupError(`${foreign.name} can be packaged only on Linux`);
  return targets;
}

/** Returns the assets that every platform shares, and the folders of the npm packages bundled into them. */
async function commonAssets(work) {
  const { modules, packages } = await bundle(join(work, 'bundle'));
  const { TEMPLATES } = await import('../dist/cli/commands/plugin/templates.js');
  const files = Object.fromEntries(
    [...FILES, ...Object.values(TEMPLATES).flat()].map((path) => [path, join(root, path)]),
  );
  const { collectDeclarations, DECLARATIONS_ASSET } = await import('../dist/core/declarations.js');
  files[DECLARATIONS_ASSET] = join(work, DECLARATIONS_ASSET);
  // Escape @types/node's mention of NODE_SEA_FUSE: embedding the assets fails if the executable has that string twice.
  const declarations = JSON.stringify(await collectDeclarations()).replaceAll('NODE_SEA_FUSE', 'NODE_SEA_\\u0046USE');
  writeFileSync(files[DECLARATIONS_ASSET], declarations);
  return { assets: { ...files, ...modules }, packages };
}

const mebibytesOf = (file) => Math.round(statSync(file).size / 2 ** 20);

function writeExecutable(target, assets, addons, node, hostNode) {
  const job = {
    platform: target.platform,
    arch: target.arch,
    base: target.prepareBase(join(node, 'bin/node')),
    assets: { ...assets, ...addons },
    output: join(root, target.folder, 'farbuf'),
  };
  run(join(hostNode, 'bin/node'), ['scripts/package/inject.mjs', JSON.stringify(job)]);
  target.sign?.(job.output);

  const executable = `farbuf-${target.name}`;
  renameSync(job.output, join(release, executable));
  console.log(
    `release/${executable}: ${mebibytesOf(join(release, executable))} MiB, with ${Object.keys(addons).join(', ')}`,
  );
}

/** A platform without libnode gets a wheel that contains the executable, which Python runs as a child process. */
function packWheel(target, assets) {
  const inRelease = (...names) => Object.fromEntries(names.map((name) => [name, join(release, name)]));
  const folder = join(root, target.folder, 'runtime');
  const licences = {
    ...inRelease('LICENSE', 'THIRD_PARTY_NOTICES.md'),
    ...(target.writeRuntime?.(folder) ?? inRelease('LICENSE.node')),
  };
  const runtime = target.writeRuntime
    ? {
        ...filesIn(folder),
        ...Object.fromEntries(Object.entries(assets).map(([name, file]) => [`assets/${name}`, file])),
      }
    : { farbuf: join(release, `farbuf-${target.name}`) };
  const wheel = writeWheel(release, target.wheelPlatform, runtime, licences);
  console.log(
    `release/${basename(wheel)}: ${mebibytesOf(wheel)} MiB, with the node as a ${target.writeRuntime ? 'thread' : 'child process'}`,
  );
}

/** Writes SHA256SUMS for every executable and wheel in release/, including those of earlier runs. */
function writeChecksums() {
  const present = TARGETS.flatMap(({ name, wheelPlatform }) => [`farbuf-${name}`, wheelName(wheelPlatform)]).filter(
    (file) => existsSync(join(release, file)),
  );
  const lines = present.map((file) => `${digestOf(join(release, file))}  ${file}\n`);
  writeFileSync(join(release, 'SHA256SUMS'), lines.join(''));
}

await main(async () => {
  const { values, positionals } = readArguments();
  const targets = chooseTargets(values.all, positionals);
  const host = targetNamed(HOST);
  build({ native: false });
  npmPackages(toolchain);

  // Every Node binary is fetched before compiling, so that a failed download is reported early.
  const nodeFor = values['official-node'] ? officialNode : pinnedNode;
  const nodes = new Map();
  for (const target of new Set([host, ...targets])) nodes.set(target, await nodeFor(target));

  const { assets, packages } = await commonAssets(join(root, 'build-release/common'));
  mkdirSync(release, { recursive: true });
  copyFileSync(join(root, 'LICENSE'), join(release, 'LICENSE'));
  copyFileSync(join(nodes.get(host), 'LICENSE'), join(release, 'LICENSE.node'));
  writeFileSync(join(release, 'THIRD_PARTY_NOTICES.md'), notices(packages));
  for (const target of targets) {
    const addons = target.buildAddons();
    writeExecutable(target, assets, addons, nodes.get(target), nodes.get(host));
    packWheel(target, { ...assets, ...addons });
    writeChecksums();
  }
});
