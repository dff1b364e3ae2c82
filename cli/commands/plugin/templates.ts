// A new plugin begins as a copy of an example, so the examples cannot fall behind.

const within = (folder: string, ...files: string[]) => files.map((file) => `${folder}/${file}`);
const COMMON = within('examples/plugin-typescript', 'package.json', 'tsconfig.json');

/** By path from the package's root, which is also each one's name as an asset of the executable. */
export const TEMPLATES = {
  typescript: [...COMMON, 'examples/plugin-typescript/index.ts'],
  native: [
    ...COMMON,
    ...within('examples/plugin-native', 'index.ts', 'memory.c', 'napi.h', 'CMakeLists.txt'),
    'native/include/farbuf.h',
  ],
};
