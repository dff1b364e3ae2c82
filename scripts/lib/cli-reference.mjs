// Keeps docs/cli.md up to date. Each command has a section there, and the section begins with the command's help.
import { execFile } from 'node:child_process';
import { join } from 'node:path';
import { promisify } from 'node:util';
import { root } from './commands.mjs';

export const REFERENCE = join(root, 'docs/cli.md');

/** The options that every command has. docs/cli.md lists them once, so they are cut from each command's help. */
const COMMON = /^ {2}(--json|--config <file>|--target <name>|-h, --help) .*\n( {6,}.*\n)*/gm;

async function helpOf(words) {
  const { stdout } = await promisify(execFile)(process.execPath, [join(root, 'dist/cli/main.js'), ...words, '--help']);
  const names = [...(/^Commands:\n(.+\n)+/m.exec(stdout)?.[0] ?? '').matchAll(/^ {2}(?!help\b)([a-z-]+)/gm)];
  const inner = await Promise.all(names.map(([, name]) => helpOf([...words, name])));
  return [[['farbuf', ...words].join(' '), stdout], ...inner.flat()];
}

let pages;

/** Maps each full command, such as `farbuf key show`, to its `--help` text. A parent comes before its subcommands. */
export function helpPages() {
  return (pages ??= helpOf([]).then((entries) => new Map(entries)));
}

/** Updates the help blocks in docs/cli.md's text, and keeps the prose after each. Sections follow `--help`'s order. */
export async function renewed(page) {
  const [introduction, ...sections] = page.split(/^(?=## farbuf )/m);
  const notes = new Map(
    sections
      .map((section) => /^## (.*)\n+(?:```text\n[^]*?```\n)?([^]*)/.exec(section))
      .map(([, name, text]) => [name, text.trim()]),
  );
  const commands = [...(await helpPages())].filter(([, help]) => !/^Commands:/m.test(help));
  const parts = commands.flatMap(([name, help]) => {
    const own = help.replace(COMMON, '').replace(/^Options:\n\n/m, '');
    return [`## ${name}`, `\`\`\`text\n${own}\`\`\``, notes.get(name)];
  });
  return `${[introduction.trim(), ...parts].filter(Boolean).join('\n\n')}\n`;
}
