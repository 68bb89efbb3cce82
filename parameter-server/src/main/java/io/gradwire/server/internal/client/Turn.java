package io.gradwire.server.internal.client;

import static java.util.Objects.requireNonNull;
import static java.util.concurrent.CompletableFuture.completedFuture;

import io.gradwire.compress.Frame;
import io.gradwire.compress.Tensor;
import io.gradwire.internal.exchange.Offer;
import io.gradwire.server.internal.wire.Bodies;
import io.gradwire.server.internal.wire.Claim;
import io.gradwire.server.internal.wire.Envelope;
import io.gradwire.server.internal.wire.Reply;
import io.gradwire.server.internal.wire.Request;
import io.gradwire.server.internal.wire.Verdict;
import io.gradwire.server.internal.wire.Want;
import java.util.ArrayList;
import java.util.Comparator;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import java.util.TreeMap;
import java.util.concurrent.CompletableFuture;
import java.util.function.LongSupplier;
import java.util.stream.IntStream;

/** One push of a {@link Session} in progress. It encodes and sends a frame to each server, retries if the client was dropped, and builds the receipt from the answers. */
final class Turn {
  private final Session session;
  private final Lines lines;
  private final LongSupplier stopwatch;
  private final Order order;
  private final long startNs;
  private final long sentBefore;
  private final long receivedBefore;
  private final long decodedBefore;
  private final Offer offer;
  private final int count;
  private final List<Frame> frames = new ArrayList<>();

  /** The answers of the servers that have applied the push, by server index. */
  private final Map<Integer, Reply.Answer> taken = new TreeMap<>();

  private final Map<Integer, Verdict> verdicts = new TreeMap<>();
  private long encodeNs;

  Turn(Session session, Order order) {
    this.session = session;
    lines = session.lines;
    stopwatch = session.stopwatch;
    startNs = stopwatch.getAsLong();
    sentBefore = lines.sum(line -> line.bytesSent);
    receivedBefore = lines.sum(line -> line.bytesReceived);
    decodedBefore = session.decodeNs();
    this.order = order;
    offer = session.encoder().offer(order.gradient(), order.weight());
    count = order.claim().meets() ? session.keepers() : lines.count();
    encodeNs = stopwatch.getAsLong() - startNs;
  }

  CompletableFuture<Pushed> send() {
    long serial = ++session.serial;
    List<CompletableFuture<Line.Outcome>> sent =
        IntStream.range(0, count).mapToObj(this::sendTo).toList();
    CompletableFuture<?> confirmed =
        session.declaration().consistency().isBounded() && lines.count() > 1
            ? Lines.onEach(count - 1, i -> sent.get(i + 1))
                .thenRun(() -> lines.get(0).confirm(serial))
            : completedFuture(true);
    return confirmed
        .thenCompose(unused -> Lines.onEach(count, sent::get))
        .thenCompose(this::answered);
  }

  /** Encodes each frame just before it is first sent, so that the link carries one frame while the next is encoded. */
  private Frame frame(int index) {
    if (index == frames.size()) {
      long beforeNs = stopwatch.getAsLong();
      frames.add(
          offer.contributes()
              ? session.encoder().encode(index, requireNonNull(order.gradient()))
              : Bodies.NONE);
      encodeNs += stopwatch.getAsLong() - beforeNs;
    }
    return frames.get(index);
  }

  private CompletableFuture<Line.Outcome> sendTo(int index) {
    boolean again = taken.containsKey(index);
    Frame body = again ? Bodies.NONE : frame(index);
    Claim claim =
        index == 0
            ? order.claim()
            : new Claim(order.claim().meets(), order.claim().text(), Claim.NONE.note());
    long at = session.isSync() ? session.clock : session.bases[index];
    Haul haul = session.hauls.get(index);
    session.doubts[index] = lines.get(index).seen;
    return lines
        .ask(
            index,
            () ->
                new Envelope(
                    new Request.Push(
                            session.serial,
                            at,
                            again ? Offer.NOTHING : offer,
                            order.rate(),
                            claim,
                            order.out() == null ? Want.NOTHING : haul.want())
                        ::write,
                    body))
        .thenCompose(
            outcome -> {
              session.doubts[index] = Want.NONE;
              if (outcome.is(Reply.Status.DROPPED)) {
                // Register again at once. Otherwise another server's round could wait for a joiner,
                // which itself waits on this server for an active member.
                return lines
                    .ask(index, new Request.Enter(true, session.clock), Bodies.NONE)
                    .thenApply(unused -> outcome);
              }
              if (!again) {
                taken.put(index, outcome.answer());
                haul.ownVerdict().ifPresent(verdict -> verdicts.put(index, verdict));
              }
              session.bases[index] += outcome.answer().number() < 0 ? 0 : 1;
              if (order.out() != null) {
                session.pulled(index, outcome.answer());
              }
              return completedFuture(outcome);
            });
  }

  private CompletableFuture<Pushed> answered(List<Line.Outcome> outcomes) {
    if (!session.isSync()) {
      return completedFuture(finish(outcomes));
    }
    if (Session.areAt(outcomes, session.clock + 1)) {
      session.clock++;
      return completedFuture(finish(outcomes));
    }
    if (!order.persists()) {
      String reason =
          outcomes.stream()
              .map(Line.Outcome::phrase)
              .max(Comparator.comparingInt(String::length))
              .orElse("");
      return completedFuture(Pushed.of(reason, session.clock, Pushed.Roll.of(List.of()), Map.of()));
    }
    return session
        .enter(true)
        .thenCompose(
            unused ->
                taken.size() < count
                    ? send()
                    : session.fetch(order.out() != null).thenApply(this::finish));
  }

  private Pushed finish(List<Line.Outcome> outcomes) {
    Tensor out = order.out();
    if (out != null) {
      session.deliver(out);
    }
    boolean usable = taken.values().stream().anyMatch(answer -> answer.number() >= 0);
    Pushed.Roll roll =
        verdicts.isEmpty()
            ? Pushed.Roll.alone(
                session.post.rank(),
                offer.contributes() && !usable ? Offer.Status.NOT_FINITE : offer.status(),
                offer.weight())
            : Pushed.Roll.of(List.copyOf(verdicts.values()));
    if (!roll.contributors().isEmpty()) {
      session.encoder().stepped(offer);
    }
    Reply.Answer first = outcomes.get(0).answer();
    long decodeNs = session.decodeNs() - decodedBefore;
    return new Pushed(
        null,
        first.version(),
        first.updates(),
        roll,
        Pushed.notesIn(Optional.ofNullable(verdicts.get(0))),
        Math.max(0, taken.values().stream().mapToLong(Reply.Answer::number).max().orElse(0)),
        first.lead(),
        first.errand(),
        new Pushed.Costs(
            lines.sum(line -> line.bytesSent) - sentBefore,
            lines.sum(line -> line.bytesReceived) - receivedBefore,
            frames.stream().mapToLong(Frame::size).sum(),
            encodeNs,
            stopwatch.getAsLong() - startNs - encodeNs - decodeNs,
            decodeNs));
  }
}
