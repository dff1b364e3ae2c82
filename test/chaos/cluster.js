import assert from 'node:assert/strict';
import { mkdtempSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { FABRICS, modelSettings } from '../stand-ins/verbs/model.js';
import { Member } from './member.js';
import { Road } from './road.js';

/** The nodes of a chaos run, each in its own process. `roads[a][b]` is the proxy through which node a dials node b. */
export class Cluster {
  members = [];
  roads = [];
  #addresses = [];
  #folder = mkdtempSync(join(tmpdir(), 'farbuf-chaos-'));
  #closed = false;

  constructor(memberOptions) {
    const model = memberOptions.rdma === 'model' && { ...modelSettings(this.#folder), ...FABRICS.InfiniBand };
    this.memberOptions = { ...memberOptions, model, folder: this.#folder };
  }

  async start(count) {
    const all = [...Array(count).keys()];
    const roadTo = (to) => Road.to(() => this.#addresses[to]);
    for (const from of all) this.roads[from] = await Promise.all(all.map(roadTo));
    await Promise.all(all.map((index) => this.restart(index)));
  }

  isUp(index) {
    return this.#addresses[index] !== undefined;
  }

  async restart(index) {
    const old = this.members[index];
    if (old && !this.isUp(index)) return;
    this.#addresses[index] = undefined;
    await old?.kill();
    if (this.#closed) return;
    this.members[index] = new Member({ ...this.memberOptions, index });
    this.#addresses[index] = await this.members[index].address;
  }

  /**
   * Waits until none of a node's resource counts exceeds its limit in `most`. `suspect` names a resource that the test
   * leaks on purpose. Its count is not expected to drop, so it gets a short timeout.
   */
  async expectHoldings(index, most, suspect) {
    for (const since = performance.now(); ; await sleep(100)) {
      const held = this.members[index].holdings();
      const leaked = Object.keys(most).filter((what) => held[what] > most[what]);
      if (leaked.length === 0) return held;
      const patienceMs = leaked.includes(suspect) ? 2000 : 60_000;
      assert.ok(
        performance.now() < since + patienceMs,
        `node ${index} leaked ${leaked}: ${JSON.stringify({ held, most })}`,
      );
    }
  }

  async close() {
    this.#closed = true;
    await Promise.all(this.members.map((member) => member.kill()));
    for (const road of this.roads.flat()) road.close();
    rmSync(this.#folder, { recursive: true, force: true });
  }
}
