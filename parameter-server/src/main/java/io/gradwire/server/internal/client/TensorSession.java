package io.gradwire.server.internal.client;

import static java.util.Objects.requireNonNull;
import static java.util.concurrent.CompletableFuture.completedFuture;

import io.gradwire.GroupLostException;
import io.gradwire.compress.Frame;
import io.gradwire.compress.Tensor;
import io.gradwire.compress.internal.kernel.Kernels;
import io.gradwire.internal.wire.ChunkedMessage;
import io.gradwire.internal.wire.ProtocolEnvironment;
import io.gradwire.server.internal.config.ShardRange;
import io.gradwire.server.internal.config.TensorDescriptor;
import io.gradwire.server.internal.wire.ClientRequest;
import io.gradwire.server.internal.wire.MessageBodies;
import io.gradwire.server.internal.wire.PullSpec;
import io.gradwire.server.internal.wire.ServerReply;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;
import java.util.concurrent.CompletableFuture;
import java.util.function.IntFunction;
import java.util.function.LongSupplier;
import java.util.function.Supplier;
import java.util.stream.IntStream;
import org.jspecify.annotations.Nullable;

/**
 * The client's side of the protocol for one tensor, across all servers. It runs one call at a time:
 * {@link #begin}, and then one of the methods that return a future. One thread must make all calls
 * and deliver all network events, and the futures complete on that thread.
 */
public final class TensorSession {
  private final String name;
  final ServerClientConfig config;
  final LongSupplier stopwatch;
  final ServerLinks links;
  private final Kernels kernels;
  final List<PullReceiver> receivers = new ArrayList<>();

  /**
   * For each server, the newest version seen before a push that is still unanswered, or {@link
   * PullSpec#NO_VERSION}.
   */
  final long[] versionsBeforePush;

  /**
   * For each server, the version last pulled plus this client's updates since. The server computes
   * staleness from it.
   */
  final long[] baseVersions;

  private List<ShardRange> ranges = List.of();
  private @Nullable TensorDescriptor descriptor;
  private @Nullable PushEncoder encoder;
  private int workers = 1;
  private int minWorkers = 1;
  private long tensorId;
  private boolean hadActiveMembers;
  private boolean joined;
  long clock;
  long pushSerial;

  /** {@code stopwatch} is a nanosecond clock for timing the phases of a push. */
  public TensorSession(
      String name,
      ServerClientConfig config,
      ProtocolEnvironment environment,
      LongSupplier stopwatch) {
    this.name = name;
    this.config = config;
    this.stopwatch = stopwatch;
    links = new ServerLinks(name, config, environment);
    kernels = config.kernels().open();
    versionsBeforePush = new long[links.count()];
    baseVersions = new long[links.count()];
    Arrays.fill(versionsBeforePush, PullSpec.NO_VERSION);
  }

  /**
   * Starts a call's deadline. The verb begins the call's error messages.
   *
   * @throws RuntimeException the failure that ended the session, if it has ended
   */
  public void begin(String verb) {
    RuntimeException failure = links.failure();
    if (failure != null) {
      throw failure;
    }
    links.begin(verb);
  }

  public TensorDescriptor descriptor() {
    return requireNonNull(descriptor);
  }

  public PushEncoder encoder() {
    return requireNonNull(encoder);
  }

  /** Whether the tensor had active members when this session opened it. */
  public boolean hadActiveMembers() {
    return hadActiveMembers;
  }

  /** Under sync, the next round that this member pushes in. */
  public long clock() {
    return clock;
  }

  boolean isSync() {
    return descriptor().consistency().isSync();
  }

  private void setDescriptor(TensorDescriptor tensorDescriptor) {
    descriptor = tensorDescriptor;
    ranges =
        IntStream.range(0, links.count())
            .mapToObj(i -> ShardRange.of(tensorDescriptor.layout(), i, links.count()))
            .toList();
    encoder = new PushEncoder(tensorDescriptor, ranges, kernels, config.kernels(), workers);
    for (int i = 0; i < links.count(); i++) {
      receivers.add(
          new PullReceiver(tensorDescriptor, ranges.get(i), kernels, config.kernels(), stopwatch));
      links.get(i).setSink(receivers.get(i));
    }
  }

  /**
   * Opens the tensor on the first server, and then on the others. This order makes all servers take
   * the initial values of the same client, unless that client dies partway.
   *
   * @return whether every server is known to have taken this client's values
   */
  public CompletableFuture<Boolean> open(OpenOptions options) {
    workers = options.workers();
    minWorkers = options.minWorkers();
    TensorDescriptor requested = options.descriptor();
    Frame body = requested == null ? MessageBodies.NONE : MessageBodies.of(requested.encode());
    if (requested != null) {
      setDescriptor(requested);
    }
    return openOn(0, options, body, requested != null, options.deferNs())
        .thenCompose(
            first -> {
              tensorId = first.answer().number();
              hadActiveMembers = first.answer().flag();
              if (requested == null) {
                setDescriptor(TensorDescriptor.decode(links.get(0).descriptorBytes));
              }
              // If the tensor is already in use, a server without its range has lost it, and
              // initial values would be wrong there.
              boolean creates = requested != null && first.answer().version() == 0;
              long deferNs =
                  links.get(0).valuesRequested || first.answer().version() > 0
                      ? 0
                      : config.peerTimeoutNs();
              return ServerLinks.forEachServer(
                  links.count() - 1, i -> openOn(i + 1, options, body, creates, deferNs));
            })
        .thenApply(
            unused ->
                IntStream.range(0, links.count()).allMatch(i -> links.get(i).valuesRequested));
  }

