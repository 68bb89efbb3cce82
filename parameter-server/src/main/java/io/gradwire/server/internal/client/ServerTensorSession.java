package io.gradwire.server.internal.client;

import static io.gradwire.server.internal.client.ServerLinks.onEach;
import static java.util.Objects.requireNonNull;
import static java.util.concurrent.CompletableFuture.completedFuture;

import io.gradwire.compress.Frame;
import io.gradwire.compress.Tensor;
import io.gradwire.compress.internal.kernel.Kernels;
import io.gradwire.internal.wire.ChunkedMessage;
import io.gradwire.internal.wire.ProtocolEnvironment;
import io.gradwire.server.internal.client.ServerLink.Outcome;
import io.gradwire.server.internal.config.ServerShardRange;
import io.gradwire.server.internal.config.ServerTensorDescriptor;
import io.gradwire.server.internal.wire.ClientRequest;
import io.gradwire.server.internal.wire.PullSpec;
import io.gradwire.server.internal.wire.ServerMessageBodies;
import io.gradwire.server.internal.wire.ServerReply.Answer;
import io.gradwire.server.internal.wire.ServerReply.Status;
import io.gradwire.server.internal.wire.ServerRoundParticipants;
import java.util.List;
import java.util.Map;
import java.util.SortedMap;
import java.util.TreeMap;
import java.util.concurrent.CompletableFuture;
import java.util.function.Function;
import java.util.function.IntFunction;
import java.util.function.IntPredicate;
import java.util.function.LongSupplier;
import java.util.function.Supplier;
import java.util.function.ToLongFunction;
import org.jspecify.annotations.Nullable;

/**
 * The client's side of the protocol for one tensor, across all servers. It runs one call at a time:
 * {@link #begin}, and then one of the methods that return a future. One thread must make all calls
 * and deliver all network events, and the futures complete on that thread.
 */
public final class ServerTensorSession {
  private final String name;
  final ServerClientConfig config;
  final LongSupplier stopwatch;
  final ServerLinks links;
  private final Kernels kernels;
  private @Nullable ServerTensorDescriptor descriptor;
  private @Nullable PushEncoder encoder;
  private int workers = 1;
  private int minWorkers = 1;
  private long tensorId;
  private boolean joined;
  long clock;
  long pushSerial;

  /** {@code stopwatch} is a nanosecond clock for timing the phases of a push. */
  public ServerTensorSession(
      String name,
      ServerClientConfig config,
      ProtocolEnvironment environment,
      LongSupplier stopwatch) {
    this.name = name;
    this.config = config;
    this.stopwatch = stopwatch;
    links = new ServerLinks(config, environment);
    kernels = config.kernels().open();
  }

  /**
   * Starts a call's deadline. The verb begins the call's error messages.
   *
   * @throws RuntimeException the failure that ended the session, if it has ended
   */
  public void begin(String verb) {
    links.beginCall(verb + " \"" + name + "\"");
  }

  public ServerTensorDescriptor descriptor() {
    return requireNonNull(descriptor);
  }

  public PushEncoder encoder() {
    return requireNonNull(encoder);
  }

  /** Under sync, the next round that this member pushes in. */
  public long clock() {
    return clock;
  }

  boolean isSync() {
    return descriptor().consistency().isSync();
  }

  private void setDescriptor(ServerTensorDescriptor known) {
    descriptor = known;
    List<ServerShardRange> ranges =
        links.all.stream()
            .map(link -> ServerShardRange.of(known.layout(), link.index, links.all.size()))
            .toList();
    encoder = new PushEncoder(known, ranges, kernels, config.kernels(), workers);
    for (ServerLink link : links.all) {
      link.receiver =
          new PullReceiver(known, ranges.get(link.index), kernels, config.kernels(), stopwatch);
    }
  }

