export interface Finding {
  status: 'ok' | 'warning' | 'failure' | 'unknown';
  /** What the check observed. It may span several lines. */
  evidence: string;
  fix?: string;
}

/** The peer that the user named in `farbuf doctor far://NODE`. */
export interface DoctorPeer {
  readonly url: string;
  /** Returns the versions of the vendor libraries that the peer's transports use. */
  versions(): Promise<Readonly<Record<string, string>>>;
  /**
   * Copies `bytes` to new memory on the peer, with no host copies, over the given transport, and verifies the
   * checksums. Fails with NO_PATH if that transport cannot do so, or NOT_FOUND if the peer lacks that kind of memory.
   */
  send(bytes: Uint8Array, route: { memory: string; transport: string }): Promise<void>;
}

/** A read-only check of the machine. `doctor` runs it in a child process, with a timeout. */
export interface DoctorCheck {
  readonly name: string;
  run(peer?: DoctorPeer): Finding | Promise<Finding>;
}

/** A failure that `doctor --explain` recognises in a pasted log. */
export interface KnownFailure {
  /** A pattern that is matched against each line of the log. */
  readonly pattern: RegExp;
  readonly cause: string;
  readonly fix: string;
}

/** How realistically a plugin's authors have tested one of its features. `doctor` prints this. */
export interface TestedPath {
  /** The feature: a transport, a kind of memory, or a short description of a part of either. */
  readonly name: string;
  /**
   * - `hardware`: tested on the real device.
   * - `software-stack`: tested without the device, but on the real library and kernel, or on the vendor's own code.
   * - `stand-in`: tested against a fake library that enforces the documented rules.
   */
  readonly level: 'hardware' | 'software-stack' | 'stand-in';
  /** The hardware or software that the test ran on. */
  readonly detail?: string;
}
