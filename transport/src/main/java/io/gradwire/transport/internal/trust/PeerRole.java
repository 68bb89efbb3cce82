package io.gradwire.transport.internal.trust;

import java.util.Locale;

/** The roles that an allow-list can grant to a key. */
public enum PeerRole {
  WORKER,
  COORDINATOR,
  SERVER,
  RELAY;

  /** Returns how a process in this role refers to itself in an error. */
  public String selfName() {
    return this == WORKER ? "this worker" : "the " + this;
  }

  /** Returns the word for this role in an allow-list. */
  @Override
  public String toString() {
    return name().toLowerCase(Locale.ROOT);
  }
}
