import { writeFileSync } from 'node:fs';
import { basename, dirname, join } from 'node:path';
import { capture, root, SetupError } from '../lib/commands.mjs';
import { condaEnvironment, findConda } from '../lib/install.mjs';
import { buildAddons, NODE_API } from './addons.mjs';
import { writeRuntime } from './runtime.mjs';

/** Releases support glibc 2.28 and later, as Node's own binaries do. */
const GLIBC_MINOR = 28;

/** Installs pinned rdma-core headers, so that a release has the verbs addon whatever this machine has installed. */
function verbsHeaders() {
  return join(condaEnvironment('release-rdma-core', ['rdma-core=53']), 'include');
}

/** Given readelf's and nm's output for an addon, lists the reasons why it would not load on some supported system. */
export function elfFaults({ dynamic, undefinedSymbols, glibcMinor = GLIBC_MINOR }) {
  const tooNew = [...dynamic.matchAll(/GLIBC_2\.(\d+)/g)].filter(([, minor]) => Number(minor) > glibcMinor);
  // A call to a function that the old glibc lacks still links, and shows up as an undefined symbol with no version.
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
  // Each compiler gets its own build folder, because CMake cannot change the compiler of a configured one.
  const folder = `build-release/${name}${portable ? '' : '-system'}`;
  const compiler = () => condaEnvironment(`release-${name}`, [gcc, `sysroot_${condaPlatform}=2.${GLIBC_MINOR}`]);
  const tool = (program) => (portable ? join(compiler(), 'bin', `${processor}-conda-linux-gnu-${program}`) : program);

  function finish(built, finished) {
    capture(tool('strip'), ['--strip-unneeded', '-o', finished, built]);
    // conda-forge's compiler adds its own library folder to the RPATH, which must not ship.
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

    /** Writes the wheel's embedded runtime. Defined only for platforms where conda-forge has a recent libnode. */
    writeRuntime: portable && !cross && arch === 'x64' ? (into) => writeRuntime(into, tool) : undefined,

    /** The folders of the oldest supported glibc and of libstdc++, for running the executable under an emulator. */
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

    /** Strips the Node binary before the assets are added, since stripping the finished executable breaks it. */
    prepareBase(node) {
      const base = join(root, folder, 'node');
      capture(tool('strip'), ['-o', base, node]);
      return base;
    },
  };
}
