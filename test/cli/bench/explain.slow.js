import assert from 'node:assert/strict';
import { KEY, useNodes } from '../../support/peers.js';
import { throttle } from '../../support/proxy.js';
import { useServers } from '../../support/servers.js';
import { usePacedLink } from './support.js';

const SHORT = '--op write --duration 0.4 --windows 3 --explain';
const PACED = `--transport paced --depth 2 ${SHORT}`;
const SMALL = '--size 16KiB';

/** Retries if bench reports an unknown bottleneck, as it may on a busy machine. Any other answer is final. */
async function explained(run) {
  for (let left = 3; ; left--) {
    const { rows } = await run();
    const { limit, evidence } = rows[0].explanation;
    if (limit !== 'unknown' || left === 0) return { limit, evidence: evidence.join('\n') };
  }
}

describe('bench --explain', () => {
  const cli = usePacedLink();
  const nodes = useNodes();
  const serve = useServers();

  // The simulated links spend most of their time sleeping, so the cases can run in parallel.
  const check = (cases) =>
    Promise.all(
      cases.map(async ([wanted, pattern, options, flags = SMALL]) => {
        const { limit, evidence } = await explained(() => cli.paced(options, `${PACED} --json ${flags}`));
        assert.equal(limit, wanted, `${JSON.stringify(options)}: ${limit}, from\n${evidence}`);
        assert.match(evidence, pattern);
      }),
    );

  it('names the link, the issue rate, and too little in flight', () =>
    check([
      ['link', /of the ports' 500 kB\/s/, { link: 5e5, port: { bytesPerSecond: 5e5 } }],
      ['issue-rate', /messages a second/, { messages: 240 }, '--pages 8x4KiB'],
      ['concurrency', /depth 8 gives/, { delayMs: 60 }],
    ]));

  it('names GPU occupancy, and PCIe by the crossing or by the width of its links', () =>
    check([
      ['gpu-occupancy', /64 GPU threads gives/, { perThread: 5e5 / 32, gpu: { threads: 32 } }],
      [
        'pcie',
        /host memory gives[^]*\(SYS\)/,
        { bus: 5e5, link: 2e6, port: { distance: 'SYS' } },
        `${SMALL} --memory card`,
      ],
      ['pcie', /of the PCIe links'/, { link: 5e5, port: { bytesPerSecond: 5e6, pcieBytesPerSecond: 5e5 } }],
    ]));

  it('names the CPU', () => check([['cpu', /event loop here was busy/, { cpu: 2e5 }]]));

  it('names the link on throttled TCP, and cannot tell when a network is slower than its ports', async () => {
    const { url } = await serve(throttle((await nodes.peer()).address, 4e6));
    const flags = `bench ${url} --transport tcp --memory host --size 128KiB --depth 2 ${SHORT}`.split(' ');
    const run = () => cli.json(flags, { env: { FARBUF_KEY: KEY } });
    const [{ limit, evidence }, { stdout }] = await Promise.all([
      explained(run),
      cli.paced({ link: 5e5, port: { bytesPerSecond: 5e6 } }, `${PACED} ${SMALL}`),
    ]);
    assert.equal(limit, 'link', evidence);
    assert.match(evidence, /\d+ streams gives/);
    assert.match(stdout, /4 times the size[^]*depth 8[^]*Cannot tell what the limit is\.\n {2}- /);
  });
});
