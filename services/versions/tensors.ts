// Validates a program's named tensors, and matches them with the published ones.
import { FarbufError, View } from '../../core/index.js';
import type { Entry, Slice } from './calls.js';
import { fits, sizeOf } from './slices.js';

export interface Tensor {
  readonly view: View;
  readonly dtype?: string;
  readonly shape?: readonly number[];
  /** For a follower that holds only a slice: where the slice starts, on each axis of the published tensor. */
  readonly offsets?: readonly number[];
}

/** Tensors by name. Names that share one view are tied weights, and are sent only once. */
export type NamedTensors = Readonly<Record<string, View | Tensor>>;

export interface Described extends Entry {
  readonly view: View;
  readonly offsets?: number[];
}

/** A published tensor or a slice of one, and the local views that receive it. */
export interface Part extends Slice {
  readonly size: number;
  readonly views: View[];
}

const DIFFERENCES_SHOWN = 8;

function counts(name: string, field: string, given?: readonly number[]): number[] | undefined {
  if (given === undefined) return undefined;
  if (Array.isArray(given) && given.every((it) => Number.isSafeInteger(it) && it >= 0)) return [...given];
  throw new FarbufError('INVALID', `the ${field} of "${name}" must be a list of whole numbers, none of them negative`);
}

export function describe(tensors: NamedTensors): Described[] {
  const byView = new Map<View, Described>();
  for (const [name, given] of Object.entries(tensors ?? {})) {
    const { view, dtype, shape, offsets }: Tensor = given instanceof View ? { view: given } : { ...given };
    if (!(view instanceof View)) throw new FarbufError('INVALID', `the tensor "${name}" is not a view`);
    const tied = byView.get(view);
    if (tied && String(tied.offsets) !== String(offsets))
      throw new FarbufError('INVALID', `"${name}" is tied to "${tied.names[0]}", but has other offsets`);
    const place = { shape: counts(name, 'shape', shape), offsets: counts(name, 'offsets', offsets) };
    if (tied) tied.names.push(name);
    else byView.set(view, { names: [name], view, size: view.size, dtype, ...place });
  }
  if (byView.size === 0) throw new FarbufError('INVALID', 'expected one or more tensors, by name');
  return [...byView.values()];
}

const spelled = ({ size, dtype, shape, offsets }: Entry & Pick<Described, 'offsets'>) =>
  [dtype, shape ? `[${shape.join(', ')}]` : `${size} bytes`, offsets && `at [${offsets.join(', ')}]`]
    .filter(Boolean)
    .join(' ');
const agree = (a?: unknown, b?: unknown) => a === undefined || b === undefined || String(a) === String(b);

/** Locates a local tensor within the published `entry`. Returns `{}` for the whole, and undefined for a mismatch. */
function sliceOf(entry: Entry, { size, dtype, shape, offsets }: Described): Pick<Slice, 'box'> | undefined {
  if (!agree(entry.dtype, dtype)) return undefined;
  if (!offsets) return entry.size === size && agree(entry.shape, shape) ? {} : undefined;
  const box = shape && { offsets, shape };
  if (!box || !fits(entry, box) || sizeOf(entry, box) !== size) return undefined;
  return size === entry.size ? {} : { box };
}

/**
 * Matches local tensors with the published `entries`, in the entries' order, and throws if they differ. A tied tensor
 * needs only one of its names. With `partial`, any published tensor may be left out.
 */
export function match(entries: readonly Entry[], given: readonly Described[], partial = false): Part[] {
  const positions = new Map<string, number>();
  entries.forEach(({ names }, index) => names.forEach((name) => positions.set(name, index)));
  const parts = entries.map((): Part[] => []);
  const differences: string[] = [];
  for (const tensor of given) {
    const { names, size, view } = tensor;
    for (const name of names) if (!positions.has(name)) differences.push(`${name} is not published`);
    const [position, ...others] = names.map((name) => positions.get(name)).filter((it) => it !== undefined);
    if (position === undefined) continue;
    const [entry, held] = [entries[position] as Entry, parts[position] as Part[]];
    if (others.some((other) => other !== position)) differences.push(`${names.join(' and ')} are tied only here`);
    const slice = sliceOf(entry, tensor);
    if (!slice) differences.push(`${names[0]} is published as ${spelled(entry)}, and here is ${spelled(tensor)}`);
    const twin = held.find(({ box }) => JSON.stringify(box) === JSON.stringify(slice?.box));
    if (twin) twin.views.push(view);
    else held.push({ entry: position, box: slice?.box, size, views: [view] });
  }
  for (const [index, { names }] of partial ? [] : entries.entries())
    if (parts[index]?.length === 0) differences.push(`${names[0]} is missing`);
  if (differences.length === 0) return parts.flat();
  const more = differences.length > DIFFERENCES_SHOWN ? `; and ${differences.length - DIFFERENCES_SHOWN} more` : '';
  throw new FarbufError('INVALID', `the tensors differ: ${differences.slice(0, DIFFERENCES_SHOWN).join('; ')}${more}`);
}
