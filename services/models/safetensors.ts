// The public `safetensors` API: reads and writes that format's headers, in local files and in shares.
export { UPDATE_MARKER } from '../../core/index.js';
export { metaFor, readHeader, writeHeader, type Header, type Readable, type TensorEntry } from './header.js';
export { checkSettled, isFile, isIndex, readIndex, readSet, type Folder, type Index, type Shard } from './set.js';
export { openShared, readSharedSet, type SharedFile } from './shared.js';
export { TensorGlobs } from './globs.js';
