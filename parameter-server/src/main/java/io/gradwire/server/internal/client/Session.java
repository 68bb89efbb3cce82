package io.gradwire.server.internal.client;

import static java.util.Objects.requireNonNull;
import static java.util.concurrent.CompletableFuture.completedFuture;

import io.gradwire.GroupLostException;
import io.gradwire.compress.Frame;
import io.gradwire.compress.Tensor;
import io.gradwire.compress.internal.kernel.Kernels;
import io.gradwire.internal.wire.Network;
import io.gradwire.server.internal.terms.Declaration;
import io.gradwire.server.internal.terms.Range;
import io.gradwire.server.internal.wire.Bodies;
import io.gradwire.server.internal.wire.Envelope;
import io.gradwire.server.internal.wire.Reply;
import io.gradwire.server.internal.wire.Request;
import io.gradwire.server.internal.wire.Want;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;
import java.util.concurrent.CompletableFuture;
import java.util.function.IntFunction;
import java.util.function.LongSupplier;
import java.util.function.Supplier;
import java.util.stream.IntStream;
import org.jspecify.annotations.Nullable;

/** The client's side of the protocol for one tensor, across all servers. It runs one call at a time: {@link #begin}, and then one of the methods that return a future. One thread must make all calls and deliver all network events, and the futures complete on that thread. */
public final class Session {
  private final String name;
  final Post post;
  final LongSupplier stopwatch;
  final Lines lines;
  private final Kernels kernels;
  final List<Haul> hauls = new ArrayList<>();

  /** For each server, the newest version seen before a push that is still unanswered, or {@link Want#NONE}. */
  final long[] doubts;

  /** For each server, the version last pulled plus this client's updates since. The server computes staleness from it. */
  final long[] bases;

  private List<Range> ranges = List.of();
  private @Nullable Declaration declaration;
  private @Nullable Encoder encoder;
  private int workers = 1;
  private int least = 1;
  private long life;
  private boolean foundAtWork;
  private boolean joined;
  long clock;
  long serial;

  /** {@code stopwatch} is a nanosecond clock for timing the phases of a push. */
  public Session(String name, Post post, Network network, LongSupplier stopwatch) {
    this.name = name;
    this.post = post;
    this.stopwatch = stopwatch;
    lines = new Lines(name, post, network);
    kernels = post.kernels().open();
    doubts = new long[lines.count()];
    bases = new long[lines.count()];
    Arrays.fill(doubts, Want.NONE);
  }

  /**
   * Starts a call's deadline. The verb begins the call's error messages.
   * @throws RuntimeException the failure that ended the session, if it has ended
   */
  public void begin(String verb) {
    RuntimeException failure = lines.failure();
    if (failure != null) {
      throw failure;
    }
    lines.begin(verb);
  }

  public Declaration declaration() {
    return requireNonNull(declaration);
  }

  public Encoder encoder() {
    return requireNonNull(encoder);
  }

  /** Whether the tensor had active members when this session opened it. */
  public boolean foundAtWork() {
    return foundAtWork;
  }

  /** Under sync, the next round that this member pushes in. */
  public long clock() {
    return clock;
  }

  boolean isSync() {
    return declaration().consistency().isSync();
  }

  private void declare(Declaration known) {
    declaration = known;
    ranges =
        IntStream.range(0, lines.count())
            .mapToObj(i -> Range.of(known.layout(), i, lines.count()))
            .toList();
    encoder = new Encoder(known, ranges, kernels, post.kernels(), workers);
    for (int i = 0; i < lines.count(); i++) {
      hauls.add(new Haul(known, ranges.get(i), kernels, post.kernels(), stopwatch));
      lines.get(i).deliverTo(hauls.get(i));
    }
  }

  /**
   * Opens the tensor on the first server, and then on the others. This order makes all servers take the initial values of the same client, unless that client dies partway.
   * @return whether every server is known to have taken this client's values
   */
  public CompletableFuture<Boolean> open(Opening opening) {
    workers = opening.workers();
    least = opening.least();
    Declaration own = opening.declaration();
    Frame body = own == null ? Bodies.NONE : Bodies.of(own.encode());
    if (own != null) {
      declare(own);
    }
    return openOn(0, opening, body, own != null, opening.deferNs())
        .thenCompose(
            first -> {
              life = first.answer().number();
              foundAtWork = first.answer().flag();
              if (own == null) {
                declare(Declaration.decode(lines.get(0).declaration));
              }
              // If the tensor is already in use, a server without its range has lost it, and
              // initial values would be wrong there.
              boolean creates = own != null && first.answer().version() == 0;
              long deferNs =
                  lines.get(0).wanted || first.answer().version() > 0 ? 0 : post.peerTimeoutNs();
              return Lines.onEach(
                  lines.count() - 1, i -> openOn(i + 1, opening, body, creates, deferNs));
            })
        .thenApply(unused -> IntStream.range(0, lines.count()).allMatch(i -> lines.get(i).wanted));
  }

