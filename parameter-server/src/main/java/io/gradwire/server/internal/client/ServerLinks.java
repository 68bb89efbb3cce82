package io.gradwire.server.internal.client;

import io.gradwire.GroupLostException;
import io.gradwire.internal.wire.ProtocolEnvironment;
import io.gradwire.server.internal.wire.ClientHello;
import io.gradwire.transport.internal.UnitParser;
import java.time.Duration;
import java.util.Comparator;
import java.util.List;
import java.util.Locale;
import java.util.concurrent.CompletableFuture;
import java.util.function.Function;
import java.util.function.IntPredicate;
import java.util.function.ToLongFunction;
import java.util.stream.IntStream;
import org.jspecify.annotations.Nullable;

/**
 * A session's links to all servers, and the deadlines of its current call. The first failure closes
 * every link.
 */
final class ServerLinks {
  final List<ServerLink> all;
  final ServerLink first;

  /** All but the first. */
  final List<ServerLink> others;

  private final ServerClientConfig config;
  private final ProtocolEnvironment environment;
  private @Nullable RuntimeException failure;
  private String callName = "";
  private long callStartNs;

  /** While the call waits for the initial workers, the join timeout limits it too. */
  boolean awaitsStart;

  ServerLinks(ServerClientConfig config, ProtocolEnvironment environment) {
    this.config = config;
    this.environment = environment;
    byte[] hello = ClientHello.encode(environment.newIncarnation());
    all =
        IntStream.range(0, config.servers().size())
            .mapToObj(i -> new ServerLink(i, config.servers().get(i), hello, environment, this))
            .toList();
    first = all.get(0);
    others = all.subList(1, all.size());
  }

  /** Starts an operation on each link, and completes when all have. */
  static <T> CompletableFuture<List<T>> onEach(
      List<ServerLink> links, Function<ServerLink, CompletableFuture<T>> start) {
    List<CompletableFuture<T>> started = links.stream().map(start).toList();
    return CompletableFuture.allOf(started.toArray(new CompletableFuture<?>[0]))
        .thenApply(unused -> started.stream().map(CompletableFuture::join).toList());
  }

  List<ServerLink> matching(IntPredicate index) {
    return all.stream().filter(link -> index.test(link.index)).toList();
  }

  long sum(ToLongFunction<ServerLink> count) {
    return all.stream().mapToLong(count).sum();
  }

  /** Starts the deadlines of a call. The name begins its error messages. */
  void beginCall(String name) {
    if (failure != null) {
      throw failure;
    }
    callName = name;
    callStartNs = environment.nowNs();
    awaitsStart = false;
  }

  String callName() {
    return callName;
  }

  void tick() {
    if (failure != null) {
      return;
    }
    // A client that cannot reach one server cannot make progress. It disconnects from the other
    // servers so that their rounds do not wait for it.
    boolean anyUnreachable =
        all.stream().anyMatch(link -> link.isUnreachable(config.peerTimeoutNs()));
    for (ServerLink link : all) {
      if (!anyUnreachable) {
        link.resume();
      } else if (link.lostForNs() < 0) {
        link.suspend();
      }
      link.redialIfDue();
    }
    all.stream().filter(ServerLink::isWaiting).findFirst().ifPresent(this::checkDeadlines);
  }

  private void checkDeadlines(ServerLink waiting) {
    long waitedNs = environment.nowNs() - callStartNs;
    ServerLink worst =
        all.stream()
            .filter(link -> link.lostForNs() >= 0)
            .max(Comparator.comparingLong(ServerLink::lostForNs))
            .orElse(waiting);
    boolean byJoinTimeout = awaitsStart && config.joinTimeoutNs() < config.callTimeoutNs();
    long timeoutNs = byJoinTimeout ? config.joinTimeoutNs() : config.callTimeoutNs();
    if (Math.min(waitedNs, worst.lostForNs()) >= config.joinTimeoutNs()) {
      fail(
          new GroupLostException(
              String.format(
                  Locale.ROOT,
                  "%s: %s, and has not been reached for %s; start it, check GRADWIRE_SERVERS, or"
                      + " raise GRADWIRE_JOIN_TIMEOUT",
                  callName,
                  worst.describeWait(),
                  UnitParser.format(Duration.ofNanos(config.joinTimeoutNs())))));
    } else if (waitedNs >= timeoutNs) {
      fail(
          new GroupLostException(
              String.format(
                  Locale.ROOT,
                  "%s: after %s, %s; raise %s if that is only slow",
                  callName,
                  UnitParser.format(Duration.ofNanos(timeoutNs)),
                  worst.describeWait(),
                  byJoinTimeout ? "GRADWIRE_JOIN_TIMEOUT" : "GRADWIRE_CALL_TIMEOUT")));
    }
  }

  void fail(RuntimeException cause) {
    if (failure == null) {
      failure = cause;
      all.forEach(link -> link.close(cause));
    }
  }

  @Nullable RuntimeException failure() {
    return failure;
  }
}
