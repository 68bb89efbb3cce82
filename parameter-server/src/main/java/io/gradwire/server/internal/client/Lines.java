package io.gradwire.server.internal.client;

import io.gradwire.GroupLostException;
import io.gradwire.MismatchException;
import io.gradwire.compress.Frame;
import io.gradwire.internal.wire.Network;
import io.gradwire.server.internal.wire.Envelope;
import io.gradwire.server.internal.wire.Request;
import io.gradwire.transport.internal.Quantities;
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

/** A session's links to all servers, and the deadlines of its current call. The first failure closes every link. */
final class Lines {
  private final String name;
  private final Post post;
  private final Network network;
  private final List<Line> lines;
  private @Nullable RuntimeException failure;
  private String call = "";
  private long callNs;
  private long patienceNs;

  Lines(String name, Post post, Network network) {
    this.name = name;
    this.post = post;
    this.network = network;
    long id = network.newIncarnation();
    lines =
        IntStream.range(0, post.servers().size())
            .mapToObj(i -> new Line(i, post.servers().get(i), id, network, this::refused))
            .toList();
  }

  int count() {
    return lines.size();
  }

  Line get(int index) {
    return lines.get(index);
  }

  /** Starts the deadlines of a call. The verb begins its error messages. */
  void begin(String verb) {
    call = verb + " \"" + name + "\"";
    callNs = network.nowNs();
    patienceNs = post.callTimeoutNs();
  }

  /** While the call waits for the initial workers, the join timeout limits it too. */
  void awaitStart(boolean starting) {
    patienceNs = starting ? Math.min(post.callTimeoutNs(), post.absenceNs()) : post.callTimeoutNs();
  }

  String call() {
    return call;
  }

  CompletableFuture<Line.Outcome> ask(int index, Request request, Frame body) {
    return ask(index, () -> new Envelope(request::write, body));
  }

  CompletableFuture<Line.Outcome> ask(int index, Supplier<Envelope> request) {
    return failure == null
        ? lines.get(index).ask(request)
        : CompletableFuture.failedFuture(failure);
  }

  /** Starts an operation for each index below {@code count}, and completes when all have. */
  static <T> CompletableFuture<List<T>> onEach(int count, IntFunction<CompletableFuture<T>> start) {
    List<CompletableFuture<T>> all = IntStream.range(0, count).mapToObj(start).toList();
    return CompletableFuture.allOf(all.toArray(new CompletableFuture<?>[0]))
        .thenApply(unused -> all.stream().map(CompletableFuture::join).toList());
  }

  long sum(ToLongFunction<Line> count) {
    return lines.stream().mapToLong(count).sum();
  }

  void react() {
    lines.forEach(Line::pump);
  }

  void tick() {
    if (failure != null) {
      return;
    }
    // A client that cannot reach one server cannot make progress. It disconnects from the other
    // servers so that their rounds do not wait for it.
    boolean cutOff =
        lines.stream().anyMatch(line -> line.hasOpened() && line.isCutOff(post.peerTimeoutNs()));
    for (Line line : lines) {
      if (!cutOff) {
        line.resume();
      } else if (line.lostForNs() < 0) {
        line.suspend();
      }
      line.tick();
    }
    List<Line> waiting = lines.stream().filter(Line::isWaiting).toList();
    if (!waiting.isEmpty()) {
      checkDeadlines(waiting);
    }
  }

  private void checkDeadlines(List<Line> waiting) {
    long waitedNs = network.nowNs() - callNs;
    Line worst =
        lines.stream()
            .filter(line -> line.lostForNs() >= 0)
            .max(Comparator.comparingLong(Line::lostForNs))
            .orElse(waiting.get(0));
    if (Math.min(waitedNs, worst.lostForNs()) >= post.absenceNs()) {
      refused(
          new GroupLostException(
              String.format(
                  Locale.ROOT,
                  "%s %s, and has not been reached for %s; start it, check GRADWIRE_SERVERS, or"
                      + " raise GRADWIRE_JOIN_TIMEOUT",
                  worst,
                  worst.news(),
                  time(post.absenceNs()))));
    } else if (waitedNs >= patienceNs) {
      refused(
          new GroupLostException(
              String.format(
                  Locale.ROOT,
                  "after %s, %s %s; raise %s if that is only slow",
                  time(patienceNs),
                  worst,
                  worst.news(),
                  patienceNs < post.callTimeoutNs()
                      ? "GRADWIRE_JOIN_TIMEOUT"
                      : "GRADWIRE_CALL_TIMEOUT")));
    }
  }

  private static String time(long nanos) {
    return Quantities.format(Duration.ofNanos(nanos));
  }

  /** Fails the session with an exception of the same type, whose message starts with the call's name. */
  private void refused(RuntimeException cause) {
    String message = call + ": " + cause.getMessage();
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
      lines.forEach(line -> line.close(cause));
    }
  }

  @Nullable RuntimeException failure() {
    return failure;
  }
}
