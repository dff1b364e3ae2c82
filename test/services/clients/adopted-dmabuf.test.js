import assert from 'node:assert/strict';
import { closeSync, fstatSync, mkdtempSync, openSync, rmSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { useNodes } from '../../support/peers.js';

describe("memory adopted with its maker's dma-buf", () => {
  const nodes = useNodes();

  it('gives that descriptor out, after the maker has closed its own', async () => {
    const folder = mkdtempSync(join(tmpdir(), 'farbuf-'));
    const [fd, dmabuf] = ['memory', 'dmabuf'].map((name) => openSync(join(folder, name), 'w+'));
    rmSync(folder, { recursive: true });
    writeFileSync(fd, Buffer.alloc(64));
    const { ino } = fstatSync(dmabuf);
    const node = await nodes.node();
    const region = await node.adopt({ type: 'fd', fd, size: 64, dmabuf: { fd: dmabuf, offset: 512 } });
    for (const each of [fd, dmabuf]) closeSync(each);

    const given = region.dmabuf(8, 16);
    assert.deepEqual([fstatSync(given.fd).ino, given.offset], [ino, 520]);
    closeSync(given.fd);
  });
});
