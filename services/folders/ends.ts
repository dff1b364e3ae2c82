// Gives a local folder and a peer's folder the same interface, so that either can be a sync's source or destination.
import { Cancellation, hasCode, ignore, parseUrl, within, type ServiceContext, type View } from '../../core/index.js';
import type { Part } from '../chunks.js';
import type { Output } from '../files/transfer.js';
import { inside } from '../files/places.js';
import { CLOSE, OPEN, STEP_CALLS } from './calls.js';
import type { Entry, FolderEntry, Step, StepArgs, StepResult } from './calls.js';
import { LocalSite, type LocalOptions } from './local-site.js';
import { OpenFolder } from './open-folder.js';
import { overRanges } from './ranges.js';
import type { Range } from './content.js';

/** How long a failed sync waits for a peer to close its folder. The wait is short, since the peer may be frozen. */
const CLOSE_WAIT_MS = 1000;

export interface End {
  readonly place: string;
  readonly files: readonly Entry[];
  readonly folders: readonly FolderEntry[];
  /** These two are unset for a local folder. New files go in `memory`. `instance` identifies the peer's process. */
  readonly memory?: string;
  readonly instance?: string;
  ask<S extends Step>(step: S, args: StepArgs<S>): Promise<StepResult<S>>;
  read(name: string): Promise<Part>;
  box(box: string): Promise<View>;
  /** Returns a copy destination that writes to `ranges`, in order, of the file that will replace `name`. */
  window(name: string, ranges: Range[]): Promise<View | Output>;
  /** Never throws. If the sync failed, pass its error, which decides whether partial files are kept. */
  close(failure?: unknown): Promise<void>;
}

/** Whether a failure is temporary, so that the partial files are worth keeping for a rerun. */
const isInterruption = (failure: unknown) => hasCode(failure, 'ABORTED', 'CLOSED', 'PEER_LOST', 'STALE', 'TIMEOUT');

export async function openLocal(ctx: ServiceContext, place: string, options: LocalOptions): Promise<End> {
  const folder = await OpenFolder.open(ctx, new LocalSite(place, options));
  const { signal, single } = options;
  return {
    place,
    ...folder.listing(),
    ask: (step, args) => Cancellation.during({ signal }, (cancellation) => cancellation.race(folder.run(step, args))),
    read: async (name) => folder.content(name),
    box: async (box) => folder.boxes.get(box),
    window: async (name, ranges) => ({
      ordered: false,
      write: overRanges(ranges, (bytes, position) => folder.update.write(name, bytes, position)),
    }),
    // Keep partial files for a rerun only when a folder was being copied, and not a single file.
    close: (failure) => folder.close(!single && isInterruption(failure)).catch(ignore),
  };
}

/** Opens a peer's folder. Returns undefined if the peer does not support syncing, as older versions do not. */
export async function openOnNode(
  { peers, node }: ServiceContext,
  place: string,
  { single, memory, signal }: { single: boolean; memory?: string; signal: AbortSignal },
): Promise<End | undefined> {
  const { node: authority, name } = parseUrl(place);
  const stoppably = <T>(work: (cancellation: Cancellation) => Promise<T>) => Cancellation.during({ signal }, work);
  const connection = await stoppably((cancellation) => cancellation.race(peers.find(authority)));
  connection.kept = true;
  const close = (id: string, resumable: boolean) => connection.call(CLOSE, { id, resumable }).catch(ignore);
  const opening = connection.call(OPEN, { name, single, memory });
  const opened = await stoppably((cancellation) => cancellation.race(opening)).catch((error) => {
    opening.then((late) => late && close(late.id, false), ignore);
    if (hasCode(error, 'PROTOCOL') && /does not know the call/.test(error.message)) return null;
    throw error;
  });
  if (!opened) return undefined;
  const { id, ...listing } = opened;
  const ask: End['ask'] = (step, args) =>
    stoppably((cancellation) => connection.ask(STEP_CALLS[step], { ...args, id }, cancellation) as Promise<never>);
  const share = (shared: string) => node.lookup(`far://${authority}/${shared}`, { signal });
  return {
    place,
    ...listing,
    instance: connection.peer.instance,
    ask,
    read: (file) => node.lookup(single ? place : inside(place, file), { signal }),
    box: share,
    window: async (file, ranges) => share(await ask('window', { name: file, ranges })),
    async close(failure) {
      const closing = close(id, isInterruption(failure));
      await (failure ? within(CLOSE_WAIT_MS, closing, ignore) : closing);
    },
  };
}
