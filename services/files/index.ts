// The `files` API: what `farbuf cp`, `ls` and `rm` do, as functions.
export { checkArguments, copy, copyToMany, type SyncOptions } from './copy.js';
export type { FileCopyOptions, FileProgress } from './job.js';
export { list, remove, sumByFolder, type Answer, type FolderSum } from './names.js';
export { isMany as namesManyNodes } from './places.js';
export type { FileCopyResult, ManyResult, NodeResult } from './results.js';
