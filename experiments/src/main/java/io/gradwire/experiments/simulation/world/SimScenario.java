package io.gradwire.experiments.simulation.world;

import java.util.List;
import java.util.SplittableRandom;
import java.util.stream.Stream;

/** A job, its network and its faults, as drawn from a seed. */
public interface SimScenario {
  int MAX_FAULTS = 6;

  int machines();

  /** How many unconsumed messages a connection accepts. */
  int window();

  long latencyNs();

  List<SimFault> faults();

  /** Draws the time within which the next fault comes. */
  long drawFaultIntervalNs(SplittableRandom random);

  SimJob createJob(SimNetwork network, FaultInjector faults);

  static List<SimFault> drawFaults(List<SimFault> kinds, SplittableRandom random) {
    return Stream.generate(() -> oneOf(kinds, random))
        .limit(1 + random.nextInt(MAX_FAULTS))
        .toList();
  }

  static <T> T oneOf(List<T> choices, SplittableRandom random) {
    return choices.get(random.nextInt(choices.size()));
  }
}
