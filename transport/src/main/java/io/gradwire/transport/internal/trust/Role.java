package io.gradwire.transport.internal.trust;

import java.util.Locale;

/** What a key may act as. */
public enum Role {
  WORKER,
  COORDINATOR,
  SERVER,
  RELAY;

  /** The word in an allow-list. */
  @Override
  public String toString() {
    return name().toLowerCase(Locale.ROOT);
  }
}
