package io.gradwire.cli;

import static java.nio.charset.StandardCharsets.UTF_8;
import static java.util.Objects.requireNonNull;
import static java.util.Objects.requireNonNullElse;

import io.gradwire.GradwireException;
import io.gradwire.cli.admin.DoctorCommand;
import io.gradwire.cli.admin.KeygenCommand;
import io.gradwire.cli.admin.StatusCommand;
import io.gradwire.cli.launch.LaunchCommand;
import io.gradwire.cli.process.ChildJvm;
import io.gradwire.cli.service.CoordinatorCommand;
import io.gradwire.cli.service.RelayCommand;
import io.gradwire.cli.service.ServerCommand;
import io.gradwire.compress.NonFiniteException;
import io.gradwire.compress.internal.kernel.AcceleratorLoader;
import io.gradwire.internal.settings.EnvironmentVariables;
import java.io.PrintWriter;
import java.io.UncheckedIOException;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.ServiceLoader;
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
    description = "Distributed training over slow, far and unreliable links.")
public final class Main {
  /** Every command, in the order of the help. */
  private static final List<String> COMMAND_NAMES =
      List.of(
          "train",
          "plan",
          "bench",
          "launch",
          "server",
          "coordinator",
          "relay",
          "keygen",
          "status",
          "doctor",
          "soak",
          "simulate",
          "classpath");

  private static final Map<String, Class<?>> OPERATOR_COMMANDS =
      Map.of(
          "launch", LaunchCommand.class,
          "server", ServerCommand.class,
          "coordinator", CoordinatorCommand.class,
          "relay", RelayCommand.class,
          "keygen", KeygenCommand.class,
          "status", StatusCommand.class,
          "doctor", DoctorCommand.class);

  public static final int BAD_INPUT = 2;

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
  boolean showVersion;

  public static void main(String[] args) {
    configureLogging();
    // The same two settings as system properties. DJL uses another name for the offline one.
    System.getProperties().putIfAbsent("OPT_OUT_TRACKING", "true");
    System.getProperties().putIfAbsent("ai.djl.offline", "true");
    ChildJvm.exitWithParent();
    System.exit(
        run(
            args,
            new PrintWriter(System.out, true, UTF_8),
            new PrintWriter(System.err, true, UTF_8)));
  }

  /** Runs a command line, and returns its exit status. */
  public static int run(String[] args, PrintWriter out, PrintWriter err) {
    CommandLine line =
        withAllCommands()
            .setOut(out)
            .setErr(err)
            .setExpandAtFiles(false)
            .setParameterExceptionHandler((failure, words) -> reportUsageError(failure))
            .setExecutionExceptionHandler(
                (failure, command, parsed) -> reportFailure(failure, err));
    line.getCommandSpec().version("gradwire " + version());
    // Arguments after the program that launch runs belong to that program.
    requireNonNull(line.getSubcommands().get("launch")).setStopAtPositional(true);
    try {
      return line.execute(args);
    } catch (OutOfMemoryError e) {
      return reportFailure(e, err);
    }
  }

  private static CommandLine withAllCommands() {
    Map<String, Class<?>> commands = new HashMap<>(OPERATOR_COMMANDS);
    ServiceLoader.load(CommandProvider.class)
        .forEach(provider -> commands.putAll(provider.commands()));
    CommandLine line = new CommandLine(new Main());
    for (String name : COMMAND_NAMES) {
      line.addSubcommand(name, commands.getOrDefault(name, UnavailableCommand.class));
    }
    return line;
  }

  static String version() {
    return requireNonNullElse(Main.class.getPackage().getImplementationVersion(), "(not packaged)");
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

  public static void configureLogging() {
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
