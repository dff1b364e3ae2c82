// Parsers for rc files. Errors give a line and column but never quote the file, which may contain a secret.
import { load, YAMLException } from 'js-yaml';
import { getNodeValue, parseTree, printParseErrorCode, type Node, type ParseError } from 'jsonc-parser';
import { FarbufError } from '../errors.js';

/** Removes Markdown fences and no-break spaces left by copying from a web page. Line numbers stay the same. */
function unpasted(text: string): string {
  return text
    .replace(/^```\w*[ \t]*$/gm, '')
    .replace(/(?:^|[:,-])[ \u00A0]+/gm, (spaces) => spaces.replaceAll('\u00A0', ' '));
}

/** Parses JSON that may have comments and trailing commas. */
export function parseJson(saved: string): unknown {
  const text = unpasted(saved);
  const refuse = (offset: number, why: string) => {
    const lines = text.slice(0, offset).split(/\r\n?|\n/);
    return new FarbufError('CONFIG', `line ${lines.length}, column ${lines.at(-1)!.length + 1}: ${why}`);
  };
  const errors: ParseError[] = [];
  const tree = parseTree(text, errors, { allowTrailingComma: true, allowEmptyContent: true });
  if (errors[0]) {
    const words = printParseErrorCode(errors[0].error).replace(/\B[A-Z]/g, ' $&');
    throw refuse(errors[0].offset, `not valid JSON (${words.toLowerCase()})`);
  }
  const repeated = tree && repeatedKey(tree);
  if (repeated) throw refuse(repeated.offset, `the key ${JSON.stringify(repeated.value)} appears twice`);
  return tree && getNodeValue(tree);
}

function repeatedKey({ type, children = [] }: Node): Node | undefined {
  const seen = new Set<unknown>();
  for (const child of children) {
    const key = type === 'object' ? child.children?.[0] : undefined;
    if (key && seen.has(key.value)) return key;
    seen.add(key?.value);
    const deeper = repeatedKey(child);
    if (deeper) return deeper;
  }
  return undefined;
}

export function parseYaml(saved: string): unknown {
  const text = unpasted(saved);
  try {
    return load(text);
  } catch (error) {
    if (!(error instanceof YAMLException)) throw error;
    const place = error.mark ? `line ${error.mark.line + 1}, column ${error.mark.column + 1}: ` : '';
    const line = text.split(/\r\n?|\n/)[error.mark?.line] ?? '';
    const fix = /^\s*\t/.test(line)
      ? 'Indent with spaces'
      : /\]:\d/.test(line)
        ? 'Put the address in quotes'
        : undefined;
    throw new FarbufError('CONFIG', `${place}not valid YAML (${error.reason})`, { fix });
  }
}

/** Parses a file with no extension. Text that looks like JSON is tried as JSON first, as YAML has no `//` comments. */
export function parseJsonOrYaml(saved: string): unknown {
  const text = unpasted(saved);
  if (!/^\s*(\{|\/[/*])/.test(text)) return parseYaml(text);
  try {
    return parseJson(text);
  } catch (error) {
    if (/^\s*(\/|\{\s*["/])/.test(text)) throw error;
    return parseYaml(text);
  }
}