  /**
   * Opens the tensor on the first server, and then on the others. This order makes all servers take
   * the initial values of the same client, unless that client dies partway.
   *
   * @return whether every server is known to have taken this client's values
   */
  public CompletableFuture<Boolean> open(ServerTensorOpenArguments options) {
    workers = options.workers();
    minWorkers = options.minWorkers();
    ServerTensorDescriptor requested = options.descriptor();
    Frame body =
        requested == null ? ServerMessageBodies.NONE : ServerMessageBodies.of(requested.encode());
    if (requested != null) {
      setDescriptor(requested);
    }
    return openOn(links.first, options, body, requested != null, options.deferNs())
        .thenCompose(
            first -> {
              tensorId = first.answer().number();
              if (requested == null) {
                setDescriptor(ServerTensorDescriptor.decode(first.body()));
              }
              // If the tensor is already in use, a server without its range has lost it, and
              // initial values would be wrong there.
              boolean inUse = first.answer().version() > 0;
              boolean creates = requested != null && !inUse;
              long deferNs = links.first.valuesRequested || inUse ? 0 : config.peerTimeoutNs();
              return onEach(links.others, link -> openOn(link, options, body, creates, deferNs));
            })
        .thenApply(unused -> links.all.stream().allMatch(link -> link.valuesRequested));
  }

  private CompletableFuture<Outcome> openOn(
      ServerLink link,
      ServerTensorOpenArguments options,
      Frame body,
      boolean creates,
      long deferNs) {
    Supplier<ChunkedMessage> open =
        () ->
            new ClientRequest.Open(
                    name,
                    link.index,
                    links.all.size(),
                    config.rank(),
                    tensorId,
                    creates && !link.hasOpened(),
                    link.hasOpened() ? 0 : deferNs,
                    link.seenVersion,
                    link.versionBeforePush)
                .toMessage(link.hasOpened() ? ServerMessageBodies.NONE : body);
    return link.open(open, assignRequest(link, options.values(), options.updates(), 0))
        .thenApply(
            outcome -> {
              link.baseVersion = outcome.answer().version();
              return outcome;
            });
  }

  private Supplier<ChunkedMessage> assignRequest(
      ServerLink link, @Nullable Tensor values, long updates, long restoreId) {
    Frame body =
        values == null
            ? ServerMessageBodies.NONE
            : ServerMessageBodies.of(link.receiver().range.in(values), kernels);
    return () -> new ClientRequest.Assign(updates, restoreId).toMessage(body);
  }

  /**
   * Deletes the tensor. Call this instead of {@link #open}. It first asks each server for the ID of
   * the tensor with this name, and then deletes by ID, so that a repeated request cannot delete a
   * later tensor of the same name. The first server comes last in both steps, so the tensor exists
   * there until it is gone from all the others.
   */
  public CompletableFuture<?> delete() {
    return onEach(links.others, this::queryTensorId)
        .thenCompose(ids -> queryTensorId(links.first).thenCompose(id -> deleteAll(id, ids)));
  }

  private CompletableFuture<Long> queryTensorId(ServerLink link) {
    ClientRequest query = new ClientRequest.Delete(name, 0);
    return link.open(query::toMessage, query::toMessage)
        .thenApply(outcome -> outcome.answer().number());
  }

  /**
   * A server that had no such tensor when asked may since have been given its range of the first
   * server's tensor, so it is sent that ID.
   */
  private CompletableFuture<Void> deleteAll(long firstId, List<Long> otherIds) {
    List<Long> ids = otherIds.stream().map(id -> id == 0 ? firstId : id).toList();
    return onEach(links.others, link -> deleteOn(link, ids.get(link.index - 1)))
        .thenCompose(unused -> deleteOn(links.first, firstId));
  }

  private CompletableFuture<Void> deleteOn(ServerLink link, long id) {
    return link.send(new ClientRequest.Delete(name, id)).thenRun(link::shutDown);
  }

