package io.gradwire.cli.internal.wan;

import io.gradwire.transport.internal.Link;
import java.time.Duration;
import java.util.ArrayList;
import java.util.HashSet;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Locale;
import java.util.Map;
import java.util.Set;
import java.util.stream.Collectors;
import org.jspecify.annotations.Nullable;

/** Validates a sweep's links, worker counts and specs, and expands their combinations into cells. */
public final class Sweep {
  private static final int MAX_NAME_CHARS = 200;
  private static final String UNDECODED = Character.toString(0xfffd);
  private static final int MAX_COMBINATIONS = 1000;
  private static final Duration TIME_TO_START = Duration.ofMinutes(3);
  private static final int FEW_WORKERS = 2;
  private static final int MORE_WORKERS = 4;
  private static final int SLACK = 4;
  private static final double MAX_PATIENCE_SECONDS = 1e9;

  private record Group(Link link, int workers) {}

  private final String name;
  private final @Nullable Training training;
  private final List<Group> groups = new ArrayList<>();
  private final List<Cell> cells = new ArrayList<>();
  private final Map<String, String> settings = new LinkedHashMap<>();

  /**
   * Either {@code training} or the all-reduce part may be null. Each worker count runs on every link. If no counts are given, 2 workers run on every link and 4 only on the middle one, because their cells take twice as long.
   * @throws IllegalArgumentException if any cell could not run
   */
  public Sweep(
      String name,
      List<String> linkTexts,
      @Nullable List<Integer> counts,
      List<String> specs,
      @Nullable Training training,
      @Nullable AllReduces allReduces) {
    this.name = requireLine("--name", name);
    this.training = training;
    if (name.length() > MAX_NAME_CHARS) {
      throw new IllegalArgumentException(
          String.format(
              Locale.ROOT,
              "--name has %d characters; it may have %d",
              name.length(),
              MAX_NAME_CHARS));
    }
    List<Integer> workers = counts == null ? List.of(FEW_WORKERS) : counts;
    long combinations = (long) linkTexts.size() * workers.size() * specs.size();
    if (combinations > MAX_COMBINATIONS) {
      throw new IllegalArgumentException(
          String.format(
              Locale.ROOT,
              "the links, workers and specs make %d combinations, and a sweep holds %d; split it",
              combinations,
              MAX_COMBINATIONS));
    }
    List<Link> links = linkTexts.stream().map(Link::parse).toList();
    List<Scheme> schemes =
        specs.stream().map(spec -> Scheme.parse(requireLine("--compression", spec))).toList();
    settings.put("--name", this.name);
    addAxis("--link", links);
    addAxis("--workers", counts == null ? List.of("left out") : counts);
    workers.forEach(count -> links.forEach(link -> groups.add(new Group(link, count))));
    if (counts == null) {
      groups.add(new Group(links.get((links.size() - 1) / 2), MORE_WORKERS));
    }
    addAxis("--compression", schemes.stream().map(Scheme::compression).toList());
    settings.put(
        "--only",
        training == null ? Cell.ALL_REDUCE : allReduces == null ? Cell.TRAIN : "left out");
    if (training != null) {
      schemes.forEach(training::requireFit);
      training.addSettings(settings);
      addCells(schemes, training::cell);
    } else {
      schemes.forEach(Sweep::requireAllReduce);
    }
    if (allReduces != null) {
      allReduces.addSettings(settings);
      addCells(schemes.stream().filter(Scheme::suitsAllReduce).toList(), allReduces::cell);
    }
  }

  /** Adds the variables that the workers will inherit to the sweep's settings, and returns this plan. */
  public Sweep under(Map<String, String> environment) {
    settings.put("environment", Machine.describe(environment));
    return this;
  }

  private interface Half {
    Cell cell(Link link, int workers, Scheme scheme);
  }

  private void addCells(List<Scheme> schemes, Half half) {
    for (Group group : groups) {
      schemes.forEach(scheme -> cells.add(half.cell(group.link(), group.workers(), scheme)));
    }
  }

  /** Rejects empty text, undecodable characters, and control characters, which a terminal would act on. */
  private static String requireLine(String flag, String text) {
    String line = text.strip();
    if (line.isEmpty() || line.chars().anyMatch(Character::isISOControl)) {
      throw new IllegalArgumentException(
          flag + " is empty or holds a control character; give one line of text");
    }
    if (line.contains(UNDECODED)) {
      throw new IllegalArgumentException(
          flag + " holds a character that this locale cannot read; set LC_ALL=C.UTF-8");
    }
    return line;
  }

  private static void requireAllReduce(Scheme scheme) {
    if (!scheme.suitsAllReduce()) {
      throw new IllegalArgumentException(
          String.format(
              Locale.ROOT,
              "\"%s\" needs a model, so it has no all-reduce to time; leave out that spec or --only"
                  + " allreduce",
              scheme.text()));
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
  static double seconds(Link link, double bytes) {
    return Byte.SIZE * bytes / bitsPerSecond(link);
  }

  /** A worker receives as much as it sends, so the slower direction is the limit. */
  static double bitsPerSecond(Link link) {
    return Math.min(link.up(), link.down());
  }

  /** The longest round trip, including jitter. */
  static double latency(Link link) {
    return link.roundTrip().plus(link.jitter()).toNanos() / 1e9;
  }

  static Duration patience(double expectedSeconds) {
    return TIME_TO_START.plusSeconds(
        (long) Math.min(MAX_PATIENCE_SECONDS, SLACK * expectedSeconds));
  }

  String name() {
    return name;
  }

  @Nullable Training training() {
    return training;
  }

  public List<Cell> cells() {
    return List.copyOf(cells);
  }

  /** Everything that determines what the cells measure, by flag. Values are normalized, so equivalent spellings are equal. */
  Map<String, String> settings() {
    return settings;
  }
}
