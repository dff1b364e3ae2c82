// The faults to inject. Each resolves once it is over. Node 0 is never killed, so that its leaks accumulate.
import { setTimeout as sleep } from 'node:timers/promises';
import { timeoutsFor } from './member.js';

/** Picks a fault's length in ms: usually too short to trigger a timeout, and sometimes longer than the peer timeout. */
const duration = ({ memberOptions }, choose) =>
  choose.chance(0.15) ? 1.35 * timeoutsFor(memberOptions.rdma).peer : choose.between(5, 200);

function roadsOfPair({ roads }, choose) {
  const [a, b] = choose.shuffled([...roads.keys()]);
  return [roads[a][b], roads[b][a]];
}

const connectionsOf = (roads) => roads.flatMap((road) => [...road.connections]);

export const FAULTS = {
  'kill and restart': (cluster, choose) => cluster.restart(choose.between(1, cluster.members.length - 1)),

  async freeze(cluster, choose) {
    const { child } = choose.one(cluster.members);
    child.kill('SIGSTOP');
    await sleep(duration(cluster, choose));
    child.kill('SIGCONT');
  },

  async 'reset one connection'(cluster, choose) {
    choose.one(connectionsOf(cluster.roads.flat()))?.reset();
  },

  async 'reset a pair'(cluster, choose) {
    for (const { reset } of connectionsOf(roadsOfPair(cluster, choose))) reset();
  },

  async partition(cluster, choose) {
    const heals = roadsOfPair(cluster, choose).map((road) => road.partition());
    await sleep(duration(cluster, choose));
    for (const heal of heals) heal();
  },

  async 'stall one connection'(cluster, choose) {
    const release = choose.one(connectionsOf(cluster.roads.flat()))?.hold();
    await sleep(duration(cluster, choose));
    release?.();
  },

  async delay(cluster, choose) {
    const roads = roadsOfPair(cluster, choose);
    for (const road of roads) road.delayMs = choose.between(1, 20);
    await sleep(choose.between(100, 500));
    for (const road of roads) road.delayMs = 0;
  },
};
