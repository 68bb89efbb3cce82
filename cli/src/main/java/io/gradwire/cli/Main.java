package io.gradwire.cli;

import static java.nio.charset.StandardCharsets.UTF_8;
import static java.util.Objects.requireNonNull;
import static java.util.Objects.requireNonNullElse;

import io.gradwire.GradwireException;
import io.gradwire.compress.NonFiniteException;
import io.gradwire.compress.internal.kernel.AcceleratorLoader;
import io.gradwire.internal.settings.EnvironmentVariables;
import java.io.PrintWriter;
import java.io.UncheckedIOException;
import java.util.List;
import java.util.Map;
import java.util.stream.Stream;
import picocli.CommandLine;
import picocli.CommandLine.Command;
import picocli.CommandLine.Option;
import picocli.CommandLine.ParameterException;
import picocli.CommandLine.ScopeType;

/**
 * The entry point of the {@code gradwire} command. The exit status is 0 for success, 2 for bad
 * input and 1 for any other failure.
 */
@Command(
    name = "gradwire",
    description = "Distributed training over slow, far and unreliable links.",
    subcommands = {
      TrainCommand.class,
      PlanCommand.class,
      Main.BenchCommand.class,
      LaunchCommand.class,
      ServerCommand.class,
      CoordinatorCommand.class,
      RelayCommand.class,
      KeygenCommand.class,
      StatusCommand.class,
      DoctorCommand.class,
      SoakCommand.class,
      SimulateCommand.class,
      ClasspathCommand.class
    })
public final class Main {
  /** Without these variables, DJL sends usage telemetry and downloads missing libraries. */
  static final Map<String, String> DJL_OFFLINE_VARIABLES =
      Map.of("OPT_OUT_TRACKING", "true", "DJL_OFFLINE", "true");

  /** JVM options that make a child process log only warnings and errors. */
  static final List<String> WARNINGS_ONLY_OPTIONS =
      Stream.of("io.gradwire", AcceleratorLoader.class.getName())
          .map(logger -> "-Dorg.slf4j.simpleLogger.log." + logger + "=warn")
          .toList();

  static final int BAD_INPUT = 2;

  @Option(
      names = {"-h", "--help"},
      usageHelp = true,
      scope = ScopeType.INHERIT,
      description = "Show this help.")
  boolean help;

  @Option(
      names = {"-V", "--version"},
      versionHelp = true,
      description = "Show the version.")
  boolean version;

  @Command(
      name = "bench",
      description = "Run a benchmark.",
      subcommands = {
        WanSweepCommand.class,
        AllReduceCommand.class,
        ShardingBenchmarkCommand.class,
        KernelsCommand.class,
        ServerBenchmarkCommand.class,
        ServerLoadCommand.class
      })
  static final class BenchCommand {}

  public static void main(String[] args) {
    configureLogging();
    // The same two settings as system properties. DJL uses another name for the offline one.
    System.getProperties().putIfAbsent("OPT_OUT_TRACKING", "true");
    System.getProperties().putIfAbsent("ai.djl.offline", "true");
    SelfLauncher.exitWithParent();
    System.exit(
        run(
            args,
            new PrintWriter(System.out, true, UTF_8),
            new PrintWriter(System.err, true, UTF_8)));
  }

  static int run(String[] args, PrintWriter out, PrintWriter err) {
    CommandLine line =
        new CommandLine(new Main())
            .setOut(out)
            .setErr(err)
            .setExpandAtFiles(false)
            .setParameterExceptionHandler((failure, words) -> reportUsageError(failure))
            .setExecutionExceptionHandler(
                (failure, command, parsed) -> reportFailure(failure, err));
    String version = Main.class.getPackage().getImplementationVersion();
    line.getCommandSpec().version("gradwire " + requireNonNullElse(version, "(not packaged)"));
    // Arguments after the program that launch runs belong to that program.
    requireNonNull(line.getSubcommands().get("launch")).setStopAtPositional(true);
    try {
      return line.execute(args);
    } catch (OutOfMemoryError e) {
      return reportFailure(e, err);
    }
  }

  private static int reportUsageError(ParameterException failure) {
    CommandLine command = failure.getCommandLine();
    command.getErr().println("gradwire: " + failure.getMessage());
    CommandLine.UnmatchedArgumentException.printSuggestions(failure, command.getErr());
    if (command.getSubcommands().isEmpty()) {
      command.getErr().println("See " + command.getCommandSpec().qualifiedName() + " --help.");
    } else {
      command.usage(command.getErr());
    }
    return BAD_INPUT;
  }

  /**
   * Prints a failure and returns the exit status. Only an unexpected exception gets a stack trace.
   */
  private static int reportFailure(Throwable failure, PrintWriter err) {
    String prefix =
        "gradwire"
            + EnvironmentVariables.rank(System.getenv())
                .map(rank -> " (rank " + rank + ")")
                .orElse("")
            + ": ";
    if (failure instanceof OutOfMemoryError || failure.getCause() instanceof OutOfMemoryError) {
      err.println(
          prefix
              + "out of memory ("
              + failure.getMessage()
              + "); raise -Xmx or -XX:MaxDirectMemorySize in JAVA_OPTS");
      return 1;
    }
    err.println(prefix + failure.getMessage());
    if (failure instanceof IllegalArgumentException) {
      return failure instanceof NonFiniteException ? 1 : BAD_INPUT;
    }
    if (!(failure instanceof GradwireException
        || failure instanceof UncheckedIOException
        || failure instanceof IllegalStateException)) {
      failure.printStackTrace(err);
    }
    return 1;
  }

  static void configureLogging() {
    // Only rank 0 logs why it runs on the CPU, so that the message appears once.
    boolean isRankZero = EnvironmentVariables.rank(System.getenv()).orElse("0").equals("0");
    Map.of(
            "defaultLogLevel",
            "error",
            "log.io.gradwire",
            "info",
            "log." + AcceleratorLoader.class.getName(),
            isRankZero ? "info" : "warn",
            "showThreadName",
            "false",
            "showLogName",
            "false")
        .forEach(
            (key, value) ->
                System.getProperties().putIfAbsent("org.slf4j.simpleLogger." + key, value));
  }
}
