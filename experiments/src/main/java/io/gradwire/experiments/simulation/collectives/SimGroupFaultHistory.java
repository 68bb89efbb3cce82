package io.gradwire.experiments.simulation.collectives;

import io.gradwire.experiments.simulation.world.SimFault;
import java.util.EnumSet;
import java.util.Set;

/** The faults that have hit a simulated job of collectives so far, and what they excuse. */
final class SimGroupFaultHistory {
  private static final Set<SimFault> HARMLESS_TO_RESIDUALS =
      EnumSet.of(SimFault.LEAVE, SimFault.CUT);
  private static final Set<SimFault> HARMLESS_TO_MEMBERS =
      EnumSet.of(
          SimFault.CUT, SimFault.BLACK_HOLE, SimFault.SERVICE_CRASH, SimFault.SERVICE_AMNESIA);

  final Set<SimFault> injected = EnumSet.noneOf(SimFault.class);
  boolean anyProcessKilled;

  boolean forbidsResidualLoss() {
    return HARMLESS_TO_RESIDUALS.containsAll(injected) && !anyProcessKilled;
  }

  boolean forbidsEviction() {
    return HARMLESS_TO_MEMBERS.containsAll(injected) && !anyProcessKilled;
  }

  boolean hasLostViewFile() {
    return injected.contains(SimFault.SERVICE_AMNESIA);
  }
}
