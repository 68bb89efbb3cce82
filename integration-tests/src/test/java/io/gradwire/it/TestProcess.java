package io.gradwire.it;

import static org.assertj.core.api.Assertions.assertThat;

import com.google.gson.JsonObject;
import com.google.gson.JsonParser;
import java.io.BufferedReader;
import java.io.File;
import java.io.IOException;
import java.nio.file.Path;
import java.util.HashMap;
import java.util.HashSet;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.concurrent.BlockingQueue;
import java.util.concurrent.CopyOnWriteArrayList;
import java.util.concurrent.LinkedBlockingQueue;
import java.util.concurrent.TimeUnit;
import java.util.regex.Pattern;
import java.util.stream.Stream;

/** A running process whose output a test can wait on. Closing it kills whatever is left. */
final class TestProcess implements AutoCloseable {
  private static final String SCRIPT =
      Path.of(System.getProperty("project.root"), "bin", "gradwire").toString();
  private static final long TIMEOUT_SECONDS = 200;

  /**
   * JVM startup dominates these runs, and the optimizing compiler only slows it. The terminal flag
   * redraws the progress bar five times a second, so that a test soon sees that training has begun.
   */
  private static final ClassDataArchive CLASS_DATA =
      ClassDataArchive.create(
          SCRIPT,
          "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC -XX:-UsePerfData -Dgradwire.terminal=true");

  static final String FAST_START_JVM_OPTIONS = CLASS_DATA.workerFlags();

  /** Selects scalar kernels, because the Vector API is slow without the optimizing compiler. */
  static final Map<String, String> FAST_START_VARIABLES =
      Map.of(
          "JAVA_OPTS",
          FAST_START_JVM_OPTIONS,
          "GRADWIRE_KERNELS",
          "scalar",
          "OMP_NUM_THREADS",
          "1");

  /** The line that shows that training has begun. */
  static final String TRAINING_LINE = "training.* loss .*";

  private static String libraryClassPath;

  private final Process process;
  private final Lines out;
  private final Lines err;
  private final Set<ProcessHandle> descendants = new HashSet<>();

  /** One of the process's output streams, read as it arrives. */
  private static final class Lines {
    final List<String> all = new CopyOnWriteArrayList<>();
    final BlockingQueue<String> unseen = new LinkedBlockingQueue<>();
    final Thread reader;

    Lines(BufferedReader stream) {
      reader = new Thread(() -> stream.lines().peek(all::add).forEach(unseen::add));
      reader.setDaemon(true);
      reader.start();
    }
  }

  TestProcess(Map<String, String> variables, List<String> command) throws IOException {
    ProcessBuilder builder = new ProcessBuilder(command);
    builder.environment().keySet().removeIf(TestProcess::isSetting);
    builder.environment().put("JAVA_HOME", System.getProperty("java.home"));
    builder.environment().put("JAVA_OPTS", FAST_START_JVM_OPTIONS);
    builder.environment().putAll(variables);
    process = builder.start();
    out = new Lines(process.inputReader());
    err = new Lines(process.errorReader());
  }

  static boolean isSetting(String variable) {
    return variable.matches("GRADWIRE_.*|RANK|WORLD_SIZE|MASTER_.*|JAVA_OPTS");
  }

  /** Starts {@code bin/gradwire} with the words of {@code arguments}, and then {@code more}. */
  static TestProcess gradwire(Map<String, String> variables, String arguments, String... more)
      throws IOException {
    String[] words = arguments.split(" ");
    Map<String, String> all = new HashMap<>(variables);
    all.put(
        "JAVA_OPTS",
        CLASS_DATA.flagsFor(words[0], all.getOrDefault("JAVA_OPTS", FAST_START_JVM_OPTIONS)));
    return new TestProcess(
        all, Stream.of(new String[] {SCRIPT}, words, more).flatMap(Stream::of).toList());
  }

  static TestProcess gradwire(String arguments, String... more) throws IOException {
    return gradwire(Map.of(), arguments, more);
  }

  /** Starts {@code train} on the {@link TinyImageDataset} in a folder. */
  static TestProcess train(Map<String, String> variables, Path images, String flags, String... more)
      throws IOException {
    Map<String, String> all = new HashMap<>(FAST_START_VARIABLES);
    all.putAll(variables);
    return gradwire(
        all,
        "train --dense-steps 0 " + flags,
        Stream.concat(Stream.of(more), Stream.of("--data", images.toString()))
            .toArray(String[]::new));
  }

