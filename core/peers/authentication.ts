// Both ends prove that they have the cluster key, by using it as a TLS 1.3 pre-shared key. No certificate is trusted.
import type { Socket } from 'node:net';
import { connect, createSecureContext, TLSSocket, type SecureContext } from 'node:tls';
import { fingerprintOf } from '../config/key.js';
import { FarbufError } from '../errors.js';
import { ignore } from '../waiting.js';

/** The TLS PSK identity of a key. It is sent in the clear, so that a server with several keys knows which to use. */
const identityOf = (key: Uint8Array) => `farbuf ${fingerprintOf(key)}`;
let context: SecureContext | undefined;

function secureContext(): SecureContext {
  return (context ??= createSecureContext({ minVersion: 'TLSv1.3', ciphers: 'TLS_AES_128_GCM_SHA256', ca: [] }));
}

function wrongKey(cause?: unknown): FarbufError {
  return new FarbufError('DENIED', 'it does not have the same cluster key', { cause });
}

/**
 * Runs the TLS handshake with a pre-shared key. Fails with DENIED if the other end lacks the key. A server also accepts
 * the keys in `others`.
 */
export function secure(
  socket: Socket,
  role: 'client' | 'server',
  key: Uint8Array,
  ...others: Uint8Array[]
): Promise<TLSSocket> {
  const choose = (_socket: unknown, identity: string) => others.find((it) => identityOf(it) === identity) ?? key;
  const tls =
    role === 'client'
      ? connect({
          socket,
          secureContext: secureContext(),
          pskCallback: () => ({ identity: identityOf(key), psk: key }),
          checkServerIdentity: () => undefined,
        })
      : new TLSSocket(socket, { isServer: true, secureContext: secureContext(), pskCallback: choose } as object);
  return new Promise((resolve, reject) => {
    const fail = (error: Error) => {
      tls.destroy();
      reject(error);
    };
    tls.on('error', ignore);
    tls.once('error', (error: NodeJS.ErrnoException) =>
      fail(error.syscall || error.code === 'ECONNRESET' || error instanceof FarbufError ? error : wrongKey(error)),
    );
    tls.once('close', () => reject(new Error('the connection was closed')));
    tls.once(role === 'client' ? 'secureConnect' : 'secure', () => {
      // OpenSSL reports a PSK handshake as a reused session. Without this check, a server with a trusted certificate
      // and no key would pass.
      if (!tls.isSessionReused()) return fail(wrongKey());
      // Resolve later, because this event runs inside OpenSSL. If the caller destroyed the socket from here, Node would
      // free the connection while OpenSSL still uses it, and crash.
      setImmediate(resolve, tls);
    });
  });
}
