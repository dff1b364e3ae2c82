// Deliberate bugs that prove the chaos run's checks work. `shows` matches the error with which the run must fail.
import { openSync } from 'node:fs';
import { native } from '../../dist/core/native/bindings.js';
import { Engine } from '../../dist/core/native/engine.js';
import { Events } from '../../dist/core/events.js';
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

/** Calls `spoilEngine` on both engine methods that start a copy. They take the same first four arguments. */
function spoilTransfers(n, broken) {
  for (const method of ['transfer', 'transferOnRoute']) spoilEngine(method, n, broken);
}

/**
 * For every n-th copy, calls `broken(waiter, writes, cancellation)`. `waiter` has the copy's `succeed` and `fail`
 * callbacks, and `writes` is false for a read. If `broken` returns an object, that object replaces `waiter`.
 */
function spoilWaiters(n, broken) {
  let writes;
  spoilTransfers(1, (start, ...args) => {
    const route = start(...args);
    writes = route === 0 ? undefined : args[3];
    return route;
  });
  let copies = 0;
  spoil(Engine.prototype, 'await', 1, (wait, ticket, link, bytes, waiter, cancellation) => {
    const spoiled = writes !== undefined && ++copies % n === 0 && broken(waiter, writes, cancellation);
    writes = undefined;
    return spoiled
      ? wait(ticket, link, bytes, { succeed() {}, fail() {}, ...spoiled })
      : wait(ticket, link, bytes, waiter, cancellation);
  });
}

export const PLANTED = {
  'a read that resolves before its bytes land': {
    shows: /wrong byte/,
    plant: () => spoilWaiters(1, (waiter, writes) => !writes && (waiter.succeed(), {})),
  },
  'a write that also lands on the byte before its destination': {
    shows: /guard or a source was overwritten/,
    plant: () =>
      spoilTransfers(20, (start, share, selection, local, writes, ...rest) => {
        if (!writes) return start(share, selection, local, writes, ...rest);
        const { concat, extents, range, slice } = native();
        const first = Math.min(...extents(selection).filter((_, at) => at % 2 === 0));
        return start(
          share,
          concat([selection, range(first - 1, 1)]),
          concat([local, slice(local, 0, 1)]),
          writes,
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
    plant: () => spoilWaiters(1, (waiter, _writes, cancellation) => cancellation?.onStop(waiter.fail) && waiter),
  },
  'a notification that is sent twice': {
    shows: /came twice/,
    plant: () =>
      spoil(Events.prototype, 'emit', 5, (emit, event, detail) => [
        emit(event, detail),
        event === 'notify' && emit(event, detail),
      ]),
  },
  'a completion that is lost': {
    shows: /did not settle/,
    run: { settleMs: 3000 },
    plant: () => spoilWaiters(200, () => ({})),
  },
  'a descriptor that is left open with each link': {
    shows: /leaked \S*descriptors/,
    // A leak is found only when the run ends, so use few operations to save time.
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
