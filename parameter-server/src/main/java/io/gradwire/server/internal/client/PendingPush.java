package io.gradwire.server.internal.client;

import static io.gradwire.server.internal.client.ServerLinks.onEach;
import static java.util.Objects.requireNonNull;
import static java.util.concurrent.CompletableFuture.completedFuture;

import io.gradwire.compress.Frame;
import io.gradwire.compress.Tensor;
import io.gradwire.internal.exchange.RoundContributionMetadata;
import io.gradwire.internal.wire.ChunkedMessage;
import io.gradwire.server.internal.client.ServerLink.Outcome;
import io.gradwire.server.internal.wire.ClientRequest;
import io.gradwire.server.internal.wire.PullSpec;
import io.gradwire.server.internal.wire.ServerMessageBodies;
import io.gradwire.server.internal.wire.ServerReply.Answer;
import io.gradwire.server.internal.wire.ServerReply.Status;
import io.gradwire.server.internal.wire.ServerRoundParticipants;
import java.time.Duration;
import java.util.ArrayList;
import java.util.Comparator;
import java.util.List;
import java.util.Map;
import java.util.SortedMap;
import java.util.TreeMap;
import java.util.concurrent.CompletableFuture;
import java.util.function.Supplier;
import java.util.stream.Stream;

/**
 * One push of a {@link ServerTensorSession} in progress. It encodes and sends a frame to each
 * server, retries if the client was dropped, and builds the receipt from the answers.
 */
final class PendingPush {
  private final ServerTensorSession session;
  private final ServerLinks links;
  private final PushArguments arguments;
  private final long startNs;
  private final long sentBefore;
  private final long receivedBefore;
  private final long decodedBefore;
  private final RoundContributionMetadata contribution;
  private final List<ServerLink> targets;
  private final List<Frame> frames = new ArrayList<>();

  /** The push's staleness on each server that has applied it, or -1 where it was left out. */
  private final Map<Integer, Long> stalenessByServer = new TreeMap<>();

  private final SortedMap<Integer, ServerRoundParticipants> summaries = new TreeMap<>();
  private long encodeNs;

  PendingPush(ServerTensorSession session, PushArguments arguments) {
    this.session = session;
    this.arguments = arguments;
    links = session.links;
    startNs = session.stopwatch.getAsLong();
    sentBefore = links.sum(link -> link.bytesSent);
    receivedBefore = links.sum(link -> link.bytesReceived);
    decodedBefore = links.sum(link -> link.receiver().decodeNs);
    contribution = session.encoder().prepare(arguments.gradient(), arguments.weight());
    targets = arguments.metadata().isBarrier() ? session.membershipLinks() : links.all;
    encodeNs = session.stopwatch.getAsLong() - startNs;
  }

  CompletableFuture<PushOutcome> send() {
    long serial = ++session.pushSerial;
    List<CompletableFuture<Outcome>> sent = targets.stream().map(this::sendTo).toList();
    CompletableFuture<?> confirmed =
        session.descriptor().consistency().isBounded() && !links.others.isEmpty()
            ? onEach(targets.subList(1, targets.size()), link -> sent.get(link.index))
                .thenRun(() -> links.first.confirm(serial))
            : completedFuture(true);
    return confirmed
        .thenCompose(unused -> onEach(targets, link -> sent.get(link.index)))
        .thenCompose(this::onAllAnswers);
  }

  /**
   * Encodes each frame just before it is first sent, so that the link carries one frame while the
   * next is encoded.
   */
  private Frame frame(int index) {
    if (index == frames.size()) {
      long beforeNs = session.stopwatch.getAsLong();
      frames.add(
          contribution.contributes()
              ? session.encoder().encode(index, requireNonNull(arguments.gradient()))
              : ServerMessageBodies.NONE);
      encodeNs += session.stopwatch.getAsLong() - beforeNs;
    }
    return frames.get(index);
  }

