package io.gradwire.cli;

import io.gradwire.internal.settings.Environment;
import io.gradwire.internal.settings.Servers;
import io.gradwire.internal.settings.Variable;
import io.gradwire.server.internal.terms.Consistency;
import io.gradwire.transport.internal.Link;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.List;
import java.util.Locale;
import java.util.stream.IntStream;
import org.jspecify.annotations.Nullable;
import picocli.CommandLine.Option;

/** The flags that put parameter servers beside a job's workers. */
final class ServerOptions {
  /** In bits a second; more than loopback carries. */
  private static final double UNLIMITED = 1e12;

  @Option(
      names = "--servers",
      paramLabel = "S",
      description = "Start S parameter servers beside the workers, in place of the all-reduce.")
  @Nullable Integer count;

  @Option(
      names = "--consistency",
      paramLabel = "MODE",
      description = "With servers: sync, ssp:N or async (default: GRADWIRE_CONSISTENCY, or sync).")
  @Nullable String consistency;

  @Option(
      names = "--server-link",
      paramLabel = "LINK",
      description =
          "Emulate each server's link. Give it once, or once for each server (default: the round"
              + " trip of --link, at any rate).")
  List<String> links = new ArrayList<>();

  @Option(
      names = "--state",
      paramLabel = "DIR",
      description = "The servers keep their state there, and one that is killed is started again.")
  @Nullable Path state;

  private static String variable(Variable variable) {
    return Environment.current().getOrDefault(variable.key(), "");
  }

  /**
   * Whether the workers have servers, be they this command's or those that the environment names.
   */
  boolean areUsed() {
    return count != null || !variable(Variable.SERVERS).isEmpty();
  }

  Consistency consistency() {
    String mode = consistency == null ? variable(Variable.CONSISTENCY) : consistency;
    return consistency == null && mode.isEmpty() ? Consistency.SYNC : Consistency.parse(mode);
  }

  /** Refuses the flags that would have no effect, and bad values. */
  void check() {
    if (!consistency().isSync() && !areUsed()) {
      throw new IllegalArgumentException(
          "the consistency is "
              + consistency()
              + ", but an all-reduce is always sync; add --servers S");
    }
    if (count == null) {
      if (state != null || !links.isEmpty()) {
        throw new IllegalArgumentException(
            "--state and --server-link are for servers that this command starts; add --servers S");
      }
      return;
    }
    Checks.within("--servers", count, 1, Servers.MAX_COUNT);
    if (!OwnWorkers.isWorker() && !variable(Variable.SERVERS).isEmpty()) {
      throw new IllegalArgumentException(
          "--servers starts servers of this command's own, but GRADWIRE_SERVERS names others; leave"
              + " out one of the two");
    }
    if (links.size() > 1 && links.size() != count) {
      throw new IllegalArgumentException(
          String.format(
              Locale.ROOT,
              "--server-link is given %d times for %d servers; give it once, or once for each",
              links.size(),
              count));
    }
  }

  /**
   * Each end of a connection makes half of its round trip, so by default a server has that of the
   * workers.
   */
  ServerPlan plan(@Nullable Link ofWorkers) {
    if (count == null) {
      return ServerPlan.NONE;
    }
    String usual =
        ofWorkers == null || ofWorkers.roundTrip().isZero()
            ? ""
            : new Link(UNLIMITED, UNLIMITED, ofWorkers.roundTrip(), ofWorkers.jitter()).toString();
    List<String> all =
        IntStream.range(0, count)
            .mapToObj(
                index ->
                    links.isEmpty()
                        ? usual
                        : Link.parse(links.get(index % links.size())).toString())
            .toList();
    if (state != null) {
      Checks.writable("--state", state);
    }
    return new ServerPlan(all, state);
  }
}