  /** The command that runs a user program from the test classes in a fast-starting JVM. */
  static List<String> javaCommand(Class<?> main, String... arguments) throws Exception {
    if (libraryClassPath == null) {
      try (TestProcess run = gradwire("classpath")) {
        libraryClassPath =
            ClassDataArchive.inArchiveOrder(
                run.output().get(0), BuildArtifacts.ROOT.resolve("experiments/target/lib"));
      }
    }
    Path testClasses = Path.of(main.getProtectionDomain().getCodeSource().getLocation().toURI());
    return Stream.of(
            new String[] {Path.of(System.getProperty("java.home"), "bin", "java").toString()},
            FAST_START_JVM_OPTIONS.split(" "),
            new String[] {
              "-cp", libraryClassPath + File.pathSeparator + testClasses, main.getName()
            },
            arguments)
        .flatMap(Stream::of)
        .toList();
  }

  /** Waits for a matching line on standard error, and records the process's current descendants. */
  void awaitError(String pattern) throws InterruptedException {
    await(err, pattern);
  }

  void awaitOutput(String pattern) throws InterruptedException {
    await(out, pattern);
  }

  private void await(Lines lines, String pattern) throws InterruptedException {
    long deadlineNs = System.nanoTime() + TimeUnit.SECONDS.toNanos(TIMEOUT_SECONDS);
    String line;
    do {
      boolean open = lines.reader.isAlive() && System.nanoTime() < deadlineNs;
      line = lines.unseen.poll(open ? 1 : 0, TimeUnit.SECONDS);
      assertThat(open || line != null).as("a line like %s in %s", pattern, err.all).isTrue();
    } while (line == null || !line.matches(pattern));
    process.descendants().forEach(descendants::add);
  }

  /** Waits until the process has started a worker JVM, and records its current descendants. */
  ProcessHandle awaitChild() throws InterruptedException {
    while (true) {
      List<ProcessHandle> children = process.descendants().toList();
      descendants.addAll(children);
      for (ProcessHandle child : children) {
        if (child.info().commandLine().orElse("").contains("-Dgradwire.worker=true")) {
          return child;
        }
      }
      assertThat(process.waitFor(10, TimeUnit.MILLISECONDS))
          .as("ended, after %s", err.all)
          .isFalse();
    }
  }

  /** Makes {@link #awaitError} ignore the lines received so far. */
  void skipErrors() {
    err.unseen.clear();
  }

  /**
   * The latest process of a rank, from the messages that the launcher of an elastic or restarting
   * job prints.
   */
  ProcessHandle worker(int rank) {
    return findProcess("rank " + rank);
  }

  ProcessHandle server(int index) {
    return findProcess("server " + index);
  }

  private ProcessHandle findProcess(String name) {
    return Pattern.compile(name + " is process (\\d+)")
        .matcher(errors())
        .results()
        .reduce((older, newer) -> newer)
        .flatMap(match -> ProcessHandle.of(Long.parseLong(match.group(1))))
        .orElseThrow();
  }

  int awaitStatus() throws InterruptedException {
    assertThat(process.waitFor(TIMEOUT_SECONDS, TimeUnit.SECONDS))
        .as("ended, after %s", err.all)
        .isTrue();
    out.reader.join(10_000);
    err.reader.join(10_000);
    return process.exitValue();
  }

  /** Waits for success, and returns the lines of standard output. */
  List<String> output() throws InterruptedException {
    assertThat(awaitStatus()).as("the status, after %s", errors()).isZero();
    return out.all;
  }

  /** Standard output so far, whatever the status. */
  List<String> outputSoFar() {
    return out.all;
  }

  List<JsonObject> json() throws InterruptedException {
    return output().stream().map(line -> JsonParser.parseString(line).getAsJsonObject()).toList();
  }

  String errors() {
    return String.join("\n", err.all);
  }

  ProcessHandle handle() {
    return process.toHandle();
  }

  static void signal(ProcessHandle target, String signal) throws IOException, InterruptedException {
    assertThat(
            new ProcessBuilder("bash", "-c", "kill -" + signal + " " + target.pid())
                .start()
                .waitFor())
        .isZero();
  }

  /** Checks that the descendants that {@link #awaitError} recorded have exited. */
  void assertNoProcessIsLeft() throws Exception {
    assertThat(descendants).isNotEmpty();
    for (ProcessHandle descendant : descendants) {
      if (hasCommand(descendant)) {
        descendant.onExit().completeOnTimeout(descendant, 20, TimeUnit.SECONDS).get();
      }
      assertThat(hasCommand(descendant)).as("%s still runs", descendant.info()).isFalse();
    }
  }

  /** A zombie process still counts as alive, but has no command. */
  private static boolean hasCommand(ProcessHandle process) {
    return process.isAlive() && process.info().command().isPresent();
  }

  @Override
  public void close() {
    process.descendants().forEach(descendants::add);
    process.destroyForcibly();
    descendants.forEach(ProcessHandle::destroyForcibly);
  }
}
