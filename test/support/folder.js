import { mkdirSync, mkdtempSync, readFileSync, realpathSync, rmSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { dirname, join } from 'node:path';

/**
 * Gives each test of the enclosing suite a new, empty folder. With `shared`, all the tests use one folder. In the
 * returned object, `folder` is the path, and `write` creates a file (and its parent folders) and returns its path.
 */
export function useFolder(prefix = 'farbuf-', { mode: defaultMode = 0o600, shared = false } = {}) {
  const [setUp, tearDown] = shared ? [before, after] : [beforeEach, afterEach];
  const box = {
    path: (...names) => join(box.folder, ...names),
    read: (name, encoding) => readFileSync(box.path(name), encoding),
    write(name, content, mode = defaultMode) {
      const file = box.path(name);
      mkdirSync(dirname(file), { recursive: true });
      writeFileSync(file, content, { mode });
      return file;
    },
  };
  setUp(() => void (box.folder = realpathSync(mkdtempSync(join(tmpdir(), prefix)))));
  tearDown(() => rmSync(box.folder, { recursive: true, force: true, maxRetries: 5 }));
  return box;
}
