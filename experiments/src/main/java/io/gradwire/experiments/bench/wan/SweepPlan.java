package io.gradwire.experiments.bench.wan;

import static io.gradwire.cli.common.FlagChecks.badInput;

import io.gradwire.transport.internal.LinkProfile;
import java.time.Duration;
import java.util.ArrayList;
import java.util.HashSet;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.stream.Collectors;
import org.jspecify.annotations.Nullable;

/**
 * Validates a sweep's links, worker counts and specs, and expands their combinations into cells.
 */
public final class SweepPlan {
  private static final int MAX_NAME_CHARS = 200;
  private static final String REPLACEMENT_CHARACTER = Character.toString(0xfffd);
  private static final int MAX_COMBINATIONS = 1000;
  private static final Duration STARTUP_ALLOWANCE = Duration.ofMinutes(3);
  private static final int FEW_WORKERS = 2;
  private static final int MORE_WORKERS = 4;
  private static final int TIMEOUT_FACTOR = 4;
  private static final double MAX_TIMEOUT_SECONDS = 1e9;

  private record GroupSetup(LinkProfile link, int workers) {}

  private final String name;
  private final @Nullable TrainingSweep training;
  private final List<GroupSetup> groups = new ArrayList<>();
  private final List<SweepCell> cells = new ArrayList<>();
  private final Map<String, String> settings = new LinkedHashMap<>();

  /**
   * Either {@code training} or the all-reduce part may be null. Each worker count runs on every
   * link. If no counts are given, 2 workers run on every link and 4 only on the middle one, because
   * their cells take twice as long.
   *
   * @throws IllegalArgumentException if any cell could not run
   */
  public SweepPlan(
      String name,
      List<String> linkTexts,
      @Nullable List<Integer> workerCounts,
      List<String> specs,
      @Nullable TrainingSweep training,
      @Nullable AllReduceSweep allReduceSweep) {
    this.name = requireLine("--name", name);
    this.training = training;
    if (name.length() > MAX_NAME_CHARS) {
      throw badInput("--name has %d characters; it may have %d", name.length(), MAX_NAME_CHARS);
    }
    List<Integer> workers = workerCounts == null ? List.of(FEW_WORKERS) : workerCounts;
    long combinations = (long) linkTexts.size() * workers.size() * specs.size();
    if (combinations > MAX_COMBINATIONS) {
      throw badInput(
          "the links, workers and specs make %d combinations, and a sweep holds %d; split it",
          combinations, MAX_COMBINATIONS);
    }
    List<LinkProfile> links = linkTexts.stream().map(LinkProfile::parse).toList();
    List<SweepCompression> compared =
        specs.stream()
            .map(spec -> SweepCompression.parse(requireLine("--compression", spec)))
            .toList();
    settings.put("--name", this.name);
    addAxis("--link", links);
    addAxis("--workers", workerCounts == null ? List.of("left out") : workerCounts);
    workers.forEach(count -> links.forEach(link -> groups.add(new GroupSetup(link, count))));
    if (workerCounts == null) {
      groups.add(new GroupSetup(links.get((links.size() - 1) / 2), MORE_WORKERS));
    }
    addAxis("--compression", compared.stream().map(SweepCompression::compression).toList());
    settings.put(
        "--only",
        training == null
            ? SweepCell.ALL_REDUCE
            : allReduceSweep == null ? SweepCell.TRAIN : "left out");
    if (training != null) {
      compared.forEach(training::requireRulesMatchModel);
      training.addSettings(settings);
      addCells(compared, training::createCell);
    } else {
      compared.forEach(SweepPlan::requireAllReduce);
    }
    if (allReduceSweep != null) {
      allReduceSweep.addSettings(settings);
      addCells(
          compared.stream().filter(SweepCompression::supportsAllReduce).toList(),
          allReduceSweep::createCell);
    }
  }

  /**
   * Adds the variables that the workers will inherit to the sweep's settings, and returns this
   * plan.
   */
  public SweepPlan withEnvironment(Map<String, String> environment) {
    settings.put("environment", MachineInfo.describeEnvironment(environment));
    return this;
  }

  private interface CellFactory {
    SweepCell createCell(LinkProfile link, int workers, SweepCompression choice);
  }

  private void addCells(List<SweepCompression> compared, CellFactory factory) {
    for (GroupSetup group : groups) {
      compared.forEach(
          choice -> cells.add(factory.createCell(group.link(), group.workers(), choice)));
    }
  }

  /**
   * Rejects empty text, undecodable characters, and control characters, which a terminal would act
   * on.
   */
  private static String requireLine(String flag, String text) {
    String line = text.strip();
    if (line.isEmpty() || line.chars().anyMatch(Character::isISOControl)) {
      throw new IllegalArgumentException(
          flag + " is empty or holds a control character; give one line of text");
    }
    if (line.contains(REPLACEMENT_CHARACTER)) {
      throw new IllegalArgumentException(
          flag + " holds a character that this locale cannot read; set LC_ALL=C.UTF-8");
    }
    return line;
  }

  private static void requireAllReduce(SweepCompression choice) {
    if (!choice.supportsAllReduce()) {
      throw badInput(
          "\"%s\" needs a model, so it has no all-reduce to time; leave out that spec or --only"
              + " allreduce",
          choice.text());
    }
  }

  private void addAxis(String flag, List<?> values) {
    Set<Object> seen = new HashSet<>();
    for (Object value : values) {
      if (!seen.add(value)) {
        throw new IllegalArgumentException(flag + " names " + value + " twice; keep one");
      }
    }
    settings.put(flag, values.stream().map(Object::toString).collect(Collectors.joining(" and ")));
  }

  /** The seconds that a worker needs to send these bytes over the link. */
  static double transferSeconds(LinkProfile link, double bytes) {
    return Byte.SIZE * bytes / bitsPerSecond(link);
  }

  /** A worker receives as much as it sends, so the slower direction is the limit. */
  static double bitsPerSecond(LinkProfile link) {
    return Math.min(link.up(), link.down());
  }

  /** The longest round trip, including jitter. */
  static double roundTripSeconds(LinkProfile link) {
    return link.roundTrip().plus(link.jitter()).toNanos() / 1e9;
  }

  static Duration timeoutFor(double expectedSeconds) {
    return STARTUP_ALLOWANCE.plusSeconds(
        (long) Math.min(MAX_TIMEOUT_SECONDS, TIMEOUT_FACTOR * expectedSeconds));
  }

  String name() {
    return name;
  }

  @Nullable TrainingSweep training() {
    return training;
  }

  public List<SweepCell> cells() {
    return List.copyOf(cells);
  }

  /**
   * Everything that determines what the cells measure, by flag. Values are normalized, so
   * equivalent spellings are equal.
   */
  Map<String, String> settings() {
    return settings;
  }
}
