package io.gradwire.internal.settings;

import java.util.List;

/** Every setting, by its environment variable. */
public enum Variable {
  RANK,
  WORLD_SIZE,
  MASTER_ADDR,
  MASTER_PORT,
  COORDINATOR,
  MIN_MEMBERS,
  JOB,
  PEER_TIMEOUT,
  CALL_TIMEOUT,
  JOIN_TIMEOUT,
  BIND,
  ADVERTISE,
  SITE,
  LINK,
  SITE_LINK,
  LINK_FILE,
  KERNELS,
  THREADS;

  /** The ones that keep the names which torchrun gives them. */
  @SuppressWarnings("ImmutableEnumChecker")
  static final List<Variable> PLACEMENT = List.of(RANK, WORLD_SIZE, MASTER_ADDR, MASTER_PORT);

  public String key() {
    return PLACEMENT.contains(this) ? name() : "GRADWIRE_" + name();
  }
}
