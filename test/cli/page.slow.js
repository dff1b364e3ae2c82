// The pages of `cluster --html` and `bench --html`, in a real browser.
import assert from 'node:assert/strict';
import { join } from 'node:path';
import { pathToFileURL } from 'node:url';
import { printable } from 'farbuf';
import { launchChromium } from '../../scripts/lib/chromium.mjs';
import { networkObstacle, withNetwork } from '../../scripts/lib/network.mjs';
import { useCommandLine } from '../support/command-line.js';
import { KEY, useNodes } from '../support/peers.js';
import { BRIEFLY, cable, HOSTILE, hostileNode } from './cluster-support.js';

describe('the page in Chromium', () => {
  const cli = useCommandLine({ env: { FARBUF_KEY: KEY } });
  const nodes = useNodes();
  let browser;

  before(async () => void (browser = await launchChromium()));
  after(() => browser?.close());

  /** Opens and checks a report, with its Content Security Policy off. The policy would hide a bug in HTML escaping. */
  async function visit(file) {
    const page = await browser.newPage({ bypassCSP: true });
    const url = pathToFileURL(file).href;
    const events = [];
    page.on('request', (request) => request.url() !== url && events.push(request.url()));
    page.on('dialog', (dialog) => events.push(dialog.message()) && dialog.dismiss());
    await page.goto(url);
    assert.deepEqual(events, []);
    assert.equal(await page.locator('script, img, link, iframe, [onerror]').count(), 0);
    assert.doesNotMatch(await page.content(), /NaN|undefined|Infinity/);
    for (const width of [400, 1280]) {
      await page.setViewportSize({ width, height: 900 });
      assert.ok(await page.evaluate('document.documentElement.scrollWidth <= innerWidth'), `it overflows at ${width}`);
    }
    return page;
  }

  async function written(...args) {
    await cli.succeeds([...args, '--html', 'page.html']);
    return visit(cli.path('page.html'));
  }

  it('draws every node and link, and shows a hostile name and reason as text', async () => {
    const open = (problem) => nodes.node({ plugins: [cable({ problem })], log: 'silent' });
    const all = [await open(), await open(), await hostileNode(() => open(() => HOSTILE))];
    const page = await written('cluster', `far://${all.map(({ address }) => address).join()}`, ...BRIEFLY);
    const counts = ['.topology .node', '.topology .pair', '.heat .link', '.plot'].map((it) => page.locator(it).count());
    assert.deepEqual(await Promise.all(counts), [3, 3, 6, 2]);
    assert.ok((await page.locator('.heat .marked').count()) >= 4);
    const shown = printable(all[2].name);
    assert.ok(shown.includes('<script>'));
    assert.equal(await page.locator('.list tr:last-child td').first().textContent(), shown);
    assert.equal(await page.locator('.topology .node > title').last().textContent(), shown);
    assert.equal(await page.locator('.heat th').last().getAttribute('title'), shown);
    // Search all the problems: on a busy machine, a slow link between the two healthy nodes may be listed first.
    const troubles = await page.locator('.trouble').allTextContents();
    assert.ok(
      troubles.some((text) => text.startsWith('fallen back') && text.includes(shown)),
      troubles.join('\n'),
    );
    const { width, height } = await page.locator('.plot polyline').first().boundingBox();
    assert.ok(width > 100 && height > 0);
  });

  it('plots a benchmark', async () => {
    const peer = await hostileNode(nodes.node);
    const page = await written('bench', `far://${peer.address}`, '--size', '4KiB,1MiB', '--duration', '0.05');
    assert.equal(await page.locator('.plot .series[opacity="1"] circle').count(), 4);
    assert.equal(await page.locator('section:last-child th').last().textContent(), printable(peer.name));
  });

  const obstacle = networkObstacle();
  (obstacle ? it.skip : it)(`marks a machine with a slow way out${obstacle ? ` (${obstacle})` : ''}`, async () => {
    const serving = ['a', 'b', 'c'];
    await withNetwork(['desk', ...serving], { rate: '200mbit', serving }, async (network) => {
      network.limit('b', { out: '8mbit' });
      await network.serve();
      const flags = ['--bench', '--size', '512KiB', '--duration', '0.5', '--json', '--html', 'page.html'];
      const { stdout } = await network.start('desk', ['cluster', ...flags]).result;
      assert.ok(Array.isArray(JSON.parse(stdout).nodes[1].findings), "doctor's checks ran on b");
      const page = await visit(join(network.folder, 'page.html'));
      assert.match(await page.locator('main').innerText(), /slow b → a, b → c\nevery link from b[^]*lopsided/);
    });
  });
});
