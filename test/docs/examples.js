// Finds the code examples in Markdown. docs/development.md describes the `<!-- example: ... -->` marks.
import { readdirSync, readFileSync } from 'node:fs';
import { join } from 'node:path';
import { root } from '../../scripts/lib/commands.mjs';

const LANGUAGES = { typescript: 'ts', javascript: 'js', bash: 'sh', shell: 'sh', yml: 'yaml', py: 'python' };
const MARK = /^(needs|file|after) (\S.*)$|^(continues)$/;
const BLOCK = /(?:<!-- example:((?:(?!-->).)*)-->\s*?\n)?^( *)(`{3,})(.*)\n([^]*?)^\2\3$/gm;

export function pages() {
  const docs = readdirSync(join(root, 'docs'), { recursive: true }).map((name) => `docs/${name}`);
  return ['README.md', ...docs.sort()].filter((page) => page.endsWith('.md'));
}

/** A page's examples, or none if an `<!-- examples: run by FILE -->` mark says that another test runs them. */
export function examplesOf(page) {
  const read = (path) => readFileSync(join(root, path), 'utf8');
  const other = /^<!-- examples: run by (\S+) -->$/m.exec(read(page))?.[1];
  if (!other) return examplesIn(read(page));
  if (read(other).includes(page)) return [];
  throw new Error(`${other} does not read ${page}`);
}

/** Returns each fenced block that is not `text`, as `{ line, language, code }` plus its `<!-- example -->` options. */
export function examplesIn(markdown) {
  return [...markdown.matchAll(BLOCK)]
    .map(({ 1: marks = '', 2: indent, 4: info, 5: body, index }) => ({
      line: markdown.slice(0, index).split('\n').length,
      language: LANGUAGES[info.trim()] ?? info.trim(),
      code: body.replace(new RegExp(`^${indent}`, 'gm'), ''),
      ...Object.fromEntries(
        marks
          .split(';')
          .filter((mark) => mark.trim())
          .map(parseMark),
      ),
    }))
    .filter(({ language }) => language !== 'text');
}

function parseMark(text) {
  const match = MARK.exec(text.trim());
  if (!match) throw new Error(`"${text.trim()}" is not a mark for an example`);
  return match[3] ? [match[3], true] : [match[1], match[2]];
}
