// Builds the tests and the fuzzer with GCC's sanitizers. The engine is compiled once for each entry of SANITIZERS.
import { execFile } from 'node:child_process';
import { mkdirSync, readdirSync, writeFileSync } from 'node:fs';
import { machine } from 'node:os';
import { join } from 'node:path';
import { promisify } from 'node:util';
import { capture, root, which } from '../../scripts/lib/commands.mjs';
import { debianPackages } from '../support/install.js';

const FOLDER = 'build-sanitized';
const SANITIZERS = { address: 'address,undefined', thread: 'thread' };
const CRC = machine() === 'x86_64' ? '-msse4.2' : '-march=armv8-a+crc';
const FLAGS = ['-std=c++20', '-O1', '-g1', '-pthread', '-fno-sanitize-recover=all', '-D_GLIBCXX_ASSERTIONS', CRC];
const INCLUDES = ['-Inative', '-Inative/include', '-Itest/native'];

const APART = ['payload/groups_vector.cc', 'base/platform_linux.cc'];
const VECTORS = machine() === 'x86_64' ? ['-mavx2'] : [];

const made = new Map();

function make(output, sanitizer, args) {
  const path = join(FOLDER, output);
  const [command, ...first] = which('ccache') ? ['ccache', 'g++'] : ['g++'];
  const all = [...first, ...FLAGS, `-fsanitize=${SANITIZERS[sanitizer]}`, ...INCLUDES, '-o', path, ...args];
  if (!made.has(path)) made.set(path, promisify(execFile)(command, all, { cwd: root }));
  return made.get(path).then(() => join(root, path));
}

function engineUnit() {
  const sources = ['base', 'engine', 'link', 'payload'].flatMap((folder) =>
    readdirSync(join(root, 'native', folder))
      .filter((file) => file.endsWith('.cc') && !file.endsWith('_macos.cc') && !APART.includes(`${folder}/${file}`))
      .map((file) => `#include "${folder}/${file}"\n`),
  );
  mkdirSync(join(root, FOLDER), { recursive: true });
  writeFileSync(join(root, FOLDER, 'engine.cc'), sources.join(''));
  return join(FOLDER, 'engine.cc');
}

let unit;

async function program(name, sanitizer, source, ...libraries) {
  unit ??= engineUnit();
  const coverage = sanitizer === 'address' ? ['-fsanitize-coverage=trace-pc'] : [];
  const objects = await Promise.all([
    make(`engine-${sanitizer}.o`, sanitizer, [...coverage, '-c', unit]),
    make(`platform-${sanitizer}.o`, sanitizer, ['-c', 'native/base/platform_linux.cc']),
    make(`vectors-${sanitizer}.o`, sanitizer, [...VECTORS, '-c', 'native/payload/groups_vector.cc']),
    make(`${name}.o`, sanitizer, ['-O0', '-c', source]),
    make('coverage.o', 'address', ['-fno-sanitize=all', '-c', 'test/fuzz/coverage.cc']),
  ]);
  return make(name, sanitizer, [...objects, ...libraries, '-Wl,--wrap=__sanitizer_cov_trace_pc']);
}

/** Builds the test program. The `address` build also has UndefinedBehaviorSanitizer. */
export const buildTests = (sanitizer) => program(`tests-${sanitizer}`, sanitizer, 'test/native/main.cc');

export function buildFuzzer() {
  debianPackages('libclang-rt-dev');
  const library = capture('find', [
    '/usr/lib',
    '-path',
    '/usr/lib/llvm-*',
    '-name',
    `libclang_rt.fuzzer-${machine()}.a`,
  ]);
  return program('fuzzer', 'address', 'test/fuzz/fuzzer.cc', library.split('\n')[0]);
}

/** Runs a program and resolves with its output. ASLR is off, since it can stop GCC 12's sanitizers from starting. */
export async function runSanitized(file, args = [], options = {}) {
  const { stdout, stderr } = await promisify(execFile)('setarch', ['-R', file, ...args], {
    maxBuffer: 1 << 28,
    ...options,
  });
  return stdout + stderr;
}
