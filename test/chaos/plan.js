// A round is a batch of concurrent copies among two or three nodes, called parties. Each party computes the same plan
// from the round's seed.
const GUARD = 16;
/** The GPU memory to pick from in each `rdma` mode. Soft-RoCE cannot reach GPU memory. */
const GPUS = { model: ['cuda:0', 'cuda:0', 'cuda:5', 'cuda:5'], 'soft-roce': [] };

/** A seeded random number generator, with helpers that pick and shuffle. */
export function chooser(seed) {
  let state = seed >>> 0;
  const next = () => {
    let mixed = (state = (state + 0x9e3779b9) >>> 0);
    mixed = Math.imul(mixed ^ (mixed >>> 16), 0x21f0aaad);
    mixed = Math.imul(mixed ^ (mixed >>> 15), 0x735a2d97);
    return (mixed ^ (mixed >>> 15)) >>> 0;
  };
  const between = (low, high) => low + (next() % (high - low + 1));
  return {
    next,
    between,
    chance: (odds) => next() / 2 ** 32 < odds,
    one: (list) => list[next() % list.length],
    shuffled: (list) =>
      list
        .map((item) => [next(), item])
        .sort(([a], [b]) => a - b)
        .map(([, item]) => item),
  };
}

/** Reserves a "cell" in a party's memory: `count` pieces of `piece` bytes, shuffled, with guard bytes around them. */
function cell(choose, parties, party, piece, count) {
  const stride = piece + choose.one([0, 1, GUARD]);
  const offset = parties[party].size + choose.between(1, GUARD);
  parties[party].size = offset + stride * count + GUARD;
  const indices = choose.shuffled(Array.from({ length: count }, (_, index) => index));
  return { party, offset, piece, stride, indices };
}

function planCopy(choose, parties, { largeOdds, rdma }) {
  const routes = ['01', '10', '01', '10', '01', '10', '01', '10', '00', '11'];
  const [from, to] = [...choose.one(parties.length === 3 ? ['12', '21', '02', '10'] : routes)].map(Number);
  // Large copies are striped over several lanes. Medium ones may be above or below the express lane's 64 KiB limit.
  const about = choose.chance(largeOdds) ? 1_300_000 : choose.chance(0.02) ? 140_000 : 2000;
  const [a, b] = [choose.one([1, 1, 2, 7]), choose.one([1, 1, 3, 5])];
  const size = a * b * choose.between(1, Math.ceil(about / a / b));
  const crosses = from !== to;
  const transports = rdma
    ? [undefined, 'tcp', ...Array(6).fill('verbs')]
    : [...Array(6).fill(undefined), 'tcp', 'tcp', 'tcp', 'tls'];
  return {
    size,
    from: cell(choose, parties, from, size / a, a),
    to: cell(choose, parties, to, size / b, b),
    transport: crosses ? choose.one(transports) : undefined,
    notify: to !== 0 ? choose.chance(0.25) : from !== 0 && choose.chance(0.1),
    verify: choose.chance(0.03),
    compress: size % 2 === 0 || undefined,
    cancelAfter: choose.chance(0.05) ? choose.between(0, 4) : undefined,
    timeout: choose.chance(0.02) ? choose.between(0, 20) : undefined,
  };
}

/** Node 0 starts all the copies. The plan's `takeBack`, if set, makes one node revoke or free its memory mid-copy. */
export function planRound({ seed, batch, largeOdds, rdma }) {
  const choose = chooser(seed);
  const parties = Array.from({ length: choose.chance(0.1) ? 3 : 2 }, () => ({
    size: 0,
    memory: choose.one(['host', 'host', 'host', 'wrapped', 'wrapped', ...(GPUS[rdma] ?? ['cuda:0'])]),
    seed: choose.next(),
  }));
  const count = choose.chance(0.01) ? 600 : choose.between(1, batch);
  const copies = Array.from({ length: count }, () => planCopy(choose, parties, { largeOdds, rdma }));
  for (const party of parties) party.size += GUARD;
  const party = choose.between(0, parties.length - 1);
  const takeBack = choose.chance(0.25)
    ? { party, how: party > 0 && choose.chance(0.6) ? 'revoke' : 'free', after: choose.between(0, rdma ? 80 : 6) }
    : undefined;
  return { parties, copies, takeBack };
}

export function viewOf(whole, { offset, piece, stride, indices }) {
  return indices.length === 1 ? whole.slice(offset, piece) : whole.pages(piece, indices, { stride, offset });
}

/** Joins the pieces of `bytes` that `indices` selects. This is the expected result of copying the same pieces. */
export function gather(bytes, { offset, piece, stride, indices }) {
  return Buffer.concat(indices.map((index) => bytes.subarray(offset + index * stride).subarray(0, piece)));
}

export function scatter(bytes, { offset, piece, stride, indices }, payload) {
  indices.forEach((index, at) => bytes.set(payload.subarray(at * piece, (at + 1) * piece), offset + index * stride));
}
