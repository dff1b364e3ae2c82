// The platforms to package for. Each gives its Node binary, how to build its addons, and how to finish its executable.
import { SetupError } from '../lib/commands.mjs';
import { linux } from './linux.mjs';
import { macos } from './macos.mjs';

export const HOST = `${process.platform === 'darwin' ? 'macos' : process.platform}-${process.arch}`;

export const TARGETS = [
  linux({ arch: 'x64', processor: 'x86_64', condaPlatform: 'linux-64', gcc: 'gxx_linux-64=12' }),
  linux({ arch: 'arm64', processor: 'aarch64', condaPlatform: 'linux-aarch64', gcc: 'gxx_impl_linux-aarch64=14' }),
  macos(),
];

export function targetNamed(name) {
  const target = TARGETS.find((candidate) => candidate.name === name);
  if (target) return target;
  throw new SetupError(
    `cannot package for or on ${name}. The targets are: ${TARGETS.map((known) => known.name).join(', ')}`,
  );
}
