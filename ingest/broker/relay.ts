import { Duplex } from 'node:stream';

/**
 * The stream that aedes takes for the socket, until it has accepted the CONNECT. Its CONNACK is dropped: the gate writes
 * its own, which knows of stored sessions and of version 5. `onDestroy` is called when aedes closes its client.
 */
export function createRelay(onDestroy: () => void): Duplex {
  return new Duplex({
    read() {},
    write: (_bytes, _encoding, done) => done(),
    destroy(error, done) {
      onDestroy();
      done(error);
    },
  });
}
