package io.gradwire.experiments.simulation.collectives;

import io.gradwire.experiments.simulation.world.Fault;
import java.util.EnumSet;
import java.util.Set;

/** The faults that have hit a simulated job of collectives so far, and what they excuse. */
final class SimGroupFaultHistory {
  private static final Set<Fault> HARMLESS_TO_RESIDUALS = EnumSet.of(Fault.LEAVE, Fault.CUT);
  private static final Set<Fault> HARMLESS_TO_MEMBERS =
      EnumSet.of(Fault.CUT, Fault.BLACK_HOLE, Fault.SERVICE_CRASH, Fault.SERVICE_AMNESIA);

  final Set<Fault> injected = EnumSet.noneOf(Fault.class);
  boolean anyProcessKilled;

  boolean forbidsResidualLoss() {
    return HARMLESS_TO_RESIDUALS.containsAll(injected) && !anyProcessKilled;
  }

  boolean forbidsEviction() {
    return HARMLESS_TO_MEMBERS.containsAll(injected) && !anyProcessKilled;
  }

  boolean hasLostViewFile() {
    return injected.contains(Fault.SERVICE_AMNESIA);
  }
}
