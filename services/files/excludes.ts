import { FarbufError, messageOf } from '../../core/index.js';
import { translate } from '../models/globs.js';
import { foldersOf } from './places.js';

/**
 * The globs of `--exclude`, with rsync's rules. A glob matches the last parts of a path, or with a leading slash the
 * whole path. With a trailing slash it matches only folders. Everything in an excluded folder is excluded too.
 */
export class Excludes {
  private readonly patterns: { regex: RegExp; foldersOnly: boolean }[];

  constructor(globs: readonly string[]) {
    this.patterns = globs.map((glob) => {
      const parts = translate(glob.replace(/^\/|\/$/g, ''), true);
      try {
        if (!parts) throw new Error('it is empty');
        const regex = new RegExp(`${glob.startsWith('/') ? '^' : '(^|/)'}${parts}$`, 's');
        return { regex, foldersOnly: glob.endsWith('/') };
      } catch (error) {
        throw new FarbufError('INVALID', `"${glob}" is not a glob: ${messageOf(error)}`);
      }
    });
  }

  covers(name: string, isFolder: boolean): boolean {
    if (this.patterns.length === 0 || name === '') return false;
    const matches = (path: string, folder: boolean) =>
      this.patterns.some(({ regex, foldersOnly }) => (folder || !foldersOnly) && regex.test(path));
    return matches(name, isFolder) || foldersOf(name).some((folder) => matches(folder, true));
  }
}
