package io.gradwire.cli;

import java.util.ArrayList;
import java.util.List;
import picocli.CommandLine.Command;
import picocli.CommandLine.Model.CommandSpec;
import picocli.CommandLine.Spec;
import picocli.CommandLine.Unmatched;

/** Takes the place of a command that the operator archive lacks, and says where to get it. */
@Command(description = "Only in the full archive.")
final class UnavailableCommand implements Runnable {
  @Spec CommandSpec spec;

  /** Accepts any arguments, so that the error is about the command and not about its flags. */
  @Unmatched List<String> arguments = new ArrayList<>();

  @Override
  public void run() {
    throw new IllegalArgumentException(
        spec.name()
            + " is not in the operator archive; run it from the full archive, gradwire-"
            + Main.version()
            + ".tar.gz");
  }
}
