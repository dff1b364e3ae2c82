// Usage: farbuf run scripts/gpu-dmabuf.mjs
// Exports whole and partial ranges of GPU memory as dma-bufs, and checks the size that Linux reports for each.
import { closeSync, fstatSync, readFileSync, readlinkSync } from 'node:fs';
import { open } from 'farbuf';

const MIB = 2 ** 20;

const node = await open({ config: false, listen: false });
const region = await node.alloc(256 * MIB, { memory: 'cuda:0' });
console.log(node.gpu('cuda:0').device.model);
for (const [start, length] of [
  [0, region.size],
  [64 * MIB, 2 * MIB],
  [12_345, 70_001],
  [region.size - 1, 1],
]) {
  const { fd, offset } = region.dmabuf(start, length);
  const { size } = fstatSync(fd);
  const exporter =
    /^exp_name:\s*(.*)/m.exec(readFileSync(`/proc/self/fdinfo/${fd}`, 'utf8'))?.[1] ?? 'an unnamed exporter';
  const file = readlinkSync(`/proc/self/fd/${fd}`);
  console.log(`${length} bytes at ${start}: ${file} from ${exporter}, ${size} bytes, offset ${offset}`);
  closeSync(fd);
  if (offset + length <= size && size < length + 2 * 65536) continue;
  console.error('  its size is not that of the range, rounded to pages');
  process.exitCode = 1;
}
await node.close();
