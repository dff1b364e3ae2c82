import { FarbufError } from '../../core/index.js';

const TOKEN = /\*+|\?|\[[!^]?[^\]]+\]|\{[^{}]*\}|[^]/g;

/**
 * Translates a shell glob (`*`, `?`, `[0-3]`, `[!0]`, `{q,k}`) to a regular expression. Wildcards match any character,
 * including `.` and `/`. If `paths` is true, `*` and `?` do not match `/`, but `**` does.
 */
export function translate(glob: string, paths = false): string {
  const any = paths ? '[^/]' : '.';
  return glob.replace(TOKEN, (token) => {
    if (token.startsWith('*')) return token === '*' ? `${any}*` : '.*';
    if (token === '?') return any;
    if (token.length === 1) return token.replace(/\W/, '\\$&');
    if (token.startsWith('[')) return token.replace(/^\[!/, '[^').replaceAll('\\', '\\\\');
    const alternatives = token.slice(1, -1).split(',');
    return `(?:${alternatives.map((it) => translate(it, paths)).join('|')})`;
  });
}

const compile = (glob: string) => new RegExp(`^${translate(glob)}$`, 's');

/** Selects tensors by name, and tracks the globs that matched nothing, since those are usually typos. */
export class TensorGlobs {
  private readonly patterns: ReadonlyMap<string, RegExp>;
  private readonly unmatched: Set<string>;
  private example?: string;

  constructor(globs: readonly string[]) {
    this.patterns = new Map(globs.map((glob) => [glob, compile(glob)]));
    this.unmatched = new Set(globs);
  }

  pick<T extends { readonly name: string }>(tensors: readonly T[]): T[] {
    this.example ??= tensors[0]?.name;
    return tensors.filter(({ name }) => {
      const matching = [...this.patterns].filter(([glob, pattern]) => glob === name || pattern.test(name));
      for (const [glob] of matching) this.unmatched.delete(glob);
      return matching.length > 0;
    });
  }

  checkAllMatched(place: string): void {
    const [glob] = this.unmatched;
    if (glob === undefined) return;
    throw new FarbufError('NOT_FOUND', `no tensor of ${place} matches "${glob}"`, {
      fix: this.example && `A glob must match a whole name, such as "${this.example}"`,
    });
  }
}
