// Generates random views. Each comes with a reference model, `positions`: the offset of each of its bytes.
import * as fc from 'fast-check';

const step = fc.record({
  kind: fc.constantFrom('slice', 'pages', 'pages', 'split'),
  numbers: fc.array(fc.nat(1 << 20), { minLength: 4, maxLength: 4 }),
  pageSize: fc.oneof(
    fc.integer({ min: 1, max: 70 }),
    fc.constantFrom(64, 256, 1024, 4096),
    fc.integer({ min: 1, max: 9000 }),
  ),
  gap: fc.constantFrom(0, 0, 0, 1, 64, 1000),
  seed: fc.nat(),
});

/** Generates up to three operations. Each slices a view, picks pages, or swaps two parts. Pieces never overlap. */
export const recipe = fc.array(step, { maxLength: 3 });

function shuffled(count, seed) {
  const order = Array.from({ length: count }, (_, i) => i);
  // One seed in four shuffles only partly, leaving adjacent pages for the engine to merge.
  for (let i = count - 1, state = seed; i > 0; i -= seed % 4 === 0 ? 5 : 1) {
    state = (Math.imul(state, 1103515245) + 12345) >>> 0;
    const j = (state >>> 8) % (i + 1);
    [order[i], order[j]] = [order[j], order[i]];
  }
  return order;
}

/** Applies `steps`, which `recipe` generated, to a view and to its `positions`. `concat` joins views. */
export function follow(steps, { view, positions }, concat) {
  for (const { kind, numbers, pageSize, gap, seed } of steps) {
    const cut = numbers[0] % (1 + (positions.length >> 2));
    if (kind === 'slice') {
      const length = positions.length - cut - (numbers[1] % (1 + (positions.length >> 2)));
      [view, positions] = [view.slice(cut, length), positions.slice(cut, cut + length)];
    } else if (kind === 'split') {
      view = concat([view.slice(cut), view.slice(0, cut)]);
      positions = positions.map((_, i, all) => all[(i + cut) % all.length]);
    } else {
      const [stride, offset] = [pageSize + gap, numbers[2] % 2 ? cut : 0];
      const indices = shuffled(Math.floor((positions.length - offset) / stride), seed).slice(0, 5000);
      const base = positions;
      view = view.pages(pageSize, seed % 2 ? indices : Uint32Array.from(indices), { stride, offset });
      positions = new Uint32Array(indices.length * pageSize).map(
        (_, i) => base[offset + indices[Math.floor(i / pageSize)] * stride + (i % pageSize)],
      );
    }
  }
  return { view, positions };
}

export function whole(view) {
  return { view, positions: new Uint32Array(view.size).map((_, i) => i) };
}
