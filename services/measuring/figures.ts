export function formatTime(microseconds: number): string {
  if (microseconds >= 1e6) return `${(microseconds / 1e6).toFixed(2)} s`;
  return microseconds >= 1000
    ? `${(microseconds / 1000).toFixed(1)} ms`
    : `${microseconds.toFixed(microseconds < 10 ? 1 : 0)} µs`;
}

export function formatPercent(fraction: number): string {
  return `${Math.round(100 * fraction)}%`;
}

/** Formats a count to three significant digits, such as `41.2k`. */
export function formatCount(count: number): string {
  const [scale, suffix] = count >= 1e6 ? [1e6, 'M'] : count >= 1e3 ? [1e3, 'k'] : [1, ''];
  return `${Number((count / scale).toPrecision(3))}${suffix}`;
}

export function formatRate(bytesPerSecond: number): string {
  const units = [
    [1e9, 'GB/s'],
    [1e6, 'MB/s'],
    [1e3, 'kB/s'],
  ] as const;
  const [scale, unit] = units.find(([least]) => bytesPerSecond >= least) ?? [1, 'B/s'];
  const value = bytesPerSecond / scale;
  return `${value.toFixed(value >= 100 ? 0 : value >= 10 ? 1 : 2)} ${unit}`;
}