  private CompletableFuture<Outcome> sendTo(ServerLink link) {
    boolean alreadyApplied = stalenessByServer.containsKey(link.index);
    Frame body = alreadyApplied ? ServerMessageBodies.NONE : frame(link.index);
    long clock = session.isSync() ? session.clock : link.baseVersion;
    link.versionBeforePush = link.seenVersion;
    Supplier<ChunkedMessage> request =
        () ->
            new ClientRequest.Push(
                    session.pushSerial,
                    clock,
                    alreadyApplied ? RoundContributionMetadata.NOTHING : contribution,
                    arguments.rate(),
                    link.index == 0 ? arguments.metadata() : arguments.metadata().withoutNote(),
                    arguments.out() == null ? PullSpec.NOTHING : link.receiver().pullSpec())
                .toMessage(body);
    return link.send(request).thenCompose(outcome -> onAnswer(link, outcome));
  }

  private CompletableFuture<Outcome> onAnswer(ServerLink link, Outcome outcome) {
    link.versionBeforePush = PullSpec.NO_VERSION;
    if (outcome.hasStatus(Status.DROPPED)) {
      // Register again at once. Otherwise another server's round could wait for a joiner, which
      // itself waits on this server for an active member.
      return link.send(new ClientRequest.Register(true, session.clock))
          .thenApply(unused -> outcome);
    }
    long staleness = outcome.answer().number();
    if (stalenessByServer.putIfAbsent(link.index, staleness) == null) {
      link.receiver().pushSummary().ifPresent(summary -> summaries.put(link.index, summary));
    }
    link.baseVersion += staleness < 0 ? 0 : 1;
    if (arguments.out() != null) {
      link.finishPull(outcome.answer());
    }
    return completedFuture(outcome);
  }

  private CompletableFuture<PushOutcome> onAllAnswers(List<Outcome> outcomes) {
    if (!session.isSync()) {
      return completedFuture(finish(outcomes));
    } else if (ServerTensorSession.areAllAtVersion(outcomes, session.clock + 1)) {
      session.clock++;
      return completedFuture(finish(outcomes));
    } else if (!arguments.retriesIfDropped()) {
      Stream<String> reasons = outcomes.stream().map(Outcome::detail);
      String reason = reasons.max(Comparator.comparingInt(String::length)).orElseThrow();
      return completedFuture(PushOutcome.withoutCosts(reason, session.clock, new TreeMap<>()));
    }
    return session
        .register(true)
        .thenCompose(
            unused ->
                stalenessByServer.size() < targets.size()
                    ? send()
                    : session.fetch(arguments.out() != null).thenApply(this::finish));
  }

  /** Describes a push that was applied as a separate update, outside any round. */
  private ServerRoundParticipants summarizeAlone(boolean usable) {
    RoundContributionMetadata applied =
        contribution.contributes() && !usable ? RoundContributionMetadata.NOT_FINITE : contribution;
    ServerRoundParticipants.Participant self =
        new ServerRoundParticipants.Participant(
            session.config.rank(), applied.status(), false, new byte[0]);
    return new ServerRoundParticipants(List.of(self), applied.weight());
  }

  private PushOutcome finish(List<Outcome> outcomes) {
    Tensor out = arguments.out();
    if (out != null) {
      session.copyTo(out);
    }
    long staleness = stalenessByServer.values().stream().reduce(-1L, Math::max);
    PushOutcome.Participation participation =
        PushOutcome.Participation.of(
            summaries.isEmpty() ? List.of(summarizeAlone(staleness >= 0)) : summaries.values());
    if (!participation.contributors().isEmpty()) {
      session.encoder().advanceStep(contribution);
    }
    Answer first = outcomes.get(0).answer();
    long decodeNs = links.sum(link -> link.receiver().decodeNs) - decodedBefore;
    return new PushOutcome(
        null,
        first.version(),
        first.updates(),
        participation,
        PushOutcome.notesIn(summaries.get(0)),
        Math.max(0, staleness),
        first.lead(),
        first.snapshotRequest(),
        links.sum(link -> link.bytesSent) - sentBefore,
        links.sum(link -> link.bytesReceived) - receivedBefore,
        frames.stream().mapToLong(Frame::size).sum(),
        Duration.ofNanos(encodeNs),
        Duration.ofNanos(session.stopwatch.getAsLong() - startNs - encodeNs - decodeNs),
        Duration.ofNanos(decodeNs));
  }
}
