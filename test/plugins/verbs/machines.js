// Builds fake /sys and /proc trees.
import { mkdirSync, mkdtempSync, symlinkSync, writeFileSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { Machine } from '../../../dist/plugins/verbs/machine.js';

/** Returns a device's chain of PCI addresses, starting at the host bridge. `port` is its port on the PCIe switch. */
export function underSwitch(port, device = `0000:0${port + 3}:00.0`) {
  return ['pci0000:00', '0000:00:01.0', '0000:01:00.0', `0000:02:0${port}.0`, device];
}

/**
 * Builds a fake machine's /sys and /proc in a new folder under `parent`. Give each GPU or NIC as its chain of PCI
 * addresses, such as `underSwitch` returns. A device whose chain starts at pci0000:80 is on NUMA node 1.
 * Relative paths in `files` start at /sys/bus/pci/devices.
 */
export function machineWith(parent, { gpus = [], nics = {}, files = {} }) {
  const root = mkdtempSync(join(parent, 'machine-'));
  const place = (path) => (mkdirSync(dirname(join(root, path)), { recursive: true }), join(root, path));
  const folderOf = (chain) => join('sys/devices', ...chain);
  const linked = new Set();
  for (const chain of [...gpus, ...Object.values(nics)]) {
    writeFileSync(place(`${folderOf(chain)}/numa_node`), chain[0] === 'pci0000:80' ? '1\n' : '0\n');
    for (const [depth, step] of chain.entries()) {
      if (depth > 0 && !linked.has(step))
        symlinkSync(place(folderOf(chain.slice(0, depth + 1))), place(`sys/bus/pci/devices/${step}`));
      linked.add(step);
    }
  }
  for (const [name, chain] of Object.entries(nics))
    symlinkSync(place(folderOf(chain)), place(`sys/class/infiniband/${name}/device`));
  for (const [path, content] of Object.entries(files)) {
    writeFileSync(place(path.startsWith('/') ? path : `sys/bus/pci/devices/${path}`), content);
  }
  return new Machine(root);
}
