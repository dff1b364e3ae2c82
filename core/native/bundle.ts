/** The files that the executable or the wheel carries, by their paths from the package's root. */
export interface Bundle {
  /** Where they lie, unless they are inside the executable. */
  readonly folder?: string;
  read(name: string): Buffer;
}

/** Set by scripts/package/boot.cjs. Undefined when farbuf runs from its npm package. */
export const bundle = (globalThis as Record<symbol, Bundle | undefined>)[Symbol.for('farbuf.bundle')];
