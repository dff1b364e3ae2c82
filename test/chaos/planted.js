// Bugs to plant in a node, each with the words in which the chaos run must report it.
import { openSync } from 'node:fs';
import { native } from '../../dist/core/native/bindings.js';
import { Engine } from '../../dist/core/native/engine.js';
import { Notifications } from '../../dist/core/transfer/notifications.js';
import { CudaMemory } from '../../dist/plugins/linux-cuda-doca/memory.js';

/** Replaces a method with `broken(original, ...args)`, for every n-th call. */
function spoil(object, method, n, broken) {
  const original = object[method];
  let calls = 0;
  object[method] = function (...args) {
    const call = (...given) => original.apply(this, given);
    return ++calls % n === 0 ? broken.call(this, call, ...args) : call(...args);
  };
}

function spoilEngine(method, n, broken) {
  spoil(native(), 'createEngine', 1, (create, ...args) => {
    const engine = create(...args);
    spoil(engine, method, n, broken);
    return engine;
  });
}

export const PLANTED = {
  'a read that resolves before its bytes land': {
    shows: /wrong byte/,
    plant: () =>
      spoil(Engine.prototype, 'run', 1, (run, work, cancellation) => {
        const running = run(work, cancellation);
        return work.writesPeer === false ? void running.catch(() => {}) : running;
      }),
  },
  'a write that also lands on the byte before its destination': {
    shows: /guard or a source was overwritten/,
    plant: () =>
      spoilEngine('write', 50, (write, link, ticket, share, selection, local, ...rest) => {
        const { concat, extents, range, slice } = native();
        const ranges = extents(selection);
        const first = Math.min(...ranges.filter((_, at) => at % 2 === 0));
        write(
          link,
          ticket,
          share,
          concat([selection, range(first - 1, 1)]),
          concat([local, slice(local, 0, 1)]),
          ...rest,
        );
      }),
  },
  'a revoke that stops nothing': {
    shows: /byte landed after the memory was taken back|wrong byte/,
    plant: () => spoilEngine('revoke', 1, (revoke, share, ticket) => revoke(share ^ 1n, ticket)),
  },
  'a cancel that claims a fence and has none': {
    shows: /landed a byte after its fence/,
    plant: () =>
      spoil(Engine.prototype, 'run', 1, (run, work, cancellation) =>
        work.writesPeer === undefined || !cancellation
          ? run(work, cancellation)
          : cancellation.race(run(work, new cancellation.constructor())),
      ),
  },
  'a notification that is sent twice': {
    shows: /came twice/,
    plant: () => spoil(Notifications.prototype, 'send', 50, (send, ...args) => send(...args).then(() => send(...args))),
  },
  'a completion that is lost': {
    shows: /did not settle/,
    run: { settleMs: 3000 },
    plant: () => spoil(Engine.prototype, 'run', 200, () => new Promise(() => {})),
  },
  'a descriptor that is left open with each link': {
    shows: /leaked \S*descriptors/,
    // A leak shows only at the end.
    run: { operations: 400, leaks: 'descriptors' },
    plant: () => spoilEngine('closeLink', 1, (close, ...args) => openSync('/dev/null') && close(...args)),
  },
  'GPU memory that is never freed': {
    shows: /leaked \S*gpuAllocations/,
    run: { operations: 400, leaks: 'gpuAllocations' },
    plant: () =>
      spoil(CudaMemory.prototype, 'allocate', 2, async (allocate, ...args) => ({
        ...(await allocate(...args)),
        free() {},
      })),
  },
};
