import { readFileSync, rmSync } from 'node:fs';
import { createRequire } from 'node:module';
import { join, relative } from 'node:path';
import { root } from '../lib/commands.mjs';

/** The command line, and the two modules that users import. Keep this list in step with boot.cjs. */
const ENTRIES = ['dist/cli/main.js', 'dist/index.js', 'dist/plugin.js'];

/** Inlines etcd3's protocol definition: etcd3 reads .proto files from disk as it loads, and the executable has none. */
const inlineEtcdProtocol = {
  name: 'inline-etcd-protocol',
  setup(build) {
    build.onLoad({ filter: /etcd3\/lib\/connection-pool\.js$/ }, ({ path }) => {
      const { Root } = createRequire(path)('protobufjs');
      const protocol = new Root().loadSync(join(path, '../../proto/rpc.proto'), { keepCase: true });
      const source = readFileSync(path, 'utf8');
      const contents = source.replace(/loadSync\)\(`.*?`/, () => `fromJSON)(${JSON.stringify(protocol)}`);
      if (contents === source) throw new Error(`${path} no longer loads its protocol as expected`);
      return { contents };
    });
  },
};

/**
 * Bundles the compiled code as ES modules, split at each dynamic import so that a command parses only what it uses.
 * Returns each module's file by asset name, and the folders of the bundled npm packages.
 */
export async function bundle(folder) {
  const esbuild = await import('esbuild');
  rmSync(folder, { recursive: true, force: true });
  const { metafile } = await esbuild.build({
    absWorkingDir: root,
    entryPoints: ENTRIES,
    outbase: '.',
    outdir: folder,
    chunkNames: 'dist/chunks/[name]-[hash]',
    bundle: true,
    splitting: true,
    format: 'esm',
    platform: 'node',
    target: 'node24',
    // Some packages' `main` is a UMD file, whose imports a bundler cannot follow.
    mainFields: ['module', 'main'],
    // Node prints the source line of an uncaught error, which in minified code would be huge.
    minify: false,
    // Only cosmiconfig's TypeScript loader imports this package, and farbuf never calls that loader.
    external: ['typescript'],
    banner: { js: "const require = process.getBuiltinModule('node:module').createRequire(process.execPath);" },
    plugins: [inlineEtcdProtocol],
    metafile: true,
    logLevel: 'warning',
  });
  const outputs = Object.keys(metafile.outputs).map((path) => join(root, path));
  const packages = Object.values(metafile.outputs)
    .flatMap(({ inputs }) => Object.keys(inputs))
    .flatMap((path) => /^.*node_modules\/(@[^/]+\/)?[^/]+/.exec(path)?.[0] ?? []);
  return {
    modules: Object.fromEntries(outputs.map((file) => [relative(folder, file), file])),
    packages: [...new Set(packages)],
  };
}
