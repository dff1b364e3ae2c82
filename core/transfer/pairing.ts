import { concat, flatten, samePlace, View, type ViewLike } from '../memory/view.js';

/** Flattens the views, and joins neighbours that belong to the same share or the same local kind of memory. */
export function stretchesOf(views: ViewLike): View[] {
  if (views instanceof View) return [views];
  const groups: View[][] = [];
  for (const view of flatten(views)) {
    const last = groups.at(-1);
    if (last?.[0] && samePlace(last[0].place, view.place)) last.push(view);
    else groups.push([view]);
  }
  return groups.map(concat);
}

/** Slices two lists of views into (source, destination) pairs of equal length. The lists' total sizes must match. */
export function pairUp(sources: readonly View[], destinations: readonly View[]): [from: View, to: View][] {
  if (sources.length === 1 && destinations.length === 1) return [[sources[0] as View, destinations[0] as View]];
  const pairs: [View, View][] = [];
  let [source, destination, taken, filled] = [0, 0, 0, 0];
  while (source < sources.length && destination < destinations.length) {
    const [from, to] = [sources[source] as View, destinations[destination] as View];
    const length = Math.min(from.size - taken, to.size - filled);
    if (length > 0 || pairs.length === 0) pairs.push([from.slice(taken, length), to.slice(filled, length)]);
    if ((taken += length) === from.size) [source, taken] = [source + 1, 0];
    if ((filled += length) === to.size) [destination, filled] = [destination + 1, 0];
  }
  return pairs;
}
