// Module hooks that resolve `farbuf` and `farbuf/plugin` to given URLs, on Node versions without `registerHooks`.
import type { InitializeHook, ResolveHook } from 'node:module';

let urls: ReadonlyMap<string, string>;

export const initialize: InitializeHook<typeof urls> = (data) => {
  urls = data;
};

export const resolve: ResolveHook = (specifier, context, nextResolve) => {
  const url = urls.get(specifier);
  return url ? { url, shortCircuit: true } : nextResolve(specifier, context);
};
