// A new plugin starts as a copy of an example, so that the templates and the examples cannot drift apart.

const within = (folder: string, ...files: string[]) => files.map((file) => `${folder}/${file}`);
const COMMON = within('examples/plugin-typescript', 'package.json', 'tsconfig.json');

/** Each template's files, as paths from the package's root. The single-file executable embeds them by these paths. */
export const TEMPLATES = {
  typescript: [...COMMON, 'examples/plugin-typescript/index.ts'],
  native: [
    ...COMMON,
    ...within('examples/plugin-native', 'index.ts', 'memory.c', 'napi.h', 'CMakeLists.txt'),
    'native/include/farbuf.h',
  ],
};
