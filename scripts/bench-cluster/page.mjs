// Takes a screenshot of the `farbuf cluster --html` report for six machines, one of which has a slow uplink.
import { outputOf } from '../lib/children.mjs';
import { launchChromium } from '../lib/chromium.mjs';
import { SetupError } from '../lib/commands.mjs';
import { withNetwork } from '../lib/network.mjs';

const NODES = ['n1', 'n2', 'n3', 'n4', 'n5', 'n6'];

export async function run(file) {
  if (!file?.endsWith('.png')) throw new SetupError('name the .png file to write');
  await withNetwork(['desk', ...NODES], { rate: '400mbit', serving: NODES }, async (network) => {
    network.limit('n4', { out: '100mbit' });
    await network.serve();
    const flags = ['--bench', '--size', '1KiB,8KiB,64KiB,512KiB,4MiB', '--duration', '0.5', '--html', 'cluster.html'];
    console.log(await outputOf(network.start('desk', ['cluster', ...flags])));
    const browser = await launchChromium();
    const page = await browser.newPage({ viewport: { width: 1200, height: 896 } });
    await page.goto(`file://${network.folder}/cluster.html`);
    await page.screenshot({ path: file });
    await browser.close();
  });
}