  private CompletableFuture<Line.Outcome> openOn(
      int index, Opening opening, Frame body, boolean creates, long deferNs) {
    Line line = lines.get(index);
    return line.open(
            () ->
                new Envelope(
                    new Request.Open(
                            name,
                            index,
                            lines.count(),
                            post.rank(),
                            life,
                            creates && !line.hasOpened(),
                            line.hasOpened() ? 0 : deferNs,
                            line.seen,
                            doubts[index])
                        ::write,
                    line.hasOpened() ? Bodies.NONE : body),
            () -> assignment(index, opening.values(), opening.updates(), 0))
        .thenApply(
            outcome -> {
              bases[index] = outcome.answer().version();
              return outcome;
            });
  }

  private Envelope assignment(int index, @Nullable Tensor values, long updates, long occasion) {
    return new Envelope(
        new Request.Assign(updates, occasion)::write,
        values == null ? Bodies.NONE : Bodies.of(ranges.get(index).in(values), kernels));
  }

  /** Deletes the tensor. Call this instead of {@link #open}. */
  public CompletableFuture<?> delete() {
    return new TensorDeletion(name, lines).run();
  }

  /** Overwrites the tensor's values. No client may push meanwhile. If several clients that last saw the same version call this, only one overwrite takes effect. The first server is overwritten first, so a client that takes over from one that died partway gets a higher restore ID. */
  public CompletableFuture<?> assign(@Nullable Tensor values, long updates) {
    long occasion = lines.get(0).seen;
    IntFunction<CompletableFuture<Line.Outcome>> on =
        index -> lines.ask(index, () -> assignment(index, values, updates, occasion));
    return on.apply(0).thenCompose(unused -> Lines.onEach(lines.count() - 1, i -> on.apply(i + 1)));
  }

  /** How many servers track membership: all under sync, and otherwise only the first. */
  int keepers() {
    return isSync() ? lines.count() : 1;
  }

  /** Registers as a member, and returns the first round that waits for this client. */
  public CompletableFuture<Long> enter(boolean returning) {
    return enterFrom(0, returning);
  }

  private CompletableFuture<Long> enterFrom(int first, boolean returning) {
    return Lines.onEach(
            keepers() - first,
            i -> lines.ask(first + i, new Request.Enter(returning, clock), Bodies.NONE))
        .thenApply(
            outcomes -> {
              outcomes.forEach(outcome -> clock = Math.max(clock, outcome.answer().number()));
              joined |= returning;
              return clock;
            });
  }

  /** Registers as a member and waits at the start barrier. Returns whether this client is one of the initial members. */
  public CompletableFuture<Boolean> join() {
    lines.awaitStart(true);
    return enter(false)
        .thenCompose(unused -> lines.ask(0, new Request.Muster(workers, least), Bodies.NONE))
        .thenCompose(
            outcome -> {
              if (outcome.is(Reply.Status.DROPPED)) {
                return join();
              }
              lines.awaitStart(false);
              // Tell the other servers that this client has passed the start barrier. Until then
              // they drop it if it delays a round.
              return enterFrom(1, true).thenApply(unused -> outcome.answer().flag());
            });
  }

  /** Ends the membership. The tensor stays open. */
  public CompletableFuture<?> rest() {
    joined = false;
    return Lines.onEach(keepers(), i -> lines.ask(i, new Request.Rest(), Bodies.NONE));
  }

  public CompletableFuture<?> abort(long updates, String reason) {
    return lines.ask(0, new Request.Abort(updates, reason), Bodies.NONE);
  }

  public CompletableFuture<Pushed> push(Order order) {
    boolean waits = !joined && (isSync() || workers > 1);
    return (waits ? join() : completedFuture(true))
        .thenCompose(unused -> new Turn(this, order).send());
  }

  long decodeNs() {
    return hauls.stream().mapToLong(haul -> haul.decodeNs).sum();
  }

  static boolean areAt(List<Line.Outcome> outcomes, long version) {
    return outcomes.stream()
        .allMatch(
            outcome ->
                outcome.is(Reply.Status.OK)
                    && outcome.answer().version() == version
                    && outcome.answer().flag());
  }

