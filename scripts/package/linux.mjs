import { writeFileSync } from 'node:fs';
import { basename, dirname, join } from 'node:path';
import { capture, root, SetupError } from '../lib/commands.mjs';
import { condaEnvironment, findConda } from '../lib/install.mjs';
import { buildAddons, NODE_API } from './addons.mjs';
import { writeRuntime } from './runtime.mjs';

/** What the Node base itself needs. */
const GLIBC_MINOR = 28;

/** Pinned, so that a release has the verbs addon whatever this machine has installed. */
function verbsHeaders() {
  return join(condaEnvironment('release-rdma-core', ['rdma-core=53']), 'include');
}

/** Why an addon, as readelf and nm describe it, would not load on every supported system. */
export function elfFaults({ dynamic, undefinedSymbols, glibcMinor = GLIBC_MINOR }) {
  const tooNew = [...dynamic.matchAll(/GLIBC_2\.(\d+)/g)].filter(([, minor]) => Number(minor) > glibcMinor);
  // A function that the old glibc lacks still links, as a strong reference with no version.
  const unresolved = [...undefinedSymbols.matchAll(/^\s*U ([^@\s]+)$/gm)].filter(([, name]) => !NODE_API.test(name));
  return [
    ...tooNew.map(([version]) => `needs ${version}`),
    ...(/libstdc\+\+/.test(dynamic) ? ["needs the system's libstdc++"] : []),
    ...(/RPATH|RUNPATH/.test(dynamic) ? ['names a folder to load libraries from'] : []),
    ...unresolved.map(([, name]) => `uses ${name}, which nothing defines`),
  ];
}

export function linux({ arch, processor, condaPlatform, gcc }) {
  const name = `linux-${arch}`;
  const cross = arch !== process.arch;
  const portable = cross || Boolean(findConda());
  // CMake cannot change a folder's compiler.
  const folder = `build-release/${name}${portable ? '' : '-system'}`;
  const compiler = () => condaEnvironment(`release-${name}`, [gcc, `sysroot_${condaPlatform}=2.${GLIBC_MINOR}`]);
  const tool = (program) => (portable ? join(compiler(), 'bin', `${processor}-conda-linux-gnu-${program}`) : program);

  function finish(built, finished) {
    capture(tool('strip'), ['--strip-unneeded', '-o', finished, built]);
    // conda-forge's compiler records its own folder as a place to load libraries from.
    const script = join(root, folder, 'remove-rpath.cmake');
    writeFileSync(script, 'file(RPATH_REMOVE FILE "${ADDON}")\n');
    capture('cmake', [`-DADDON=${finished}`, '-P', script]);
    const faults = elfFaults({
      dynamic: capture(tool('readelf'), ['--dynamic', '--version-info', finished]),
      undefinedSymbols: capture(tool('nm'), ['--dynamic', '--undefined-only', finished]),
      glibcMinor: portable ? GLIBC_MINOR : Infinity,
    });
    if (faults.length > 0) throw new SetupError(`${basename(finished)} for ${name} ${faults.join('; ')}`);
  }

  return {
    name,
    platform: 'linux',
    arch,
    folder,
    nodePackage: `node-${name}`,
    nodePlatform: name,
    buildsHere: process.platform === 'linux',
    wheelPlatform: `${portable ? `manylinux_2_${GLIBC_MINOR}` : 'linux'}_${processor}`,

    /** Set where conda-forge has a libnode that is new enough. */
    writeRuntime: portable && !cross && arch === 'x64' ? (into) => writeRuntime(into, tool) : undefined,

    /** The oldest glibc, and the C++ libraries that Node needs, under which an emulator can run the executable. */
    libraries: () => ({
      sysroot: join(compiler(), `${processor}-conda-linux-gnu/sysroot`),
      runtime: dirname(capture(tool('g++'), ['-print-file-name=libstdc++.so.6']).trim()),
    }),

    buildAddons() {
      if (!portable) {
        console.error(
          `Using the system compiler, so the executable needs this machine's glibc or newer. With micromamba on PATH it needs 2.${GLIBC_MINOR}`,
        );
      }
      const defines = {
        CMAKE_SHARED_LINKER_FLAGS: '-static-libstdc++ -static-libgcc -Wl,--exclude-libs,ALL',
        ...(portable && { VERBS_HEADERS: verbsHeaders() }),
        ...(cross && { CMAKE_SYSTEM_NAME: 'Linux', CMAKE_SYSTEM_PROCESSOR: processor }),
      };
      return buildAddons({ folder, defines, env: portable ? { CXX: tool('g++') } : {}, finish });
    },

    /** Stripped now, since stripping the finished executable breaks it. */
    prepareBase(node) {
      const base = join(root, folder, 'node');
      capture(tool('strip'), ['-o', base, node]);
      return base;
    },
  };
}
