import assert from 'node:assert/strict';
import { existsSync, readFileSync } from 'node:fs';
import { delimiter, join } from 'node:path';
import { fileURLToPath } from 'node:url';
import { useFolder } from '../../support/folder.js';
import { useNodes } from '../../support/peers.js';

const folder = fileURLToPath(new URL('../../../build/stand-ins/apple', import.meta.url));
const tools = fileURLToPath(new URL('./bin', import.meta.url));
const FRAMEWORKS = ['objc', 'Foundation', 'CoreFoundation', 'CoreGraphics', 'Metal', 'IOSurface'];

/** Options for stand-in Macs: allow cables within one host, tolerate a busy CPU, and use small, safe RDMA sizes. */
export const LOOPED = { loopedCable: true, lossTimeoutMs: 20_000, messageKiB: 16, inFlightKiB: 448 };

/** FAKE_RDMA_PORTS for two cabled Macs. The addresses are on loopback, so TCP between the ports works too. */
export const ONE_CABLE = ['rdma_en2 127.0.1.1/30 127.0.1.2', 'rdma_en3 127.0.1.2/30 127.0.1.1'];

/** Like `describe`, but skipped where the stand-ins cannot be built. */
export function describeOnStandIns(title, body) {
  if (process.platform === 'linux' && process.arch === 'x64') return describe(title, body);
  return describe.skip(`${title} (Apple's stand-ins need Linux on x86-64)`, body);
}

/**
 * Returns the environment that preloads the stand-ins into a child process. `rdma` names the library to load as
 * librdma, if any. rdma.cc lists the FAKE_RDMA_* settings. The other settings, with their defaults:
 *
 *   FAKE_METAL_WORKING_SET=2147483648
 *   FAKE_METAL_LARGEST_BUFFER=1073741824
 *   FAKE_IOSURFACE_LARGEST=1073741824
 *   FAKE_APPLE_TRACE                      a log of objects ("new X", "gone X") and of misuse ("broken RULE")
 */
export function appleStandInEnv(settings = {}, rdma = 'FAKE_RDMA_PORTS' in settings ? 'rdma' : undefined) {
  const libraries = ['xnu', ...FRAMEWORKS, rdma].filter(Boolean).map((name) => join(folder, `${name}.so`));
  if (!libraries.every(existsSync)) throw new Error('Apple\'s stand-ins are not built: run "npm test"');
  return { LD_PRELOAD: libraries.join(':'), PATH: tools + delimiter + process.env.PATH, ...settings };
}

/** Variables that make Node.js report macOS and the host name `name`. Processes with equal `boot` ids are one Mac. */
export const asDarwin = (boot, name) => ({
  NODE_OPTIONS: `--require "${fileURLToPath(new URL('./darwin.cjs', import.meta.url))}"`,
  FAKE_BOOT_SESSION: boot,
  FAKE_HOST_NAME: name,
});

/** Extends `env` so that a process and its children get XNU's system call limits and the engine's macOS code. */
export const underXnu = (env = process.env) => ({ ...env, LD_PRELOAD: join(folder, 'xnu.so') });

/** Lets a suite start stand-in Macs, each a process. A test fails if a stand-in logged a misuse of Apple's APIs. */
export function useMacs() {
  const nodes = useNodes();
  const traces = [];
  afterEach(() => {
    const broken = traces.splice(0).flatMap((trace) => trace().filter((line) => line.startsWith('broken ')));
    assert.deepEqual(broken, []);
  });
  const room = useFolder('farbuf-macs-');

  function environment(settings) {
    const file = room.write(`trace-${traces.length}`, '');
    const trace = () => readFileSync(file, 'utf8').split('\n');
    const count = (line) => trace().filter((it) => it === line).length;
    const env = appleStandInEnv({ FAKE_APPLE_TRACE: file, FAKE_RDMA_CABLES: room.folder, ...settings });
    traces.push(trace);
    return { env, trace, count, alive: (name) => count(`new ${name}`) - count(`gone ${name}`) };
  }

  return {
    ...nodes,
    environment,
    async mac({ env: settings, options, ...more } = {}) {
      const { env, ...watch } = environment(settings);
      const peer = await nodes.peer(
        { plugins: [{ use: 'macos-metal', options }], ...more },
        { env, stdio: ['ignore', 'inherit', 'pipe', 'ipc'] },
      );
      let log = '';
      peer.child.stderr.on('data', (text) => (log += text));
      peer.child.on('exit', (_code, signal) => signal !== 'SIGKILL' && process.stderr.write(log));
      return { ...peer, ...watch, log: () => log };
    },

    unplug: (address) => room.write(`unplugged-${address}`, ''),
  };
}
