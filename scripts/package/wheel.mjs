import { readdirSync, readFileSync, renameSync } from 'node:fs';
import { join, relative } from 'node:path';
import { capture, root } from '../lib/commands.mjs';

const project = readFileSync(join(root, 'python/pyproject.toml'), 'utf8');
const field = (name) => new RegExp(`^${name} = "(.*)"$`, 'm').exec(project)[1];

const under = (prefix, files) =>
  Object.fromEntries(Object.entries(files).map(([name, file]) => [`${prefix}/${name}`, file]));

/** Every file under a folder, as `{ relative path: full path }`. */
export function filesIn(folder) {
  const files = readdirSync(folder, { recursive: true, withFileTypes: true })
    .filter((entry) => entry.isFile())
    .map((entry) => join(entry.parentPath, entry.name));
  return Object.fromEntries(files.toSorted().map((file) => [relative(folder, file), file]));
}

export const wheelName = (platform) => `farbuf-${field('version')}-py3-none-${platform}.whl`;

/** `runtime` lists the files for farbuf/_runtime, as `{ file name: source path }`. `licences` has the same form. */
export function writeWheel(folder, platform, runtime, licences) {
  const distInfo = `farbuf-${field('version')}.dist-info`;
  const sources = Object.entries(filesIn(join(root, 'python/src/farbuf'))).filter(([name]) =>
    /(\.py|py\.typed)$/.test(name),
  );
  const lines = (...all) => all.map((line) => `${line}\n`).join('');
  const texts = {
    METADATA: lines(
      'Metadata-Version: 2.4',
      'Name: farbuf',
      `Version: ${field('version')}`,
      `Summary: ${field('description')}`,
      `Requires-Python: ${field('requires-python')}`,
      `License-Expression: ${field('license')}`,
      ...Object.keys(licences).map((name) => `License-File: ${name}`),
    ),
    WHEEL: lines('Wheel-Version: 1.0', 'Generator: farbuf', 'Root-Is-Purelib: false', `Tag: py3-none-${platform}`),
    'entry_points.txt': lines(
      '[console_scripts]',
      'farbuf = farbuf._launch:run_command',
      '[vllm.general_plugins]',
      'farbuf = farbuf._vllm_plugin:register',
    ),
  };
  const files = {
    ...under('farbuf', Object.fromEntries(sources)),
    ...under('farbuf/_runtime', runtime),
    ...under(`${distInfo}/licenses`, licences),
  };
  const wheel = join(folder, wheelName(platform));
  const job = { output: `${wheel}.partial`, dist_info: distInfo, files, texts: under(distInfo, texts) };
  capture('python3', ['scripts/package/wheel.py'], { input: JSON.stringify(job), stdio: 'pipe' });
  renameSync(job.output, wheel);
  return wheel;
}
