import fc from 'fast-check';

/** Fields that say where to connect. They are never fuzzed, so that a test connects only to its own nodes. */
const ADDRESSES = new Set(['url', 'peer', 'authority', 'authorities']);

const NUMBERS = [0, 1, -1, 0.5, 5e-324, 4096, 2 ** 53 - 1, 2 ** 53, 1e308];
const TEXTS = ['', 'length', '__proto__', 'constructor', '\0\ud800', '../..', 'x'.repeat(5000), 'AAAAAA==', '/////w=='];
const OTHERS = [undefined, null, true, [], [0], [[]], [-1, 2 ** 53], {}, { length: 1e9 }, { toString: 0 }];
const junk = fc.constantFrom(...NUMBERS, ...TEXTS, ...OTHERS);

function* pathsIn(value, path = []) {
  if (ADDRESSES.has(path.at(-1))) return;
  if (path.length > 0) yield path;
  if (typeof value !== 'object' || value === null) return;
  for (const key of Object.keys(value)) yield* pathsIn(value[key], [...path, key]);
}

function replaced(value, [key, ...rest], by) {
  if (key === undefined) return by;
  if (typeof value !== 'object' || value === null) return value;
  return Object.assign(Array.isArray(value) ? [...value] : { ...value }, { [key]: replaced(value[key], rest, by) });
}

/** Generates copies of a valid message with up to two fields, at any depth, replaced by edge-case values. */
export function spoiled(message) {
  const paths = [...pathsIn(message)];
  if (paths.length === 0) return fc.constant(message);
  return fc
    .array(fc.tuple(fc.constantFrom(...paths), junk), { maxLength: 2 })
    .map((changes) => changes.reduce((value, [path, by]) => replaced(value, path, by), message));
}

/** fast-check's options: `numRuns` cases from a fixed seed, or random cases for FARBUF_FUZZ_SECONDS if that is set. */
export function effort(numRuns) {
  const seconds = Number(process.env.FARBUF_FUZZ_SECONDS);
  return seconds ? { numRuns: Number.MAX_SAFE_INTEGER, interruptAfterTimeLimit: seconds * 1000 } : { numRuns, seed: 1 };
}
