// Compiles each .cu file to the committed .ptx file beside it. With --check, fails if a .ptx file is out of date.
import { readFileSync, writeFileSync } from 'node:fs';
import { basename, dirname, join } from 'node:path';
import { parseArgs } from 'node:util';
import { capture, main, root, SetupError } from './lib/commands.mjs';
import { compileWithDoca } from './lib/doca-compiler.mjs';
import { pythonEnvironment } from './lib/install.mjs';

// CUDA 12.0 writes PTX ISA 8.0, which every CUDA 12 driver accepts.
const COMPILER = 'nvidia-cuda-nvrtc-cu12==12.0.140';
const OPTIONS = ['--gpu-architecture=compute_60', '--std=c++17', '-default-device', '--include-path=.'];

const RUN_NVRTC = `
import ctypes, sys, sysconfig
source, *options = sys.argv[1:]
folder = sysconfig.get_path("platlib") + "/nvidia/cuda_nvrtc/lib"
ctypes.CDLL(folder + "/libnvrtc-builtins.so.12.0")
nvrtc = ctypes.CDLL(folder + "/libnvrtc.so.12")
program = ctypes.c_void_p()

def fetch(part: str) -> str:
    size = ctypes.c_size_t()
    getattr(nvrtc, f"nvrtcGet{part}Size")(program, ctypes.byref(size))
    text = ctypes.create_string_buffer(size.value)
    getattr(nvrtc, f"nvrtcGet{part}")(program, text)
    return text.value.decode()

nvrtc.nvrtcCreateProgram(ctypes.byref(program), open(source, "rb").read(), source.encode(), 0, None, None)
words = (ctypes.c_char_p * len(options))(*(option.encode() for option in options))
if nvrtc.nvrtcCompileProgram(program, len(options), words):
    sys.exit(fetch("ProgramLog"))
sys.stdout.write(fetch("PTX"))
`;

function compileAlone(source) {
  const python = join(pythonEnvironment('nvrtc', [COMPILER]), 'bin/python');
  return capture(python, ['-c', RUN_NVRTC, basename(source), ...OPTIONS], { cwd: join(root, dirname(source)) });
}

const SOURCES = {
  'native/cuda/codec.cu': compileAlone,
  'native/cuda/deltas.cu': compileAlone,
  'native/cuda/kernels.cu': compileAlone,
  'native/gpunetio/kernels.cu': compileWithDoca,
  'native/gpunetio/ping_pong.cu': compileWithDoca,
};

const { check } = parseArgs({ options: { check: { type: 'boolean' } } }).values;

await main(() => {
  for (const [source, compile] of Object.entries(SOURCES)) {
    const ptx = `${compile(source).trimEnd()}\n`;
    const committed = source.replace(/cu$/, 'ptx');
    if (!check) writeFileSync(join(root, committed), ptx);
    else if (readFileSync(join(root, committed), 'utf8') !== ptx)
      throw new SetupError(`${committed} does not match ${source}: run "node scripts/ptx.mjs"`);
  }
});
