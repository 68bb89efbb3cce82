package io.gradwire.cli.launch;

import java.util.ArrayList;
import java.util.List;
import java.util.concurrent.Callable;
import picocli.CommandLine.Command;
import picocli.CommandLine.Mixin;
import picocli.CommandLine.Parameters;

/** The command {@code gradwire launch}. */
@Command(
    name = "launch",
    description = "Run a command in N processes that can form a group, and host their coordinator.")
public final class LaunchCommand implements Callable<Integer> {
  @Mixin WorkerLaunchOptions group;

  @Mixin ServerLaunchOptions servers;

  @Parameters(
      arity = "1..*",
      paramLabel = "COMMAND",
      description = "The program and its arguments, after --.")
  List<String> command = new ArrayList<>();

  @Override
  public Integer call() throws InterruptedException {
    servers.check();
    return group.createJob(servers).run(new ProcessBuilder(command).inheritIO(), worker -> {});
  }
}
