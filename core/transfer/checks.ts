import { asFarbufError, FarbufError } from '../errors.js';
import { groupBy } from '../maps.js';
import type { Memories } from '../memory/memories.js';
import { concat, samePlace, type Place, type View } from '../memory/view.js';
import { native } from '../native/bindings.js';
import type { Session } from '../peers/session.js';

export function totalSize(parts: readonly { size: number }[]): number {
  return parts.reduce((sum, { size }) => sum + size, 0);
}

/** Defaults `fenced` to true. This is safe: any error raised with bytes in flight already has a `fenced` value. */
export function fencedByDefault(failure: FarbufError): FarbufError {
  return failure.fenced === undefined ? asFarbufError(failure, 'INTERNAL', { fenced: true }) : failure;
}

/** Returns a `catch` handler that rethrows the error with the session's peer named in it. */
export const blame =
  ({ peer }: Session) =>
  (error: unknown) =>
    Promise.reject(asFarbufError(error, 'INTERNAL', { peer: peer.name }));

/** Validates a copy's views before any byte moves. */
export function checkCopy(sources: readonly View[], destinations: readonly View[]): void {
  const [have, room] = [totalSize(sources), totalSize(destinations)];
  if (have !== room) {
    throw new FarbufError('INVALID', `the source has ${have} bytes and the destination ${room}`, {
      fix: 'Use slice() to make them equal',
    });
  }
  for (const { place } of sources) checkLive(place);
  checkDestinations(destinations, sources);
}

export function checkDestinations(destinations: readonly View[], sources: readonly View[] = []): void {
  for (const destination of byPlace(destinations)) {
    const { place } = destination;
    checkLive(place);
    if ('local' in place) {
      if (place.blocks.some((block) => block.readOnly))
        throw new FarbufError('DENIED', 'the destination is read-only, or a mapping of a read-only share');
    } else if (place.facts.access === 'read') {
      throw new FarbufError('DENIED', `"${place.facts.name}" is read-only`, {
        peer: place.session.peer.name,
        fix: 'Share it with access "write"',
      });
    }
    if (destination.overlapsItself) throw new FarbufError('INVALID', 'pieces of the destination overlap');
    if (
      sources.some((source) => samePlace(source.place, place) && native().overlap(source.layout, destination.layout))
    ) {
      throw new FarbufError('INVALID', 'the source and the destination overlap');
    }
  }
}

export function checkLive(place: Place): void {
  if ('local' in place) for (const block of place.blocks) block.uses.check();
}

/** Throws if a local view was freed, or belongs to another node of this process. */
export function checkUsable(views: readonly View[], memories: Memories): void {
  for (const { place } of views) {
    if ('local' in place) memories.checkOwn(place.local);
    checkLive(place);
  }
}

function byPlace(views: readonly View[]): readonly View[] {
  if (views.length === 1) return views;
  const groups = groupBy(views, ({ place }) => ('local' in place ? place.local : place.id));
  return [...groups.values()].map(concat);
}

export function checkCompress(compress: unknown): void {
  if (compress !== undefined && compress !== 'auto' && typeof compress !== 'boolean')
    throw new FarbufError('INVALID', 'compress must be "auto", true or false');
}
