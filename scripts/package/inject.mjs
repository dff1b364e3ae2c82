// Embeds the assets in a Node binary, using pkg. Run this script with the same Node version as that binary, because the
// format of the embedded data depends on the version.
import { copyFileSync, mkdirSync, mkdtempSync, rmSync, writeFileSync } from 'node:fs';
import { createRequire } from 'node:module';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { fileURLToPath } from 'node:url';
import { toolchain } from './bases.mjs';

const { platform, arch, base, assets, output } = JSON.parse(process.argv[2]);

globalThis.fetch = (url) => {
  throw new Error(`packaging must not download ${url}`);
};

/** Puts our Node binary in pkg's cache, to avoid a download. This relies on internals, so pkg's version is pinned. */
function fillCache(home) {
  const folder = join(
    home,
    '.pkg-cache/sea',
    `node-${process.version}-${platform === 'macos' ? 'darwin' : platform}-${arch}`,
  );
  mkdirSync(join(folder, 'bin'), { recursive: true });
  copyFileSync(base, join(folder, 'bin/node'));
  for (const marker of ['.tar.gz', '.tar.gz.ok', '/bin/node.ok']) writeFileSync(folder + marker, '');
}

const home = mkdtempSync(join(tmpdir(), 'farbuf-pkg-'));
try {
  process.env.HOME = home;
  fillCache(home);
  rmSync(output, { force: true });
  const sea = createRequire(join(toolchain, 'package.json'))('@yao-pkg/pkg/lib-es5/sea.js').default;
  await sea(fileURLToPath(new URL('boot.cjs', import.meta.url)), {
    // macos.mjs signs the executable instead, because pkg merely prints a warning if signing fails.
    signature: false,
    targets: [{ nodeRange: `node${process.versions.node}`, platform, arch, output }],
    seaConfig: {
      assets,
      execArgv: [
        '--experimental-transform-types',
        '--disable-warning=ExperimentalWarning',
        '--disable-warning=MODULE_TYPELESS_PACKAGE_JSON',
      ],
      // Ignores NODE_OPTIONS, which is meant for the user's own Node.
      execArgvExtension: 'none',
    },
  });
} finally {
  rmSync(home, { recursive: true, force: true });
}
