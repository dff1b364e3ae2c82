import { Presets, SingleBar } from 'cli-progress';
import { formatSize, type files } from '../../../index.js';

/** Makes a progress bar, which is drawn only on a terminal. */
export function progressBar(): { show(progress: files.FileProgress): void; stop(): void } {
  const bar = new SingleBar(
    {
      stream: process.stderr,
      clearOnComplete: true,
      linewrap: true,
      format: '{label}{bar} {percentage}%  {value} of {total}  {eta_formatted} left',
      formatValue: (value, _options, type) =>
        type === 'value' || type === 'total' ? formatSize(value) : String(value),
    },
    Presets.shades_classic,
  );
  return {
    show({ phase, bytes, total }) {
      if (bytes > 0) return bar.update(bytes);
      bar.stop();
      bar.start(total, 0, { label: phase === 'comparing' ? 'comparing ' : '' });
    },
    stop: () => bar.stop(),
  };
}
