import assert from 'node:assert/strict';
import { setTimeout as sleep } from 'node:timers/promises';
import { RegionLoan } from '../../../dist/core/memory/loan.js';
import { useNodes } from '../../support/peers.js';

describe('a region that a client still maps when it is freed', () => {
  const nodes = useNodes();

  it('stays allocated, and is back by the time that the free after the unmapping returns', async () => {
    const region = await (await nodes.node()).alloc(4096);
    const { allocation } = region.place.blocks[0];
    const free = allocation.free.bind(allocation);
    let frees = 0;
    allocation.free = async () => {
      await sleep(20);
      await free();
      frees++;
    };

    const mapped = new RegionLoan(region, false);
    await mapped.export();
    await mapped.free();
    await sleep(50);
    assert.equal(frees, 0);
    mapped.unmapped();
    await mapped.free();
    assert.equal(frees, 1);
    await sleep(50);
    assert.equal(frees, 1);
  });
});
