import { readdirSync, readlinkSync } from 'node:fs';

/** Like `describe`, for tests that read /proc or build with GCC. */
export function describeOnLinux(title, body) {
  return process.platform === 'linux' ? describe(title, body) : describe.skip(`${title} (needs Linux)`, body);
}

/** A process's open descriptors, each as its number `fd` and the `path` that /proc shows for it. */
export function openFiles(pid = 'self') {
  return readdirSync(`/proc/${pid}/fd`).flatMap((fd) => {
    try {
      return { fd: Number(fd), path: readlinkSync(`/proc/${pid}/fd/${fd}`) };
    } catch {
      return []; // The descriptor was closed after the listing.
    }
  });
}
