// The wheel's runtime on Linux: conda-forge's libnode and the libraries that it needs, made safe to load into any program.
import { cpSync, mkdirSync, readdirSync, readFileSync, rmSync, writeFileSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { capture, root, SetupError } from '../lib/commands.mjs';
import { condaEnvironment } from '../lib/install.mjs';
import { NODE_API } from './addons.mjs';

const PACKAGES = ['nodejs=24.16', 'patchelf=0.19'];
const PUBLIC_DOMAIN = 'blessing'; // the SPDX id of SQLite's public-domain notice
const PREFIX = 'farbuf_';

/** libc functions whose calls are redirected to replacements in native/embed/hooks.h. */
const HOOKS = { __cxa_atexit: 'farbuf_at_exit', socket: 'farbuf_socket', accept4: 'farbuf_accept4' };

/** Never bundled: two copies of the exception unwinder cannot share a process, and every system has this library. */
const SYSTEM_LIBRARY = 'libgcc_s.so.1';

const [SHT_DYNAMIC, DT_FINI_ARRAYSZ] = [6, 28n];

/** Empties a library's .fini_array. libuv's finalizer joins its threads, which would hang a forked child at exit. */
function dropFinalizers(elf) {
  const sections = Number(elf.readBigUInt64LE(0x28));
  for (let header = sections; header < sections + 64 * elf.readUInt16LE(0x3c); header += 64) {
    if (elf.readUInt32LE(header + 4) !== SHT_DYNAMIC) continue;
    const [start, size] = [24, 32].map((field) => Number(elf.readBigUInt64LE(header + field)));
    for (let entry = start; entry < start + size; entry += 16)
      if (elf.readBigUInt64LE(entry) === DT_FINI_ARRAYSZ) elf.writeBigUInt64LE(0n, entry + 8);
  }
}

/** Erases the conda environment's path from a library, so that the library loads no settings or modules from there. */
function hidePath(elf, path) {
  const nowhere = '/nonexistent/'.padEnd(Buffer.byteLength(path), '_');
  for (let at = elf.indexOf(path); at >= 0; at = elf.indexOf(path, at + 1)) elf.write(nowhere, at);
}

function neededFrom(folder, name, patchelf, found = new Set()) {
  found.add(name);
  const available = readdirSync(folder);
  for (const needed of patchelf('--print-needed', join(folder, name)).split('\n')) {
    if (available.includes(needed) && needed !== SYSTEM_LIBRARY && !found.has(needed))
      neededFrom(folder, needed, patchelf, found);
  }
  return [...found];
}

/** The licence files of the conda packages that these libraries come from, as [name in the wheel, path] pairs. */
function licences(prefix, libraries) {
  const records = readdirSync(join(prefix, 'conda-meta'))
    .filter((file) => file.endsWith('.json'))
    .map((file) => JSON.parse(readFileSync(join(prefix, 'conda-meta', file), 'utf8')))
    .filter(({ files }) => libraries.some((library) => files.includes(`lib/${library}`)));
  return records.flatMap(({ name, license, files, link, extracted_package_dir: extracted = link.source }) => {
    const info = join(extracted, 'info');
    const listed = readdirSync(info, { recursive: true, withFileTypes: true })
      .filter((entry) => entry.isFile())
      .map((entry) => join(entry.parentPath, entry.name))
      .filter((file) => file.startsWith(join(info, 'licenses')));
    const installed = files.filter((file) => file.startsWith('share/licenses/')).map((file) => join(prefix, file));
    if (listed.length + installed.length === 0 && license !== PUBLIC_DOMAIN)
      throw new SetupError(`conda-forge's ${name} has no licence file`);
    return [...listed, ...installed].map((file) => [`${name}/${file.split('/').at(-1)}`, file]);
  });
}

/**
 * Writes the libraries, guest.so and the `farbuf` command into a folder, and returns their licences.
 * The host program may have its own OpenSSL, libuv, libstdc++ or V8, so every library and symbol gets a private name.
 * Node-API's symbols keep their names, because addons link against them.
 */
export function writeRuntime(folder, tool) {
  const prefix = condaEnvironment('release-libnode', PACKAGES);
  const patchelf = (...args) => capture(join(prefix, 'bin/patchelf'), args);
  const lib = join(prefix, 'lib');
  const libnode = readdirSync(lib).find((name) => name.startsWith('libnode.so.'));
  const libraries = neededFrom(lib, libnode, patchelf);

  rmSync(folder, { recursive: true, force: true });
  mkdirSync(folder, { recursive: true });
  const symbols = libraries
    .flatMap((name) =>
      capture(tool('nm'), ['--dynamic', '--defined-only', join(lib, name)])
        .trim()
        .split('\n'),
    )
    .map((line) => line.split(/[ @]/))
    .flatMap(([, type, name]) => (type === 'A' || NODE_API.test(name) ? [] : [name]));
  const privateNames = [...new Set(symbols)].map((name) => [name, PREFIX + name]);
  const renames = join(dirname(folder), 'renames.txt');

  function isolate(file, pairs) {
    writeFileSync(renames, pairs.map((pair) => `${pair.join(' ')}\n`).join(''));
    patchelf('--rename-dynamic-symbols', renames, file);
    patchelf(...libraries.flatMap((name) => ['--replace-needed', name, PREFIX + name]), file);
    // Uses DT_RPATH because, unlike DT_RUNPATH, it is searched before LD_LIBRARY_PATH.
    patchelf('--force-rpath', '--set-rpath', '$ORIGIN', file);
    const elf = readFileSync(file);
    dropFinalizers(elf);
    hidePath(elf, prefix);
    writeFileSync(file, elf);
  }

  for (const name of libraries) {
    const file = join(folder, PREFIX + name);
    capture(tool('strip'), ['--strip-unneeded', '-o', file, join(lib, name)]);
    patchelf('--set-soname', PREFIX + name, file);
    isolate(file, [...privateNames, ...Object.entries(HOOKS)]);
  }
  for (const [output, source, flag] of [
    ['guest.so', 'guest', '-shared'],
    ['farbuf', 'command', '-rdynamic'],
  ]) {
    const sources = [`embed/${source}`, 'embed/sockets', 'base/platform_linux'].map((name) => `native/${name}.cc`);
    const flags = [
      '-std=c++20',
      '-O1',
      '-s',
      '-fPIC',
      '-fvisibility=hidden',
      '-pthread',
      '-Wl,--allow-shlib-undefined',
      flag,
    ];
    const includes = ['-Inative', '-isystem', join(prefix, 'include/node')];
    capture(tool('g++'), [...flags, ...includes, ...sources, join(lib, libnode), '-o', join(folder, output)]);
    isolate(join(folder, output), privateNames);
  }
  for (const name of ['boot.cjs', 'guest.cjs']) cpSync(join(root, 'scripts/package', name), join(folder, name));
  return Object.fromEntries(licences(prefix, libraries));
}
