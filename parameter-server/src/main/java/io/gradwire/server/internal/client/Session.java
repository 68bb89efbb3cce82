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

/**
 * One client's use of one tensor. It makes one call at a time: {@link #begin} and then one of the
 * methods that return a future. One thread does all of it, and the futures are completed there.
 */
public final class Session {
  private final String name;
  final Post post;
  final LongSupplier stopwatch;
  final Lines lines;
  private final Kernels kernels;
  final List<Haul> hauls = new ArrayList<>();

  /** For each server, the version from before a push that it has not answered. */
  final long[] doubts;

  /** For each server, the version last pulled, plus this client's updates since. */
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

  /** {@code stopwatch} times the parts of a push, in nanoseconds. */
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
   * Starts a call's deadline. The verb opens its errors.
   *
   * @throws RuntimeException what ended the session, if it has ended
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

  /** Whether members were at work when the tensor was opened. */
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
   * Opens the tensor on the first server, and then on the others. So one client's values are taken
   * everywhere, unless it dies on the way.
   *
   * @return whether this client's were, for certain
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
              // A server that lacks a range of a tensor in use has lost it, and first values would
              // be wrong.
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

  /** Comes in place of {@link #open}. */
  public CompletableFuture<?> delete() {
    return new TensorDeletion(name, lines).run();
  }

  /**
   * Overwrites the tensor, while no client pushes. Of clients that last heard of the same version,
   * only one does so. The first server is first, so that whoever comes after a client that died on
   * the way has a later occasion.
   */
  public CompletableFuture<?> assign(@Nullable Tensor values, long updates) {
    long occasion = lines.get(0).seen;
    IntFunction<CompletableFuture<Line.Outcome>> on =
        index -> lines.ask(index, () -> assignment(index, values, updates, occasion));
    return on.apply(0).thenCompose(unused -> Lines.onEach(lines.count() - 1, i -> on.apply(i + 1)));
  }

  /** The servers that keep members. */
  int keepers() {
    return isSync() ? lines.count() : 1;
  }

  /** Becomes a member, and returns the round that it is first waited for in. */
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

  /** Becomes a member, and waits for the first workers. Returns whether it is one of them. */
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
              // The other servers do not wait for long for one that may still be at the muster.
              return enterFrom(1, true).thenApply(unused -> outcome.answer().flag());
            });
  }

  /** Ends the membership. */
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

  /** Returns the first server's answer. */
  public CompletableFuture<Reply.Answer> pull(Tensor out) {
    return fetch(true)
        .thenApply(
            outcomes -> {
              deliver(out);
              return outcomes.get(0).answer();
            });
  }

  /**
   * A member under sync gets the version of its clock from every server. If it has been dropped, it
   * enters again for that.
   */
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

  /** Whether this client is a member under sync, and the rounds are waiting for it. */
  public CompletableFuture<Boolean> isAwaited() {
    return pullFrom(0, clock, () -> Want.NOTHING)
        .thenApply(
            outcome -> outcome.answer().number() == clock && outcome.answer().version() == clock);
  }

  /**
   * Fetches the rounds after a version, for {@link #replay}. A member waits for those before {@code
   * until}.
   *
   * @return the version that they lead to, or {@link Want#NONE} if they are no longer kept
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

  /** Decodes one of the rounds that were last fetched. */
  public Pushed replay(long version, Tensor out) {
    hauls.forEach(haul -> haul.deliver(version, out));
    return Pushed.of(
        null,
        version,
        Pushed.Roll.of(hauls.stream().flatMap(haul -> haul.verdict(version).stream()).toList()),
        Pushed.notesIn(hauls.get(0).verdict(version)));
  }

  /** See {@link Request.Put}. */
  public CompletableFuture<?> put(long version, boolean snapshot, Frame handout) {
    return lines.ask(0, new Request.Put(version, snapshot), handout);
  }

  /** What a {@link Request.Get} brought. It has bytes if its status is OK. */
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

  /** Acts on what has been heard. */
  public void react() {
    lines.react();
  }

  public void tick() {
    lines.tick();
  }

  /** Words a fault that the client found in what its servers sent. */
  public GroupLostException blame(RuntimeException fault) {
    return new GroupLostException(
        lines.call()
            + ": a server's reply is bad ("
            + fault.getMessage()
            + "); this is a fault of gradwire or of the network, so please report it");
  }

  /**
   * Says goodbye and frees everything. A call that is waiting fails with the cause, and so do later
   * ones, unless there was an earlier.
   */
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
