import * as fs from 'node:fs';
import { syncBuiltinESMExports } from 'node:module';
import { join } from 'node:path';
import sinon from 'sinon';
import { folders } from '../../../dist/services/folders/service.js';
import { useFolder as useEmptyFolder } from '../../support/folder.js';

/** Gives each test an empty folder, which also holds the digest cache. Returns a function that makes paths in it. */
export function useFolder() {
  afterEach(() => {
    sinon.restore();
    syncBuiltinESMExports();
  });
  const { path } = useEmptyFolder();
  beforeEach(() => void sinon.stub(process, 'env').value({ ...process.env, XDG_CACHE_HOME: path('cache') }));
  return path;
}

const namesIn = (folder) => fs.readdirSync(folder, { recursive: true }).toSorted();

/** Maps each path under a folder to the file's text, or to null for a subfolder. */
export function textsIn(folder) {
  const textOf = (path) => (fs.statSync(path).isFile() ? fs.readFileSync(path, 'utf8') : null);
  return Object.fromEntries(namesIn(folder).map((name) => [name, textOf(join(folder, name))]));
}

export function attributesIn(folder) {
  return ['', ...namesIn(folder)].map((name) => {
    const { mode, mtimeMs } = fs.statSync(join(folder, name));
    return `${name} ${(mode & 0o7777).toString(8)} ${Math.round(mtimeMs)}`;
  });
}

export const sentIn = ({ files }) => files.filter(({ skipped }) => !skipped).map(({ name }) => name);

/** Resolves once a node has cleaned up after every sync that its peers started. */
export const syncsEnded = (node) => node.service(folders).drain({});