  void pulled(int index, Reply.Answer answer) {
    hauls.get(index).settle(answer);
    bases[index] = answer.version();
  }

  void deliver(Tensor out) {
    hauls.forEach(haul -> haul.deliver(haul.held(), out));
  }

  /** Pulls into {@code out}, and returns the first server's answer. */
  public CompletableFuture<Reply.Answer> pull(Tensor out) {
    return fetch(true)
        .thenApply(
            outcomes -> {
              deliver(out);
              return outcomes.get(0).answer();
            });
  }

  /** Pulls from every server into the receivers. A member under sync needs the version that equals its clock from all of them, and registers again if it has been dropped. */
  CompletableFuture<List<Line.Outcome>> fetch(boolean values) {
    boolean inStep = joined && isSync();
    return Lines.onEach(
            lines.count(),
            i ->
                pullFrom(i, inStep ? clock : 0, values ? hauls.get(i)::want : () -> Want.NOTHING)
                    .thenApply(
                        outcome -> {
                          if (values) {
                            pulled(i, outcome.answer());
                          }
                          return outcome;
                        }))
        .thenCompose(
            outcomes ->
                !inStep || areAt(outcomes, clock)
                    ? completedFuture(outcomes)
                    : enter(true).thenCompose(unused -> fetch(values)));
  }

  private CompletableFuture<Line.Outcome> pullFrom(int index, long until, Supplier<Want> want) {
    return lines.ask(
        index, () -> new Envelope(new Request.Pull(until, want.get())::write, Bodies.NONE));
  }

  /** Whether this client is a member under sync, and the open round is waiting for it. */
  public CompletableFuture<Boolean> isAwaited() {
    return pullFrom(0, clock, () -> Want.NOTHING)
        .thenApply(
            outcome -> outcome.answer().number() == clock && outcome.answer().version() == clock);
  }

  /**
   * Fetches the rounds after version {@code from}, for {@link #replay}. A member waits until the rounds before {@code until} have completed.
   * @return the version that the rounds lead to, or {@link Want#NONE} if a server no longer keeps them
   */
  public CompletableFuture<Long> follow(long from, long until) {
    return Lines.onEach(
            lines.count(), i -> pullFrom(i, until, () -> new Want(Want.Kind.ROUNDS, from)))
        .thenApply(
            outcomes ->
                outcomes.stream()
                    .mapToLong(
                        outcome ->
                            outcome.is(Reply.Status.OK)
                                ? Math.max(from, outcome.answer().version())
                                : Want.NONE)
                    .min()
                    .orElseThrow());
  }

  /** Decodes one of the rounds that {@link #follow} last fetched. */
  public Pushed replay(long version, Tensor out) {
    hauls.forEach(haul -> haul.deliver(version, out));
    return Pushed.of(
        null,
        version,
        Pushed.Roll.of(hauls.stream().flatMap(haul -> haul.verdict(version).stream()).toList()),
        Pushed.notesIn(hauls.get(0).verdict(version)));
  }

  /** Stores a blob on the first server; see {@link Request.Put}. */
  public CompletableFuture<?> put(long version, boolean snapshot, Frame handout) {
    return lines.ask(0, new Request.Put(version, snapshot), handout);
  }

  /** The result of a {@link Request.Get}. It has bytes only if its status is OK. */
  public record Handout(Reply.Status status, long version, @Nullable Frame bytes) {}

  public CompletableFuture<Handout> get(long version, boolean holds) {
    return lines
        .ask(0, new Request.Get(version, holds), Bodies.NONE)
        .thenApply(
            outcome ->
                new Handout(
                    outcome.answer().status(),
                    outcome.answer().version(),
                    outcome.is(Reply.Status.OK) ? hauls.get(0).takeHandout() : null));
  }

  /** Sends queued output. Call it after delivering network events. */
  public void react() {
    lines.react();
  }

  public void tick() {
    lines.tick();
  }

  /** Wraps an error found in a server's reply in an exception for the user. */
  public GroupLostException blame(RuntimeException fault) {
    return new GroupLostException(
        lines.call()
            + ": a server's reply is malformed ("
            + fault.getMessage()
            + "); this is a fault of gradwire or of the network, so please report it");
  }

  /** Closes the connections and releases all buffers. Pending and later calls fail with {@code cause}, unless the session had already failed. */
  public void close(RuntimeException cause) {
    lines.fail(cause);
    hauls.forEach(Haul::close);
    hauls.clear();
    if (encoder != null) {
      encoder.close();
      encoder = null;
    }
    kernels.close();
  }
}