  private CompletableFuture<ServerLink.Outcome> openOn(
      int index, OpenOptions options, Frame body, boolean creates, long deferNs) {
    ServerLink link = links.get(index);
    return link.open(
            () ->
                new ChunkedMessage(
                    new ClientRequest.Open(
                            name,
                            index,
                            links.count(),
                            config.rank(),
                            tensorId,
                            creates && !link.hasOpened(),
                            link.hasOpened() ? 0 : deferNs,
                            link.seenVersion,
                            versionsBeforePush[index])
                        ::write,
                    link.hasOpened() ? MessageBodies.NONE : body),
            () -> assignRequest(index, options.values(), options.updates(), 0))
        .thenApply(
            outcome -> {
              baseVersions[index] = outcome.answer().version();
              return outcome;
            });
  }

  private ChunkedMessage assignRequest(
      int index, @Nullable Tensor values, long updates, long restoreId) {
    return new ChunkedMessage(
        new ClientRequest.Assign(updates, restoreId)::write,
        values == null
            ? MessageBodies.NONE
            : MessageBodies.of(ranges.get(index).in(values), kernels));
  }

  /** Deletes the tensor. Call this instead of {@link #open}. */
  public CompletableFuture<?> delete() {
    return new TensorDeletion(name, links).run();
  }

  /**
   * Overwrites the tensor's values. No client may push meanwhile. If several clients that last saw
   * the same version call this, only one overwrite takes effect. The first server is overwritten
   * first, so a client that takes over from one that died partway gets a higher restore ID.
   */
  public CompletableFuture<?> assign(@Nullable Tensor values, long updates) {
    long restoreId = links.get(0).seenVersion;
    IntFunction<CompletableFuture<ServerLink.Outcome>> assignOn =
        index -> links.sendRequest(index, () -> assignRequest(index, values, updates, restoreId));
    return assignOn
        .apply(0)
        .thenCompose(
            unused -> ServerLinks.forEachServer(links.count() - 1, i -> assignOn.apply(i + 1)));
  }

  /** How many servers track membership: all under sync, and otherwise only the first. */
  int membershipServerCount() {
    return isSync() ? links.count() : 1;
  }

  /** Registers as a member, and returns the first round that waits for this client. */
  public CompletableFuture<Long> register(boolean started) {
    return registerFrom(0, started);
  }

  private CompletableFuture<Long> registerFrom(int first, boolean started) {
    return ServerLinks.forEachServer(
            membershipServerCount() - first,
            i ->
                links.sendRequest(
                    first + i, new ClientRequest.Register(started, clock), MessageBodies.NONE))
        .thenApply(
            outcomes -> {
              outcomes.forEach(outcome -> clock = Math.max(clock, outcome.answer().number()));
              joined |= started;
              return clock;
            });
  }

  /**
   * Registers as a member and waits at the start barrier. Returns whether this client is one of the
   * initial members.
   */
  public CompletableFuture<Boolean> join() {
    links.setAwaitingStart(true);
    return register(false)
        .thenCompose(
            unused ->
                links.sendRequest(
                    0, new ClientRequest.AwaitStart(workers, minWorkers), MessageBodies.NONE))
        .thenCompose(
            outcome -> {
              if (outcome.hasStatus(ServerReply.Status.DROPPED)) {
                return join();
              }
              links.setAwaitingStart(false);
              // Tell the other servers that this client has passed the start barrier. Until then
              // they drop it if it delays a round.
              return registerFrom(1, true).thenApply(unused -> outcome.answer().flag());
            });
  }

  /** Ends the membership. The tensor stays open. */
  public CompletableFuture<?> unregister() {
    joined = false;
    return ServerLinks.forEachServer(
        membershipServerCount(),
        i -> links.sendRequest(i, new ClientRequest.Unregister(), MessageBodies.NONE));
  }

  public CompletableFuture<?> abort(long updates, String reason) {
    return links.sendRequest(0, new ClientRequest.Abort(updates, reason), MessageBodies.NONE);
  }

  public CompletableFuture<PushOutcome> push(PushArguments arguments) {
    boolean waits = !joined && (isSync() || workers > 1);
    return (waits ? join() : completedFuture(true))
        .thenCompose(unused -> new PendingPush(this, arguments).send());
  }

  long decodeNs() {
    return receivers.stream().mapToLong(receiver -> receiver.decodeNs).sum();
  }

