export const MiB = 2 ** 20;

export const roundUp = (value: number, unit: number) => Math.ceil(value / unit) * unit;
export const hex = (value: number, digits = 4) => value.toString(16).padStart(digits, '0');
export const bits = (value: number, high: number, low: number) => (value >>> low) & (2 ** (high - low + 1) - 1);
export const inMiB = (bytes: number) => `${Math.ceil(bytes / MiB)} MiB`;

/** Yields each extent, with its position (`packed`) when the extents are laid end to end. */
export function* piecesOf(extents: Float64Array): Generator<{ offset: number; length: number; packed: number }> {
  for (let index = 0, packed = 0; index < extents.length; index += 2) {
    const length = extents[index + 1]!;
    yield { offset: extents[index]!, length, packed };
    packed += length;
  }
}
