import assert from 'node:assert/strict';
import { join } from 'node:path';
import { useFolder } from '../../support/folder.js';

const SETTINGS = /^(FARBUF_|HOME$|XDG_CONFIG_HOME$)/;

/** Gives each test of the enclosing suite an empty current folder and home, and no FARBUF_* variables. */
export function useSandbox() {
  const variables = () => Object.entries(process.env).filter(([name]) => SETTINGS.test(name));
  const clearVariables = () => variables().forEach(([name]) => delete process.env[name]);
  const box = useFolder('farbuf-config-', { mode: 0o644 });
  let saved;
  beforeEach(() => {
    saved = { cwd: process.cwd(), variables: variables() };
    clearVariables();
    process.env.HOME = box.home = join(box.folder, 'home');
    process.chdir(box.folder);
  });
  afterEach(() => {
    process.chdir(saved.cwd);
    clearVariables();
    Object.assign(process.env, Object.fromEntries(saved.variables));
  });
  return box;
}

export const refuses = (promise, message, code = 'CONFIG') => assert.rejects(promise, { code, message });
