package io.gradwire.cli.process;

import java.io.IOException;
import java.io.OutputStream;
import java.lang.management.ManagementFactory;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.List;
import org.slf4j.LoggerFactory;

/** A JVM that runs on this program's class path, and exits when this program does. */
public final class ChildJvm {
  public static final String VECTOR_API_OPTION = "--add-modules=jdk.incubator.vector";

  private static final String CHILD_PROPERTY = "gradwire.worker";

  private ChildJvm() {}

  /** Whether this JVM was started by {@link #command}. */
  public static boolean isChild() {
    return Boolean.getBoolean(CHILD_PROPERTY);
  }

  /**
   * Builds the command for a child JVM. It inherits this JVM's options, which override {@code
   * options}.
   */
  public static ProcessBuilder command(
      List<String> options, Class<?> main, List<String> arguments) {
    List<String> command = new ArrayList<>();
    command.add(Path.of(System.getProperty("java.home"), "bin", "java").toString());
    command.addAll(options);
    command.addAll(ManagementFactory.getRuntimeMXBean().getInputArguments());
    command.add("-D" + CHILD_PROPERTY + "=true");
    command.addAll(List.of("-cp", System.getProperty("java.class.path"), main.getName()));
    command.addAll(arguments);
    return new ProcessBuilder(command);
  }

  /**
   * In a child JVM, arranges to halt when standard input closes. That happens when the parent dies,
   * even by SIGKILL.
   */
  public static void exitWithParent() {
    if (isChild()) {
      ChildProcesses.startDaemon(ChildJvm::haltAtEndOfInput);
    }
  }

  private static void haltAtEndOfInput() {
    try {
      System.in.transferTo(OutputStream.nullOutputStream());
    } catch (IOException e) {
      LoggerFactory.getLogger(ChildJvm.class).debug("The pipe from the parent broke", e);
    }
    Runtime.getRuntime().halt(1);
  }
}
