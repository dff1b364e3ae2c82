/** Long timeouts for a node in an emulated guest, which may get only a fraction of one real CPU. */
export const timeouts = { connect: 300_000, stall: 300_000, peer: 300_000, fence: 300_000 };
