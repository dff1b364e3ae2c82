// The sandbox for a docs page's examples: a folder, a few tools, the stand-in GPU, and one node that plays every peer.
import assert from 'node:assert/strict';
import { spawn } from 'node:child_process';
import { randomBytes } from 'node:crypto';
import { once } from 'node:events';
import { closeSync, copyFileSync, mkdirSync, openSync, readFileSync, symlinkSync } from 'node:fs';
import { join } from 'node:path';
import { fileURLToPath } from 'node:url';
import { which } from '../../scripts/lib/commands.mjs';
import { cudaStandInEnv } from '../stand-ins/cuda/index.js';
import { MAIN } from '../support/command-line.js';
import { useFolder } from '../support/folder.js';

/** The only system commands on an example's PATH. None of them uses the network. */
const TOOLS = 'sh env cat cmp cp grep head ls mkdir mktemp mv rm sed sleep tail tar tee chmod sha256sum'.split(' ');
const DEADLINE_MS = 300_000;
const RC_FILE = /(^|\/)(\.farbufrc|farbuf\.config)[^/]*$/;

const here = (name) => fileURLToPath(new URL(name, import.meta.url));

const SHIMS = {
  // `farbuf serve` runs in the background until the page's tests end. The shim returns once the server is listening.
  farbuf: `[ "$1" = serve ] || exec "$EXAMPLE_NODE" "$EXAMPLE_MAIN" "$@"
    said=$(mktemp)
    "$EXAMPLE_NODE" "$EXAMPLE_MAIN" "$@" > "$said" &
    until [ -s "$said" ]; do kill -0 $! 2> /dev/null || exit 1; sleep 0.1; done
    cat "$said"`,
  ssh: 'shift; cd "$EXAMPLE_ELSEWHERE" && HOME=$PWD LD_LIBRARY_PATH=$EXAMPLE_GPU exec sh -ec "$*"',
};

/** Gives the enclosing suite one sandbox (a `Stage`), and returns a function that runs an example in it. */
export function useStage() {
  let stage;
  after(() => stage.close());
  const box = useFolder('farbuf-examples-', { shared: true });
  before(() => void (stage = new Stage(box)));
  return (example) => stage.run(example);
}

class Stage {
  #box;
  #groups = [];
  #scripts = 0;
  #lastScript = '';
  #elsewhere;
  #env;

  constructor(box) {
    this.#box = box;
    const [bin, ports, home, elsewhere, temporary] = ['bin', 'ports', 'home', 'elsewhere', 'tmp', 'work'].map((name) =>
      mkdirSync(box.path(name), { recursive: true }),
    );
    for (const tool of TOOLS) if (which(tool)) symlinkSync(which(tool), join(bin, tool));
    for (const [name, text] of Object.entries(SHIMS)) box.write(`bin/${name}`, `#!/bin/sh\n${text}\n`, 0o755);
    const key = randomBytes(32).toString('hex');
    for (const user of ['home', 'elsewhere']) box.write(`${user}/.config/farbuf/key`, key);
    this.#env = {
      PATH: bin,
      HOME: home,
      TMPDIR: temporary,
      EXAMPLE_GPU: cudaStandInEnv().LD_LIBRARY_PATH,
      FAKE_CUDA_DEVICES: '1',
      NODE_OPTIONS: `--require ${JSON.stringify(here('loopback.cjs'))}`,
      EXAMPLE_NODE: process.execPath,
      EXAMPLE_MAIN: MAIN,
      EXAMPLE_PORTS: ports,
      EXAMPLE_ELSEWHERE: elsewhere,
    };
  }

  async run({ language, code, file, after, continues }) {
    const setup = after ? readFileSync(here(`setups/${after}.${language}`), 'utf8') : '';
    if (file) {
      this.#box.write(`work/${file}`, code);
      return RC_FILE.test(file) ? this.#checkRcFile(file) : undefined;
    }
    switch (language) {
      case 'json':
        return void JSON.parse(code);
      case 'yaml':
        return this.#checkRcFile(this.#box.write('rc.yaml', code));
      case 'sh':
        return this.#withElsewhere(setup + code);
      case 'ts':
      case 'js': {
        const script = `example-${++this.#scripts}.${language === 'js' ? 'mjs' : 'ts'}`;
        this.#lastScript = (continues ? this.#lastScript : '') + setup + code;
        // Exit explicitly, since an example need not close the nodes that its set-up code opened.
        this.#box.write(`work/${script}`, `${this.#lastScript}\n;process.exit();`);
        return this.#withElsewhere(`farbuf run ${script}`, this.#lastScript);
      }
      default:
        return assert.fail(`nothing runs "${language}": call it text, or mark it with "file" or "needs"`);
    }
  }

  close() {
    for (const pid of this.#groups) {
      try {
        process.kill(-pid, 'SIGKILL');
      } catch (error) {
        if (error.code !== 'ESRCH') throw error;
      }
    }
  }

  #checkRcFile(file) {
    return this.#shell(`farbuf config --config '${file}'`);
  }

  /**
   * Runs commands once the remote node is up. The stand-in GPU is hidden unless `source` mentions "cuda", because
   * `farbuf bench` would otherwise use the GPU.
   */
  async #withElsewhere(commands, source = commands) {
    await (this.#elsewhere ??= this.#shell('ssh other farbuf serve --listen 127.0.0.1:1').then(() => {
      const record = (name) => join(this.#env.EXAMPLE_PORTS, name);
      copyFileSync(record('1'), record('elsewhere'));
    }));
    return this.#shell(`${source.includes('cuda') ? 'export LD_LIBRARY_PATH=$EXAMPLE_GPU; ' : ''}${commands}`);
  }

  /** Runs commands in a new process group, so that `close` can kill whatever they leave running. */
  async #shell(commands) {
    const log = this.#box.path(`log-${this.#groups.length}`);
    const output = openSync(log, 'a');
    const child = spawn(which('bash'), ['-e', '-o', 'pipefail', '-c', commands], {
      cwd: this.#box.path('work'),
      env: this.#env,
      stdio: ['ignore', output, output],
      detached: true,
      timeout: DEADLINE_MS,
    });
    closeSync(output);
    this.#groups.push(child.pid);
    const [code, signal] = await once(child, 'exit');
    assert.ok(code === 0, `it ended with ${signal ?? code}:\n${readFileSync(log, 'utf8')}`);
  }
}
