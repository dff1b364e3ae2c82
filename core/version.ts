// cli/ repeats this number, so that `farbuf --version` need not load the library.
export const VERSION = '0.1.0';
