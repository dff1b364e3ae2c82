// Safely turns untrusted names, such as those from peers, into paths.
import { accessSync, constants, existsSync, lstatSync, realpathSync, statSync } from 'node:fs';
import { dirname, join, sep } from 'node:path';
import { errnoOf, FarbufError } from './errors.js';

const PART_BYTES = 255;

const isLong = (text: string) => Buffer.byteLength(text) > PART_BYTES;

/** Returns the reason why a name is not a safe relative path, or undefined if it is safe. */
export function relativePathFault(name: string): string | undefined {
  if (/^\/|(^|\/)\.\.(\/|$)/.test(name)) return 'would lead out of its folder';
  if (/(^|\/)\.?(\/|$)/.test(name)) return 'has an empty or "." part';
  if (/\p{Cc}/u.test(name)) return 'has a control character';
  if (isLong(name) && name.split('/').some(isLong)) return `has a part longer than ${PART_BYTES} bytes`;
  return undefined;
}

/** Returns the error for an attempt to write a file where a folder of the same name exists. */
export function folderInTheWay(name: string): FarbufError {
  return new FarbufError('INVALID', `the name "${name}" is that of a folder`, {
    fix: `To put a file into it, end the name with a slash: "${name}/"`,
  });
}

/** Throws unless files can be made in a folder, which need not exist yet. `label` names it in the message. */
export function checkWritable(folder: string, label: string): void {
  if (!existsSync(folder) && folder !== dirname(folder)) return checkWritable(dirname(folder), label);
  try {
    accessSync(folder, constants.W_OK);
  } catch (error) {
    const why = errnoOf(error) === 'EROFS' ? 'its file system is mounted so' : `this user may not write to ${folder}`;
    throw new FarbufError('IO', `${label} is read-only: ${why}`, {
      fix: 'Make it writable, or copy to another place',
      cause: error,
    });
  }
}

/** Whether `path` is `folder` or lies below it. Both must be real paths, with symbolic links resolved. */
export function isWithin(folder: string, path: string): boolean {
  return join(path, sep).startsWith(join(folder, sep));
}

/**
 * Joins an untrusted name to a folder, which need not exist yet. Refuses a name that would escape the folder, directly
 * or through a symbolic link. The returned path may itself be a symbolic link, so callers must not open it. They may
 * only rename a file onto it.
 */
export function pathBelow(folder: string, name: string): string {
  const refuse = (why: string) => new FarbufError('INVALID', `the name "${name}" ${why}`);
  const fault = relativePathFault(name);
  if (fault) throw refuse(fault);
  const parts = name.split('/');
  for (let depth = 1; depth <= parts.length; depth++) {
    const step = parts.slice(0, depth).join('/');
    const path = join(folder, step);
    const found = lstatSync(path, { throwIfNoEntry: false });
    if (!found) break;
    if (depth === parts.length) {
      if (found.isDirectory()) throw refuse('is that of a folder');
    } else if (!statSync(path, { throwIfNoEntry: false })?.isDirectory()) {
      throw refuse(`needs a folder where "${step}" is a file`);
    } else if (found.isSymbolicLink() && !isWithin(realpathSync(folder), realpathSync(path))) {
      throw refuse(`would lead out of its folder, through the link "${step}"`);
    }
  }
  return join(folder, name);
}
