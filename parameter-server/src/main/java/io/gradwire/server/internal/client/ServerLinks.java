package io.gradwire.server.internal.client;

import io.gradwire.GroupLostException;
import io.gradwire.MismatchException;
import io.gradwire.compress.Frame;
import io.gradwire.internal.wire.ChunkedMessage;
import io.gradwire.internal.wire.ProtocolEnvironment;
import io.gradwire.server.internal.wire.ClientRequest;
import io.gradwire.transport.internal.UnitParser;
import java.time.Duration;
import java.util.Comparator;
import java.util.List;
import java.util.Locale;
import java.util.concurrent.CompletableFuture;
import java.util.function.IntFunction;
import java.util.function.Supplier;
import java.util.function.ToLongFunction;
import java.util.stream.IntStream;
import org.jspecify.annotations.Nullable;

/**
 * A session's links to all servers, and the deadlines of its current call. The first failure closes
 * every link.
 */
final class ServerLinks {
  private final String name;
  private final ServerClientConfig config;
  private final ProtocolEnvironment environment;
  private final List<ServerLink> links;
  private @Nullable RuntimeException failure;
  private String callName = "";
  private long callStartNs;
  private long timeoutNs;

  ServerLinks(String name, ServerClientConfig config, ProtocolEnvironment environment) {
    this.name = name;
    this.config = config;
    this.environment = environment;
    long clientId = environment.newIncarnation();
    links =
        IntStream.range(0, config.servers().size())
            .mapToObj(
                i ->
                    new ServerLink(
                        i, config.servers().get(i), clientId, environment, this::failCall))
            .toList();
  }

  int count() {
    return links.size();
  }

  ServerLink get(int index) {
    return links.get(index);
  }

  /** Starts the deadlines of a call. The verb begins its error messages. */
  void begin(String verb) {
    callName = verb + " \"" + name + "\"";
    callStartNs = environment.nowNs();
    timeoutNs = config.callTimeoutNs();
  }

  /** While the call waits for the initial workers, the join timeout limits it too. */
  void setAwaitingStart(boolean starting) {
    timeoutNs =
        starting
            ? Math.min(config.callTimeoutNs(), config.joinTimeoutNs())
            : config.callTimeoutNs();
  }

  String callName() {
    return callName;
  }

  CompletableFuture<ServerLink.Outcome> sendRequest(int index, ClientRequest request, Frame body) {
    return sendRequest(index, () -> new ChunkedMessage(request::write, body));
  }

  CompletableFuture<ServerLink.Outcome> sendRequest(int index, Supplier<ChunkedMessage> request) {
    return failure == null
        ? links.get(index).sendRequest(request)
        : CompletableFuture.failedFuture(failure);
  }

  /** Starts an operation for each index below {@code count}, and completes when all have. */
  static <T> CompletableFuture<List<T>> forEachServer(
      int count, IntFunction<CompletableFuture<T>> start) {
    List<CompletableFuture<T>> all = IntStream.range(0, count).mapToObj(start).toList();
    return CompletableFuture.allOf(all.toArray(new CompletableFuture<?>[0]))
        .thenApply(unused -> all.stream().map(CompletableFuture::join).toList());
  }

  long sum(ToLongFunction<ServerLink> count) {
    return links.stream().mapToLong(count).sum();
  }

  void react() {
    links.forEach(ServerLink::flush);
  }

  void tick() {
    if (failure != null) {
      return;
    }
    // A client that cannot reach one server cannot make progress. It disconnects from the other
    // servers so that their rounds do not wait for it.
    boolean anyUnreachable =
        links.stream()
            .anyMatch(link -> link.hasOpened() && link.isUnreachable(config.peerTimeoutNs()));
    for (ServerLink link : links) {
      if (!anyUnreachable) {
        link.resume();
      } else if (link.lostForNs() < 0) {
        link.suspend();
      }
      link.tick();
    }
    List<ServerLink> waiting = links.stream().filter(ServerLink::isWaiting).toList();
    if (!waiting.isEmpty()) {
      checkDeadlines(waiting);
    }
  }

  private void checkDeadlines(List<ServerLink> waiting) {
    long waitedNs = environment.nowNs() - callStartNs;
    ServerLink worst =
        links.stream()
            .filter(link -> link.lostForNs() >= 0)
            .max(Comparator.comparingLong(ServerLink::lostForNs))
            .orElse(waiting.get(0));
    if (Math.min(waitedNs, worst.lostForNs()) >= config.joinTimeoutNs()) {
      failCall(
          new GroupLostException(
              String.format(
                  Locale.ROOT,
                  "%s %s, and has not been reached for %s; start it, check GRADWIRE_SERVERS, or"
                      + " raise GRADWIRE_JOIN_TIMEOUT",
                  worst,
                  worst.waitReason(),
                  formatDuration(config.joinTimeoutNs()))));
    } else if (waitedNs >= timeoutNs) {
      failCall(
          new GroupLostException(
              String.format(
                  Locale.ROOT,
                  "after %s, %s %s; raise %s if that is only slow",
                  formatDuration(timeoutNs),
                  worst,
                  worst.waitReason(),
                  timeoutNs < config.callTimeoutNs()
                      ? "GRADWIRE_JOIN_TIMEOUT"
                      : "GRADWIRE_CALL_TIMEOUT")));
    }
  }

  private static String formatDuration(long nanos) {
    return UnitParser.format(Duration.ofNanos(nanos));
  }

  /**
   * Fails the session with an exception of the same type, whose message starts with the call's
   * name.
   */
  private void failCall(RuntimeException cause) {
    String message = callName + ": " + cause.getMessage();
    fail(
        cause instanceof MismatchException
            ? new MismatchException(message)
            : cause instanceof GroupLostException
                ? new GroupLostException(message)
                : cause instanceof IllegalArgumentException
                    ? new IllegalArgumentException(message)
                    : new IllegalStateException(message));
  }

  void fail(RuntimeException cause) {
    if (failure == null) {
      failure = cause;
      links.forEach(link -> link.close(cause));
    }
  }

  @Nullable RuntimeException failure() {
    return failure;
  }
}