  /**
   * Overwrites the tensor's values. No client may push meanwhile. If several clients that last saw
   * the same version call this, only one overwrite takes effect. The first server is overwritten
   * first, so a client that takes over from one that died partway gets a higher restore ID.
   */
  public CompletableFuture<?> assign(@Nullable Tensor values, long updates) {
    long restoreId = links.first.seenVersion;
    Function<ServerLink, CompletableFuture<Outcome>> assignOn =
        link -> link.send(assignRequest(link, values, updates, restoreId));
    return assignOn.apply(links.first).thenCompose(unused -> onEach(links.others, assignOn));
  }

  /** The servers that track membership: all under sync, and otherwise only the first. */
  List<ServerLink> membershipLinks() {
    return isSync() ? links.all : List.of(links.first);
  }

  /** Registers as a member, and returns the first round that waits for this client. */
  public CompletableFuture<Long> register(boolean started) {
    return registerOn(membershipLinks(), started);
  }

  private CompletableFuture<Long> registerOn(List<ServerLink> servers, boolean started) {
    return onEach(servers, link -> link.send(new ClientRequest.Register(started, clock)))
        .thenApply(
            outcomes -> {
              outcomes.forEach(outcome -> clock = Math.max(clock, outcome.answer().number()));
              joined |= started;
              return clock;
            });
  }

  /** Registers and waits at the start barrier. Returns whether this is an initial member. */
  public CompletableFuture<Boolean> join() {
    links.awaitsStart = true;
    return register(false)
        .thenCompose(unused -> links.first.send(new ClientRequest.AwaitStart(workers, minWorkers)))
        .thenCompose(
            outcome -> {
              if (outcome.hasStatus(Status.DROPPED)) {
                return join();
              }
              links.awaitsStart = false;
              // Tell the other servers that this client has passed the start barrier. Until then
              // they drop it if it delays a round.
              return registerOn(isSync() ? links.others : List.of(), true)
                  .thenApply(unused -> outcome.answer().flag());
            });
  }

  /** Ends the membership. The tensor stays open. */
  public CompletableFuture<?> unregister() {
    joined = false;
    return onEach(membershipLinks(), link -> link.send(new ClientRequest.Unregister()));
  }

  public CompletableFuture<?> abort(long updates, String reason) {
    return links.first.send(new ClientRequest.Abort(updates, reason));
  }

  public CompletableFuture<PushOutcome> push(PushArguments arguments) {
    boolean waits = !joined && (isSync() || workers > 1);
    return (waits ? join() : completedFuture(true))
        .thenCompose(unused -> new PendingPush(this, arguments).send());
  }

  static boolean areAllAtVersion(List<Outcome> outcomes, long version) {
    return outcomes.stream()
        .map(Outcome::answer)
        .allMatch(each -> each.status() == Status.OK && each.version() == version && each.flag());
  }

  void copyTo(Tensor out) {
    links.all.forEach(link -> link.receiver().copyTo(link.receiver().heldVersion(), out));
  }

  /** Pulls into {@code out}, and returns the first server's answer. */
  public CompletableFuture<Answer> pull(Tensor out) {
    return fetch(true)
        .thenApply(
            outcomes -> {
              copyTo(out);
              return outcomes.get(0).answer();
            });
  }

  /**
   * Pulls from every server into the receivers. A member under sync needs the version that equals
   * its clock from all of them, and registers again if it has been dropped.
   */
  CompletableFuture<List<Outcome>> fetch(boolean withValues) {
    boolean isSyncMember = joined && isSync();
    long until = isSyncMember ? clock : 0;
    ClientRequest versionOnly = new ClientRequest.Pull(until, PullSpec.NOTHING);
    return onEach(links.all, link -> withValues ? pullValues(link, until) : link.send(versionOnly))
        .thenCompose(
            outcomes ->
                !isSyncMember || areAllAtVersion(outcomes, clock)
                    ? completedFuture(outcomes)
                    : register(true).thenCompose(unused -> fetch(withValues)));
  }

  private static CompletableFuture<Outcome> pullValues(ServerLink link, long until) {
    return link.send(() -> new ClientRequest.Pull(until, link.receiver().pullSpec()).toMessage())
        .thenApply(
            outcome -> {
              link.finishPull(outcome.answer());
              return outcome;
            });
  }

