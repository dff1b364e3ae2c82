import assert from 'node:assert/strict';
import { readdirSync } from 'node:fs';
import { files, safetensors } from 'farbuf';
import { useFolder } from '../../support/folder.js';
import { describeOnLinux, openFiles } from '../../support/linux.js';
import { assertSameBytes, pattern } from '../../support/pattern.js';
import { useNodes } from '../../support/peers.js';
import { slowMemory } from '../../support/slow-memory.js';

describeOnLinux('files.copy, called by a program', () => {
  const nodes = useNodes();
  const box = useFolder();
  beforeEach(() => {
    box.write('in/a', pattern(9 << 20));
    box.write('in/b.safetensors', 'not a model');
  });

  const leftOpen = () => openFiles().filter(({ path }) => path.startsWith(box.folder));

  it('reports by events, and closes its files', async () => {
    const [node, peer] = [await nodes.node(), await nodes.node()];
    const [progress, notes, total] = [[], [], (9 << 20) + 11];
    const options = { recursive: true, onProgress: (it) => progress.push(it), onNote: (it) => notes.push(it) };
    assert.equal((await files.copy(node, box.path('in'), `${peer.url}/m`, options)).bytes, total);
    assert.deepEqual(
      [progress[0], progress.at(-1)],
      [0, total].map((bytes) => ({ phase: 'copying', bytes, total })),
    );
    assert.match(notes.join(), /b.safetensors.*plain bytes/);
    await files.copy(node, `${peer.url}/m/a`, box.path('back'));
    assertSameBytes(box.read('back'), pattern(9 << 20));
    assert.deepEqual(leftOpen(), []);
  });

  it('leaves no draft, partial file or descriptor when it fails', async () => {
    let failing = true;
    const fail = () => assert.ok(!failing, 'the device failed');
    const node = await nodes.node();
    const peer = await nodes.node({ log: 'silent', plugins: [slowMemory({ beforeWrite: fail, beforeRead: fail })] });
    const room = async () => (await node.room(peer.url, { memory: 'slow' })).bytes;
    const upload = () => files.copy(node, box.path('in/a'), `${peer.url}/a`, { memory: 'slow' });
    const before = await room();
    await assert.rejects(upload(), /the device failed/);
    assert.equal(await room(), before);

    failing = false;
    await upload();
    failing = true;
    await assert.rejects(files.copy(node, `${peer.url}/a`, box.path('back')), /the device failed/);
    assert.deepEqual([readdirSync(box.folder), leftOpen()], [['in'], []]);
  });

  it("keeps a model's header off the wire when the transport is tls", async () => {
    const [node, peer] = [await nodes.node(), await nodes.node()];
    const { bytes } = safetensors.writeHeader({ tensors: [{ name: 'secret', dtype: 'U8', shape: [4], size: 4 }] });
    await peer.share(peer.wrap(Buffer.concat([bytes, Buffer.alloc(4)])), { name: 'm.safetensors' });
    const [copy, transports] = [node.copy.bind(node), new Set()];
    node.copy = (...args) => copy(...args).then((receipt) => (transports.add(receipt.path.transport), receipt));
    await files.copy(node, `${peer.url}/m.safetensors`, box.path('out'), { tensors: ['secret'], transport: 'tls' });
    assert.deepEqual([...transports], ['tls']);
  });
});
