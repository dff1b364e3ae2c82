// Calls a transport's `refuse` and `unsuited` hooks, and works out which other copies would get the same answer.
import type { Refusal, Route } from '../contracts/transport.js';
import { SIZES } from '../native/bindings.js';

/** How long a route lasts if it depends on a transport's `refuse` or `unsuited`, whose answers may change any time. */
const JUDGEMENT_LIFE_MS = 5000;

/** Which copy sizes a plan is valid for, and for how long. `judge` may reduce both for each transport it tests. */
export interface Validity {
  sizes: (typeof SIZES)[keyof typeof SIZES];
  lifeMs: number;
}

/** Returns the bounds of the power-of-two class that holds `count`, such as 8 and 15 for 10. */
function classOf(count: number): number[] {
  const least = count > 0 ? 2 ** (count.toString(2).length - 1) : 0;
  return [...new Set([least, Math.max(least, 2 * least - 1)])];
}

/**
 * Calls `ask`, and limits `validity` to the copies that would get the same answer. If `ask` used neither `bytes` nor
 * `pieces`, its answer holds for any size. Otherwise `ask` is called again, with the smallest and largest sizes in the
 * copy's power-of-two class. If all the answers agree, they hold for that class. If not, only for this exact size.
 */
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
