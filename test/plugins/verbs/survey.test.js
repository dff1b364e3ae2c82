import assert from 'node:assert/strict';
import { verbsSurveyor } from '../../../dist/plugins/verbs/survey.js';
import { useFolder } from '../../support/folder.js';
import { machineWith, underSwitch } from './machines.js';

const GPU = { kind: 'cuda:0', busId: '0000:03:00.0' };
const link = (device, speed, width) => ({
  [`${device}/max_link_speed`]: `${speed}.0 GT/s PCIe\n`,
  [`${device}/current_link_width`]: `${width}\n`,
});

describe('the survey of RDMA ports', () => {
  const box = useFolder();

  function surveyor(names) {
    const machine = machineWith(box.folder, {
      gpus: [underSwitch(0)],
      nics: { near: underSwitch(1), far: ['pci0000:80', '0000:80:01.0', '0000:81:00.0'] },
      files: {
        ...link(GPU.busId, 32, 16),
        ...link('0000:04:00.0', 32, 8),
        ...link('0000:02:01.0', 16, 8),
        '/sys/class/infiniband/near/ports/1/rate': '200 Gb/sec (4X HDR)\n',
        '/sys/class/infiniband/near/fw_ver': '28.39.1002\n',
        '/sys/class/infiniband/rxe0/ports/1/rate': '2.5 Gb/sec (1X SDR)\n',
      },
    });
    const usable = [{ type: 'IB', index: 0 }];
    const ports = names.map((name) => ({ name: `${name}:1`, nic: { name }, number: 1, mtu: 4096, usable }));
    return verbsSurveyor({ survey: async () => ({ ports }) }, machine, { nearest: true }, () => [GPU]);
  }

  it("gives a GPU its nearest port, with the port's rate and that of its slot", async () => {
    const { ports } = await surveyor(['near', 'far']).transport('verbs', GPU);
    const pcieBytesPerSecond = 16e9 * (128 / 130);
    assert.deepEqual(ports, [{ name: 'near:1', bytesPerSecond: 25e9, pcieBytesPerSecond, distance: 'PIX' }]);
  });

  it('gives no rate that it cannot read, or that no hardware enforces', async () => {
    const { ports } = await surveyor(['far', 'rxe0']).transport('verbs', {});
    assert.equal(JSON.stringify(ports), '[{"name":"far:1"},{"name":"rxe0:1"}]');
    assert.equal(await surveyor(['near']).transport('tcp', {}), undefined);
  });

  it('records firmware, addresses and topology', async () => {
    const facts = await surveyor(['near', 'far']).environment();
    assert.deepEqual(
      ['near firmware', 'near:1', 'cuda:0 to far', 'far NUMA node'].map((name) => facts[name]),
      ['28.39.1002', '200 Gb/sec (4X HDR), IB, GID 0, MTU 4096', 'SYS', '1'],
    );
  });
});
