// The safetensors format for tools such as `farbuf cp`, over any file or share.
export { UPDATE_MARKER } from '../../core/index.js';
export { metaFor, readHeader, writeHeader, type Header, type Readable, type TensorEntry } from './header.js';
export { checkSettled, isFile, isIndex, readIndex, readSet, type Folder, type Index, type Shard } from './set.js';
export { openShared, readSharedSet, type SharedFile } from './shared.js';
export { TensorGlobs } from './globs.js';
