import assert from 'node:assert/strict';
import { execFile } from 'node:child_process';
import { fileURLToPath } from 'node:url';
import { promisify } from 'node:util';

const SCRIPT = fileURLToPath(new URL('./abort-at-handshake.js', import.meta.url));

describe('a connection that is aborted as its handshake ends', () => {
  // A use-after-free crashes only occasionally, so the script makes 200 connections.
  it('does not crash the process', async () => {
    const { stdout } = await promisify(execFile)(process.execPath, [SCRIPT, '200']);
    assert.equal(Number(stdout), 200);
  });
});
