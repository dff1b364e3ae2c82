import assert from 'node:assert/strict';
import { mkdirSync, mkdtempSync, readdirSync, readFileSync, readlinkSync, rmSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { files, safetensors } from 'farbuf';
import { describeOnLinux } from '../../support/linux.js';
import { assertSameBytes, pattern } from '../../support/pattern.js';
import { useNodes } from '../../support/peers.js';
import { slowMemory } from '../../support/slow-memory.js';

describeOnLinux('files.copy, called by a program', () => {
  const nodes = useNodes();
  let folder;
  beforeEach(() => {
    folder = mkdtempSync(join(tmpdir(), 'farbuf-'));
    mkdirSync(join(folder, 'in'));
    writeFileSync(join(folder, 'in/a'), pattern(9 << 20));
    writeFileSync(join(folder, 'in/b.safetensors'), 'not a model');
  });
  afterEach(() => rmSync(folder, { recursive: true }));

  const targetOf = (fd) => {
    try {
      return readlinkSync(`/proc/self/fd/${fd}`);
    } catch {
      return ''; // the listing's own descriptor
    }
  };
  const openFiles = () =>
    readdirSync('/proc/self/fd')
      .map(targetOf)
      .filter((path) => path.startsWith(folder));

  it('reports by events, and closes its files', async () => {
    const [node, peer] = [await nodes.node(), await nodes.node()];
    const [progress, notes, total] = [[], [], (9 << 20) + 11];
    const options = { recursive: true, onProgress: (it) => progress.push(it), onNote: (it) => notes.push(it) };
    assert.equal((await files.copy(node, join(folder, 'in'), `${peer.url}/m`, options)).bytes, total);
    assert.deepEqual(
      [progress[0], progress.at(-1)],
      [0, total].map((bytes) => ({ phase: 'copying', bytes, total })),
    );
    assert.match(notes.join(), /b.safetensors.*plain bytes/);
    await files.copy(node, `${peer.url}/m/a`, join(folder, 'back'));
    assertSameBytes(readFileSync(join(folder, 'back')), pattern(9 << 20));
    assert.deepEqual(openFiles(), []);
  });

  it('leaves no draft, partial file or descriptor when it fails', async () => {
    let failing = true;
    const fail = () => assert.ok(!failing, 'the device failed');
    const node = await nodes.node();
    const peer = await nodes.node({ log: 'silent', plugins: [slowMemory({ beforeWrite: fail, beforeRead: fail })] });
    const room = async () => (await node.room(peer.url, { memory: 'slow' })).bytes;
    const [before, upload] = [
      await room(),
      () => files.copy(node, join(folder, 'in/a'), `${peer.url}/a`, { memory: 'slow' }),
    ];
    await assert.rejects(upload(), /the device failed/);
    assert.equal(await room(), before);

    failing = false;
    await upload();
    failing = true;
    await assert.rejects(files.copy(node, `${peer.url}/a`, join(folder, 'back')), /the device failed/);
    assert.deepEqual([readdirSync(folder), openFiles()], [['in'], []]);
  });

  it("keeps a model's header off the wire when the transport is tls", async () => {
    const [node, peer] = [await nodes.node(), await nodes.node()];
    const { bytes } = safetensors.writeHeader({ tensors: [{ name: 'secret', dtype: 'U8', shape: [4], size: 4 }] });
    await peer.share(peer.wrap(Buffer.concat([bytes, Buffer.alloc(4)])), { name: 'm.safetensors' });
    const [copy, transports] = [node.copy.bind(node), new Set()];
    node.copy = (...args) => copy(...args).then((receipt) => (transports.add(receipt.path.transport), receipt));
    await files.copy(node, `${peer.url}/m.safetensors`, join(folder, 'out'), { tensors: ['secret'], transport: 'tls' });
    assert.deepEqual([...transports], ['tls']);
  });
});
