import { perNode } from '../injection.js';
import type { Path } from '../transfer/receipt.js';

export interface CopyObserver {
  copied(op: 'read' | 'write', bytes: number, path: Path, milliseconds: number): void;
  failed(error: unknown): void;
}

/** Where this node's own copies with peers are counted. With no observer, they cost nothing. */
@perNode()
export class Meter {
  observer?: CopyObserver;
}
