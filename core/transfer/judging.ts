// Asks a transport about a copy, and works out which other copies its answer holds for.
import type { Refusal, Route } from '../contracts/transport.js';
import { SIZES } from '../native/bindings.js';

/** A transport's answer may change without an event, so a route that rests on one is planned again after this long. */
const JUDGEMENT_LIFE_MS = 5000;

/** How far a plan holds. Planning narrows it. */
export interface Validity {
  sizes: (typeof SIZES)[keyof typeof SIZES];
  lifeMs: number;
}

/** The smallest and largest number in the same power of two. */
function classOf(count: number): number[] {
  const least = count > 0 ? 2 ** (count.toString(2).length - 1) : 0;
  return [...new Set([least, Math.max(least, 2 * least - 1)])];
}

/** An answer that read no size holds for any. Otherwise it holds for the size class, if it is the same at its corners. */
export function judge(ask: (copy: Route) => Refusal | undefined, copy: Route, validity: Validity): Refusal | undefined {
  let readSize = false;
  const noting = (value: number) => ((readSize = true), value);
  const refusal = ask({
    ...copy,
    get bytes() {
      return noting(copy.bytes);
    },
    get pieces() {
      return noting(copy.pieces);
    },
  });
  validity.lifeMs = Math.min(validity.lifeMs, JUDGEMENT_LIFE_MS);
  if (!readSize || validity.sizes === SIZES.exact) return refusal;
  const corners = classOf(copy.bytes).flatMap((bytes) =>
    classOf(copy.pieces).map((pieces) => ({ ...copy, bytes, pieces })),
  );
  validity.sizes = corners.every((corner) => ask(corner)?.reason === refusal?.reason) ? SIZES.sameClass : SIZES.exact;
  return refusal;
}
