export interface Finding {
  status: 'ok' | 'warning' | 'failure' | 'unknown';
  /** What was seen. It may have several lines. */
  evidence: string;
  fix?: string;
}

/** The node that `farbuf doctor far://NODE` names. */
export interface DoctorPeer {
  readonly url: string;
  /** What its transports give as their `versions`. */
  versions(): Promise<Readonly<Record<string, string>>>;
  /**
   * Copies `bytes` in place to new memory on the peer, over one transport, and verifies them by checksum. Fails with
   * NO_PATH or NOT_FOUND if the pair has no such path or memory.
   */
  send(bytes: Uint8Array, route: { memory: string; transport: string }): Promise<void>;
}

/** Looks at the machine and changes nothing. `doctor` runs it in a child process under a deadline. */
export interface DoctorCheck {
  readonly name: string;
  run(peer?: DoctorPeer): Finding | Promise<Finding>;
}

/** A failure that `doctor --explain` recognises in a pasted log. */
export interface KnownFailure {
  /** Tested against each line. */
  readonly pattern: RegExp;
  readonly cause: string;
  readonly fix: string;
}

/** How far a plugin's authors have tested one of its paths. `doctor` prints it. */
export interface TestedPath {
  /** A transport, a kind of memory, or a few words for a part of one. */
  readonly name: string;
  /**
   * `hardware`: on the real device. `software-stack`: on the real library and kernel, or the vendor's own code, without
   * the device. `stand-in`: against a test library that enforces the documented rules.
   */
  readonly level: 'hardware' | 'software-stack' | 'stand-in';
  /** What it ran on. */
  readonly detail?: string;
}
