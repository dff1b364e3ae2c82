import type { TransportCapabilities } from '../contracts/transport.js';
import { Cancellation } from '../cancellation.js';
import { ActiveUses } from '../memory/active-uses.js';
import type { LocalPlace, View } from '../memory/view.js';
import { native } from '../native/bindings.js';
import type { RemoteShare } from '../shares/remote.js';
import { checkCopy } from './checks.js';

export interface CeilingOptions {
  /** A view of any share that the benchmark's peer owns. It is used only to find the session with that peer. */
  remote: View;
  transport: string;
  milliseconds: number;
}

/** Measures how fast this machine can move the bytes of `from` without farbuf's protocol. */
export async function measureCeiling(
  from: View,
  to: View,
  { remote, milliseconds }: CeilingOptions,
  { sort, maps }: Partial<TransportCapabilities> = {},
): Promise<number | null> {
  const { session } = remote.place as RemoteShare;
  if (sort === 'stream' && session.loopback) return native().socketCeiling(from.size, session.streams, milliseconds);

  const [source, destination] = [from.place as LocalPlace, to.place as LocalPlace];
  if (!maps || native().isStaged(source.local.handle, destination.local.handle)) return null;
  checkCopy([from], [to]);
  const uses = [...source.blocks, ...destination.blocks].map((block) => block.uses);
  return ActiveUses.during(uses, new Cancellation(), () => native().copyCeiling(from.layout, to.layout, milliseconds));
}
