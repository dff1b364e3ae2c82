import assert from 'node:assert/strict';
import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import * as farbuf from 'farbuf';
import { helpPages, REFERENCE, renewed } from '../../scripts/lib/cli-reference.mjs';
import { root } from '../../scripts/lib/commands.mjs';
import { useNodes } from '../support/peers.js';

const read = (path) => readFileSync(join(root, path), 'utf8');

describe('the references', () => {
  const nodes = useNodes();

  it('cli.md has the help of every command; "npm run docs" renews it', async () => {
    const page = readFileSync(REFERENCE, 'utf8');
    assert.ok((await helpPages()).has('farbuf key show'));
    assert.equal(page, await renewed(page));
  });

  it('api.md names every export, every member of a node and every error code', async () => {
    const own = Object.getPrototypeOf(await nodes.node());
    const methods = [own, Object.getPrototypeOf(own)]
      .flatMap(Object.getOwnPropertyNames)
      .filter((name) => name !== 'constructor');
    const codes = /type ErrorCode =([^;]*)/.exec(read('core/errors.ts'))[1].match(/[A-Z_]+/g);
    const names = [...Object.keys(farbuf), ...methods.map((name) => `node.${name}`), ...codes];
    assert.deepEqual(
      names.filter((name) => !new RegExp(`\`(await )?${name}\\b`).test(read('docs/api.md'))),
      [],
    );
  });
});
