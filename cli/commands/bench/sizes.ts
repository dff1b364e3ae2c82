import { parseSize } from '../../../index.js';

function positiveSize(text: string): number {
  const size = parseSize(text);
  if (size === 0) throw new Error('A size must be at least one byte.');
  return size;
}

export function parseSizes(text: string): number[] {
  return text.split(',').map(positiveSize);
}

export function parsePages(text: string): { count: number; size: number } {
  const [, count, size] = /^([1-9]\d*)\s*[x×*]\s*(.+)$/i.exec(text) ?? [];
  if (!count || !size) throw new Error('Write COUNTxSIZE, such as 81920x4KiB.');
  return { count: Number(count), size: positiveSize(size) };
}
