// Limits that TypeScript enforces. The engine's limits are in native/engine/limits.h.
export const LIMITS = {
  nameBytes: 1024,
  metaBytes: 4 << 20,
  notificationBytes: 4 << 20,
  controlMessageBytes: 64 << 20,
  /** The next three limits apply to each peer separately. */
  callsInProgress: 1 << 16,
  drafts: 1 << 14,
  unsentAnswerBytes: 256 << 20,
  /** This limit comes from the safetensors format. */
  tensorHeaderBytes: 100_000_000,
  pieces: 1 << 23,
  shares: 1 << 20,
  peers: 4096,
  /** The most addresses that one node can have. */
  addresses: 16,
  /** The most nodes that one relayed call can pass through. */
  relays: 64,
  unauthenticatedConnections: 512,
} as const;
