package io.gradwire.server.internal.client;

import static java.util.Objects.requireNonNull;
import static java.util.concurrent.CompletableFuture.completedFuture;

import io.gradwire.compress.Frame;
import io.gradwire.compress.Tensor;
import io.gradwire.internal.exchange.RoundContribution;
import io.gradwire.internal.wire.ChunkedMessage;
import io.gradwire.server.internal.wire.ClientRequest;
import io.gradwire.server.internal.wire.MessageBodies;
import io.gradwire.server.internal.wire.PullSpec;
import io.gradwire.server.internal.wire.PushMetadata;
import io.gradwire.server.internal.wire.RoundSummary;
import io.gradwire.server.internal.wire.ServerReply;
import java.util.ArrayList;
import java.util.Comparator;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import java.util.TreeMap;
import java.util.concurrent.CompletableFuture;
import java.util.function.LongSupplier;
import java.util.stream.IntStream;

/**
 * One push of a {@link TensorSession} in progress. It encodes and sends a frame to each server,
 * retries if the client was dropped, and builds the receipt from the answers.
 */
final class PendingPush {
  private final TensorSession session;
  private final ServerLinks links;
  private final LongSupplier stopwatch;
  private final PushArguments arguments;
  private final long startNs;
  private final long sentBefore;
  private final long receivedBefore;
  private final long decodedBefore;
  private final RoundContribution contribution;
  private final int serverCount;
  private final List<Frame> frames = new ArrayList<>();

  /** The answers of the servers that have applied the push, by server index. */
  private final Map<Integer, ServerReply.Answer> appliedAnswers = new TreeMap<>();

  private final Map<Integer, RoundSummary> summaries = new TreeMap<>();
  private long encodeNs;

  PendingPush(TensorSession session, PushArguments arguments) {
    this.session = session;
    links = session.links;
    stopwatch = session.stopwatch;
    startNs = stopwatch.getAsLong();
    sentBefore = links.sum(link -> link.bytesSent);
    receivedBefore = links.sum(link -> link.bytesReceived);
    decodedBefore = session.decodeNs();
    this.arguments = arguments;
    contribution = session.encoder().prepare(arguments.gradient(), arguments.weight());
    serverCount =
        arguments.metadata().isBarrier() ? session.membershipServerCount() : links.count();
    encodeNs = stopwatch.getAsLong() - startNs;
  }

  CompletableFuture<PushOutcome> send() {
    long serial = ++session.pushSerial;
    List<CompletableFuture<ServerLink.Outcome>> sent =
        IntStream.range(0, serverCount).mapToObj(this::sendTo).toList();
    CompletableFuture<?> confirmed =
        session.descriptor().consistency().isBounded() && links.count() > 1
            ? ServerLinks.forEachServer(serverCount - 1, i -> sent.get(i + 1))
                .thenRun(() -> links.get(0).confirm(serial))
            : completedFuture(true);
    return confirmed
        .thenCompose(unused -> ServerLinks.forEachServer(serverCount, sent::get))
        .thenCompose(this::onAllAnswers);
  }

  /**
   * Encodes each frame just before it is first sent, so that the link carries one frame while the
   * next is encoded.
   */
  private Frame frame(int index) {
    if (index == frames.size()) {
      long beforeNs = stopwatch.getAsLong();
      frames.add(
          contribution.contributes()
              ? session.encoder().encode(index, requireNonNull(arguments.gradient()))
              : MessageBodies.NONE);
      encodeNs += stopwatch.getAsLong() - beforeNs;
    }
    return frames.get(index);
  }

