// The `files` API: what `farbuf cp` does, as functions.
export { checkArguments, copy, copyToMany, type FileCopyResult } from './copy.js';
export type { FileCopyOptions, FileProgress } from './job.js';
export type { ManyResult, NodeResult } from './many.js';
export { isMany as namesManyNodes } from './places.js';