  /** Whether this client is a member under sync, and the open round is waiting for it. */
  public CompletableFuture<Boolean> isAwaited() {
    return links
        .first
        .send(new ClientRequest.Pull(clock, PullSpec.NOTHING))
        .thenApply(last -> last.answer().number() == clock && last.answer().version() == clock);
  }

  /**
   * Fetches the rounds after version {@code from}, for {@link #replay}. A member waits until the
   * rounds before {@code until} have completed.
   *
   * @return the version that the rounds lead to, or {@link PullSpec#NO_VERSION} if a server no
   *     longer keeps them
   */
  public CompletableFuture<Long> fetchRounds(long from, long until) {
    ClientRequest pull = new ClientRequest.Pull(until, new PullSpec(PullSpec.Kind.ROUNDS, from));
    ToLongFunction<Outcome> reached =
        outcome ->
            outcome.hasStatus(Status.OK)
                ? Math.max(from, outcome.answer().version())
                : PullSpec.NO_VERSION;
    return onEach(links.all, link -> link.send(pull))
        .thenApply(outcomes -> outcomes.stream().mapToLong(reached).min().orElseThrow());
  }

  /** Decodes one of the rounds that {@link #fetchRounds} last fetched. */
  public PushOutcome replay(long version, Tensor out) {
    SortedMap<Integer, ServerRoundParticipants> summaries = new TreeMap<>();
    for (ServerLink link : links.all) {
      link.receiver().copyTo(version, out);
      link.receiver().summary(version).ifPresent(summary -> summaries.put(link.index, summary));
    }
    return PushOutcome.withoutCosts(null, version, summaries);
  }

  /** Stores a blob on the first server; see {@link ClientRequest.PutBlob}. */
  public CompletableFuture<?> putBlob(long version, boolean snapshot, Frame blob) {
    return links.first.send(new ClientRequest.PutBlob(version, snapshot), blob);
  }

  /** The result of a {@link ClientRequest.GetBlob}. It has bytes only if its status is OK. */
  public record Blob(Status status, long version, @Nullable Frame bytes) {}

  public CompletableFuture<Blob> getBlob(long version, boolean blocksRounds) {
    ServerLink link = links.first;
    return link.send(new ClientRequest.GetBlob(version, blocksRounds))
        .thenApply(
            outcome -> {
              Frame bytes = outcome.hasStatus(Status.OK) ? link.receiver().takeBlob() : null;
              return new Blob(outcome.answer().status(), outcome.answer().version(), bytes);
            });
  }

  /** Fetches the residuals of some servers' pull codecs, by server index. */
  public CompletableFuture<Map<Integer, Frame>> fetchResiduals(IntPredicate servers) {
    List<ServerLink> chosen = links.matching(servers);
    Map<Integer, Frame> residuals = new TreeMap<>();
    return onEach(chosen, link -> link.send(new ClientRequest.SaveResidual()))
        .thenApply(
            unused -> {
              chosen.forEach(link -> residuals.put(link.index, link.receiver().takeBlob()));
              return residuals;
            });
  }

  public CompletableFuture<?> restoreResiduals(IntPredicate servers, IntFunction<Frame> residual) {
    ClientRequest request = new ClientRequest.RestoreResidual(clock);
    return onEach(links.matching(servers), link -> link.send(request, residual.apply(link.index)));
  }

  /** Sends queued output. Call it after delivering network events. */
  public void react() {
    links.all.forEach(ServerLink::flush);
  }

  public void tick() {
    links.tick();
  }

  /**
   * Closes the connections and releases all buffers. Pending and later calls fail with {@code
   * cause}, unless the session had already failed.
   */
  public void close(RuntimeException cause) {
    links.fail(cause);
    for (ServerLink link : links.all) {
      if (link.receiver != null) {
        link.receiver.close();
        link.receiver = null;
      }
    }
    if (encoder != null) {
      encoder.close();
      encoder = null;
    }
    kernels.close();
  }
}