  private CompletableFuture<ServerLink.Outcome> sendTo(int index) {
    boolean alreadyApplied = appliedAnswers.containsKey(index);
    Frame body = alreadyApplied ? MessageBodies.NONE : frame(index);
    PushMetadata metadata =
        index == 0
            ? arguments.metadata()
            : new PushMetadata(
                arguments.metadata().isBarrier(),
                arguments.metadata().signature(),
                PushMetadata.NONE.note());
    long clock = session.isSync() ? session.clock : session.baseVersions[index];
    PullReceiver receiver = session.receivers.get(index);
    session.versionsBeforePush[index] = links.get(index).seenVersion;
    return links
        .sendRequest(
            index,
            () ->
                new ChunkedMessage(
                    new ClientRequest.Push(
                            session.pushSerial,
                            clock,
                            alreadyApplied ? RoundContribution.NOTHING : contribution,
                            arguments.rate(),
                            metadata,
                            arguments.out() == null ? PullSpec.NOTHING : receiver.pullSpec())
                        ::write,
                    body))
        .thenCompose(
            outcome -> {
              session.versionsBeforePush[index] = PullSpec.NO_VERSION;
              if (outcome.hasStatus(ServerReply.Status.DROPPED)) {
                // Register again at once. Otherwise another server's round could wait for a joiner,
                // which itself waits on this server for an active member.
                return links
                    .sendRequest(
                        index, new ClientRequest.Register(true, session.clock), MessageBodies.NONE)
                    .thenApply(unused -> outcome);
              }
              if (!alreadyApplied) {
                appliedAnswers.put(index, outcome.answer());
                receiver.pushSummary().ifPresent(summary -> summaries.put(index, summary));
              }
              session.baseVersions[index] += outcome.answer().number() < 0 ? 0 : 1;
              if (arguments.out() != null) {
                session.finishPull(index, outcome.answer());
              }
              return completedFuture(outcome);
            });
  }

  private CompletableFuture<PushOutcome> onAllAnswers(List<ServerLink.Outcome> outcomes) {
    if (!session.isSync()) {
      return completedFuture(finish(outcomes));
    }
    if (TensorSession.areAllAtVersion(outcomes, session.clock + 1)) {
      session.clock++;
      return completedFuture(finish(outcomes));
    }
    if (!arguments.retriesIfDropped()) {
      String reason =
          outcomes.stream()
              .map(ServerLink.Outcome::detail)
              .max(Comparator.comparingInt(String::length))
              .orElse("");
      return completedFuture(
          PushOutcome.of(reason, session.clock, PushOutcome.Participation.of(List.of()), Map.of()));
    }
    return session
        .register(true)
        .thenCompose(
            unused ->
                appliedAnswers.size() < serverCount
                    ? send()
                    : session.fetch(arguments.out() != null).thenApply(this::finish));
  }

  private PushOutcome finish(List<ServerLink.Outcome> outcomes) {
    Tensor out = arguments.out();
    if (out != null) {
      session.copyTo(out);
    }
    boolean usable = appliedAnswers.values().stream().anyMatch(answer -> answer.number() >= 0);
    PushOutcome.Participation participation =
        summaries.isEmpty()
            ? PushOutcome.Participation.ofSinglePush(
                session.config.rank(),
                contribution.contributes() && !usable
                    ? RoundContribution.Status.NOT_FINITE
                    : contribution.status(),
                contribution.weight())
            : PushOutcome.Participation.of(List.copyOf(summaries.values()));
    if (!participation.contributors().isEmpty()) {
      session.encoder().advanceStep(contribution);
    }
    ServerReply.Answer first = outcomes.get(0).answer();
    long decodeNs = session.decodeNs() - decodedBefore;
    return new PushOutcome(
        null,
        first.version(),
        first.updates(),
        participation,
        PushOutcome.notesIn(Optional.ofNullable(summaries.get(0))),
        Math.max(
            0,
            appliedAnswers.values().stream().mapToLong(ServerReply.Answer::number).max().orElse(0)),
        first.lead(),
        first.snapshotRequest(),
        new PushOutcome.Costs(
            links.sum(link -> link.bytesSent) - sentBefore,
            links.sum(link -> link.bytesReceived) - receivedBefore,
            frames.stream().mapToLong(Frame::size).sum(),
            encodeNs,
            stopwatch.getAsLong() - startNs - encodeNs - decodeNs,
            decodeNs));
  }
}
