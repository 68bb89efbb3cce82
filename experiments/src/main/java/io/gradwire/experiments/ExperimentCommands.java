package io.gradwire.experiments;

import io.gradwire.cli.CommandProvider;
import io.gradwire.experiments.bench.BenchCommand;
import io.gradwire.experiments.plan.PlanCommand;
import io.gradwire.experiments.simulation.SimulateCommand;
import io.gradwire.experiments.soak.SoakCommand;
import io.gradwire.experiments.train.TrainCommand;
import java.util.Map;

/** Adds this module's commands to {@code gradwire}. */
public final class ExperimentCommands implements CommandProvider {
  @Override
  public Map<String, Class<?>> commands() {
    return Map.of(
        "train", TrainCommand.class,
        "plan", PlanCommand.class,
        "bench", BenchCommand.class,
        "soak", SoakCommand.class,
        "simulate", SimulateCommand.class,
        "classpath", ClasspathCommand.class);
  }
}
