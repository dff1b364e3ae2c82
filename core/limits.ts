// The limits of the control path; native/engine/limits.h has those of the data path.
export const LIMITS = {
  nameBytes: 1024,
  metaBytes: 4 << 20,
  notificationBytes: 4 << 20,
  controlMessageBytes: 64 << 20,
  /** For each peer. */
  callsInProgress: 1 << 16,
  drafts: 1 << 14,
  unsentAnswerBytes: 256 << 20,
  /** The safetensors format's own. */
  tensorHeaderBytes: 100_000_000,
  pieces: 1 << 23,
  shares: 1 << 20,
  peers: 4096,
  /** Of one node. */
  addresses: 16,
  /** Nodes that pass one call on. */
  relays: 64,
  unauthenticatedConnections: 512,
} as const;
