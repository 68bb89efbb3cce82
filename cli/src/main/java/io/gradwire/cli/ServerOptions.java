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

/** The flags that add parameter servers to a job. */
final class ServerOptions {
  /** In bits a second; faster than loopback. */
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
              + " trip of --link, with no rate limit).")
  List<String> links = new ArrayList<>();

  @Option(
      names = "--state",
      paramLabel = "DIR",
      description = "Store the servers' state in this folder, and restart any server that is killed.")
  @Nullable Path state;

  private static String variable(Variable variable) {
    return Environment.current().getOrDefault(variable.key(), "");
  }

  /** Whether the workers use servers, either started by this command or named in the environment. */
  boolean areUsed() {
    return count != null || !variable(Variable.SERVERS).isEmpty();
  }

  Consistency consistency() {
    String mode = consistency == null ? variable(Variable.CONSISTENCY) : consistency;
    return consistency == null && mode.isEmpty() ? Consistency.SYNC : Consistency.parse(mode);
  }

  /** Rejects invalid values, and flags that would have no effect. */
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
          "--servers starts local servers, but GRADWIRE_SERVERS names others; leave"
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

  /** Describes the servers to start. Each end of an emulated connection adds half of the round trip, so by default a server gets the workers' round trip, with no rate limit. */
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