  static boolean areAllAtVersion(List<ServerLink.Outcome> outcomes, long version) {
    return outcomes.stream()
        .allMatch(
            outcome ->
                outcome.hasStatus(ServerReply.Status.OK)
                    && outcome.answer().version() == version
                    && outcome.answer().flag());
  }

  void finishPull(int index, ServerReply.Answer answer) {
    receivers.get(index).finishPull(answer);
    baseVersions[index] = answer.version();
  }

  void copyTo(Tensor out) {
    receivers.forEach(receiver -> receiver.copyTo(receiver.heldVersion(), out));
  }

  /** Pulls into {@code out}, and returns the first server's answer. */
  public CompletableFuture<ServerReply.Answer> pull(Tensor out) {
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
  CompletableFuture<List<ServerLink.Outcome>> fetch(boolean withValues) {
    boolean isSyncMember = joined && isSync();
    return ServerLinks.forEachServer(
            links.count(),
            i ->
                pullFrom(
                        i,
                        isSyncMember ? clock : 0,
                        withValues ? receivers.get(i)::pullSpec : () -> PullSpec.NOTHING)
                    .thenApply(
                        outcome -> {
                          if (withValues) {
                            finishPull(i, outcome.answer());
                          }
                          return outcome;
                        }))
        .thenCompose(
            outcomes ->
                !isSyncMember || areAllAtVersion(outcomes, clock)
                    ? completedFuture(outcomes)
                    : register(true).thenCompose(unused -> fetch(withValues)));
  }

  private CompletableFuture<ServerLink.Outcome> pullFrom(
      int index, long until, Supplier<PullSpec> pullSpec) {
    return links.sendRequest(
        index,
        () ->
            new ChunkedMessage(
                new ClientRequest.Pull(until, pullSpec.get())::write, MessageBodies.NONE));
  }

  /** Whether this client is a member under sync, and the open round is waiting for it. */
  public CompletableFuture<Boolean> isAwaited() {
    return pullFrom(0, clock, () -> PullSpec.NOTHING)
        .thenApply(
            outcome -> outcome.answer().number() == clock && outcome.answer().version() == clock);
  }

  /**
   * Fetches the rounds after version {@code from}, for {@link #replay}. A member waits until the
   * rounds before {@code until} have completed.
   *
   * @return the version that the rounds lead to, or {@link PullSpec#NO_VERSION} if a server no
   *     longer keeps them
   */
  public CompletableFuture<Long> fetchRounds(long from, long until) {
    return ServerLinks.forEachServer(
            links.count(), i -> pullFrom(i, until, () -> new PullSpec(PullSpec.Kind.ROUNDS, from)))
        .thenApply(
            outcomes ->
                outcomes.stream()
                    .mapToLong(
                        outcome ->
                            outcome.hasStatus(ServerReply.Status.OK)
                                ? Math.max(from, outcome.answer().version())
                                : PullSpec.NO_VERSION)
                    .min()
                    .orElseThrow());
  }

  /** Decodes one of the rounds that {@link #fetchRounds} last fetched. */
  public PushOutcome replay(long version, Tensor out) {
    receivers.forEach(receiver -> receiver.copyTo(version, out));
    return PushOutcome.of(
        null,
        version,
        PushOutcome.Participation.of(
            receivers.stream().flatMap(receiver -> receiver.summary(version).stream()).toList()),
        PushOutcome.notesIn(receivers.get(0).summary(version)));
  }

  /** Stores a blob on the first server; see {@link ClientRequest.PutBlob}. */
  public CompletableFuture<?> putBlob(long version, boolean snapshot, Frame blob) {
    return links.sendRequest(0, new ClientRequest.PutBlob(version, snapshot), blob);
  }

  /** The result of a {@link ClientRequest.GetBlob}. It has bytes only if its status is OK. */
  public record Blob(ServerReply.Status status, long version, @Nullable Frame bytes) {}

  public CompletableFuture<Blob> getBlob(long version, boolean blocksRounds) {
    return links
        .sendRequest(0, new ClientRequest.GetBlob(version, blocksRounds), MessageBodies.NONE)
        .thenApply(
            outcome ->
                new Blob(
                    outcome.answer().status(),
                    outcome.answer().version(),
                    outcome.hasStatus(ServerReply.Status.OK) ? receivers.get(0).takeBlob() : null));
  }

  /** Sends queued output. Call it after delivering network events. */
  public void react() {
    links.react();
  }

  public void tick() {
    links.tick();
  }

  /** Wraps an error found in a server's reply in an exception for the user. */
  public GroupLostException badReplyError(RuntimeException fault) {
    return new GroupLostException(
        links.callName()
            + ": a server's reply is malformed ("
            + fault.getMessage()
            + "); this is a fault of gradwire or of the network, so please report it");
  }

  /**
   * Closes the connections and releases all buffers. Pending and later calls fail with {@code
   * cause}, unless the session had already failed.
   */
  public void close(RuntimeException cause) {
    links.fail(cause);
    receivers.forEach(PullReceiver::close);
    receivers.clear();
    if (encoder != null) {
      encoder.close();
      encoder = null;
    }
    kernels.close();
  }
}
