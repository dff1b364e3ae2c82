import type { Transport } from '../contracts/transport.js';
import type { Cancellation } from '../cancellation.js';
import { inject, perNode } from '../injection.js';
import { Memories } from '../memory/memories.js';
import type { Region } from '../memory/region.js';
import { Regions } from '../memory/regions.js';
import type { NativeRegion } from '../native/bindings.js';
import { Engine } from '../native/engine.js';
import type { Remote, RemoteShare } from '../shares/remote.js';
import { blame } from './checks.js';
import { Planner, type PathRequest } from './planner.js';

const mappingLinksOnly = ({ capabilities: { maps } }: Transport) =>
  maps ? undefined : { reason: 'it copies, and does not map', fix: 'Use copy() instead' };

/** Maps the share of another process on this host as a local region. */
@perNode()
export class Mappings {
  constructor(
    @inject(Engine) private readonly engine: Engine,
    @inject(Planner) private readonly planner: Planner,
    @inject(Memories) private readonly memories: Memories,
    @inject(Regions) private readonly regions: Regions,
  ) {}

  async map(remote: Remote, cancellation: Cancellation): Promise<Region> {
    const share = remote.place as RemoteShare;
    const { session, kind, facts } = share;
    const request: PathRequest = {
      session,
      op: 'read',
      source: kind,
      handles: facts.handles,
      destination: kind,
      bytes: facts.size,
      pieces: 1,
      only: mappingLinksOnly,
    };
    const { link } = await this.planner.plan(request, cancellation);
    const number = link.number as number;
    const writable = facts.access === 'write';
    const start = () => this.engine.native.map(share.id, remote.layout, writable);
    const outcome = await this.engine.run({ link: number, start }, cancellation).catch(blame(session));
    const opener = this.memories.get(link.memory ?? 'host');
    const holder = this.memories
      .all()
      .find((it) => it.provider === opener.provider && kind.deviceId && it.kind.deviceId === kind.deviceId);
    return this.regions.mapped(outcome?.region as NativeRegion, holder ?? opener, facts.size, !writable);
  }
}
