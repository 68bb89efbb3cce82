package io.gradwire.internal.membership;

import io.gradwire.internal.settings.HostPort;
import io.gradwire.internal.wire.MalformedMessageException;
import io.gradwire.internal.wire.RecordCodec;

/**
 * How to reach a process that can be elected as the coordinator.
 *
 * @param node the random number that the process drew at its start. Relays know it by this number.
 * @param address a loopback address stands for the machine of the job's first coordinator
 * @param key its key's fingerprint, or empty without TLS
 */
public record NodeContact(long node, HostPort address, String key)
    implements RecordCodec.Validated {
  /** The number of no node. */
  public static final long NO_NODE = 0;

  @Override
  public void validate() {
    if (!address.isWellFormed()) {
      throw new MalformedMessageException("sent a malformed address");
    }
  }
}
