import { readdirSync, readFileSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { root, SetupError } from '../lib/commands.mjs';

/** npm packages that are not bundled, but whose headers are compiled into the addons. */
const NATIVE_PACKAGES = ['node_modules/node-addon-api', 'node_modules/node-api-headers'];
const LICENCE_FILE = /(^|\/)(licen[cs]e|copying|notice|copyrightnotice)([.-][\w.-]*)?$/i;

const INTRODUCTION = `# Third-party notices

The farbuf executable contains the software below. \`npm run notices\` writes this page from what is bundled. Packages with the same licence text share a section.

## Node.js

The executable is built on Node.js. Its licence, with those of the libraries in it, is \`LICENSE.node\` beside the executable.

## GCC runtime libraries

The Linux addons contain parts of libstdc++ and libgcc, under the GNU GPL version 3 with the GCC Runtime Library Exception 3.1.

## LLVM runtime libraries

The macOS addons, when built on Linux, contain parts of libc++ and libc++abi, under the Apache License 2.0 with LLVM Exceptions, and parts of Zig's compiler runtime, under the MIT licence.
`;

function licence(title, files) {
  const texts = files.map((file) =>
    readFileSync(join(root, file), 'utf8')
      .replace(/[ \t]*\r?\n/g, '\n')
      .trim(),
  );
  return { title, text: texts.join('\n\n') };
}

function section(text, licences) {
  const titles = new Set(licences.filter((other) => other.text === text).map(({ title }) => title));
  return `## ${[...titles].sort().join(', ')}\n\n\`\`\`\`text\n${text}\n\`\`\`\`\n`;
}

function packageLicence(folder) {
  const { name, license } = JSON.parse(readFileSync(join(root, folder, 'package.json'), 'utf8'));
  const files = readdirSync(join(root, folder)).filter((file) => LICENCE_FILE.test(file));
  if (files.length === 0) throw new SetupError(`${name} is bundled but has no licence file`);
  return licence(
    `${name} (${license})`,
    files.sort().map((file) => join(folder, file)),
  );
}

/** The text of THIRD_PARTY_NOTICES.md for these bundled packages, and for any code under native/ with its own licence. */
export function notices(packages) {
  const copied = readdirSync(join(root, 'native'), { recursive: true })
    .filter((file) => LICENCE_FILE.test(file))
    .map((file) => licence(join('native', dirname(file)), [join('native', file)]));
  const licences = [...[...packages, ...NATIVE_PACKAGES].map(packageLicence), ...copied];
  const sections = new Set(licences.map(({ text }) => section(text, licences)));
  return [INTRODUCTION, ...[...sections].sort()].join('\n');
}
