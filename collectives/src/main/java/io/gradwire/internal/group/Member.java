package io.gradwire.internal.group;

import static java.util.Objects.requireNonNull;

import io.gradwire.Communicator;
import io.gradwire.GroupLostException;
import io.gradwire.ReduceOp;
import io.gradwire.Round;
import io.gradwire.View;
import io.gradwire.compress.Compression;
import io.gradwire.compress.Frame;
import io.gradwire.compress.Layout;
import io.gradwire.compress.Tensor;
import io.gradwire.compress.internal.kernel.Kernels;
import io.gradwire.compress.internal.kernel.Weights;
import io.gradwire.compress.internal.tensor.SegmentedTensor;
import io.gradwire.internal.exchange.Call;
import io.gradwire.internal.exchange.DenseExchange;
import io.gradwire.internal.exchange.Exchange;
import io.gradwire.internal.exchange.FrameExchange;
import io.gradwire.internal.exchange.Offer;
import io.gradwire.internal.membership.Rendezvous;
import io.gradwire.internal.membership.Roster;
import io.gradwire.internal.settings.Settings;
import io.gradwire.transport.internal.Transport;
import io.gradwire.transport.internal.netty.Medium;
import io.gradwire.transport.internal.netty.NettyTransport;
import java.util.List;
import java.util.Objects;
import java.util.Set;
import java.util.concurrent.CopyOnWriteArrayList;
import java.util.function.Supplier;
import java.util.stream.Collectors;
import java.util.stream.IntStream;
import org.jspecify.annotations.Nullable;

/**
 * The one implementation of {@link Communicator}, with the extra calls that our own modules use.
 */
public final class Member implements Communicator {
  /** The most that a member may give to {@link #gather}. */
  private static final int MAX_NOTE_BYTES = 1 << 16;

  private record Place(int number, List<Integer> members, int index) implements View {}

  private final Settings settings;
  private final View view;
  private final Peers peers;
  private final Driver driver;
  private final Kernels kernels;
  private final List<Reducer> reducers = new CopyOnWriteArrayList<>();

  private Member(
      Settings settings,
      Kernels kernels,
      @Nullable Transport transport,
      Rendezvous rendezvous,
      Inbox inbox) {
    this.settings = settings;
    this.kernels = kernels;
    Roster roster = rendezvous.roster();
    peers = new Peers(transport, rendezvous);
    view = new Place(roster.view(), roster.ranks(), peers.indexOf(settings.rank()));
    driver = new Driver(roster, view.index(), peers, inbox, settings.callTimeout());
  }

  /** Forms the group on a medium. */
  public static Member join(Settings settings, Medium medium) {
    return join(settings, () -> new NettyTransport(settings.transport(), medium));
  }

  /** Forms the group on a transport, which is made only if there are peers. */
  public static Member join(Settings settings, Supplier<Transport> transports) {
    Kernels kernels = settings.kernels().open();
    Inbox inbox = new Inbox();
    if (settings.size() == 1) {
      return new Member(settings, kernels, null, Rendezvous.alone(), inbox);
    }
    Transport transport = transports.get();
    Member member = null;
    try {
      member =
          new Member(
              settings,
              kernels,
              transport,
              Rendezvous.form(settings, transport, inbox::listener),
              inbox);
      return member;
    } catch (InterruptedException e) {
      Thread.currentThread().interrupt();
      throw new GroupLostException(
          "the group did not form: this worker was interrupted while joining");
    } finally {
      if (member == null) {
        transport.close(Driver.LAST_WORDS);
        inbox.discard();
        kernels.close();
      }
    }
  }

  public static Member of(Communicator communicator) {
    if (requireNonNull(communicator, "communicator") instanceof Member member) {
      return member;
    }
    throw new IllegalArgumentException(
        communicator.getClass().getName()
            + " is not gradwire's communicator; pass the one that Communicator.builder() made");
  }

  public Settings settings() {
    return settings;
  }

  /** Whether calls can still succeed. */
  public boolean isIntact() {
    return driver.isIntact();
  }

  @Override
  public int rank() {
    return settings.rank();
  }

  @Override
  public int size() {
    return settings.size();
  }

  @Override
  public View view() {
    return view;
  }

  @Override
  public Round allReduce(Tensor tensor, ReduceOp op) {
    int members = view.members().size();
    Weights weights = Weights.sum(members, op == ReduceOp.MEAN ? members : 1);
    DenseExchange.Combiner combiner =
        switch (op) {
          case SUM, MEAN -> (offset, terms, out) -> kernels.sum(terms, weights, out);
          case MIN, MAX -> (offset, terms, out) -> kernels.extreme(terms, op == ReduceOp.MAX, out);
        };
    Call call =
        Call.of("allReduce").with("the operation " + op, "use the same ReduceOp on every rank");
    return exact(call, Offer.plain(0), tensor, combiner);
  }

  /** An all-reduce with one contributor, so that the root sends under two tensors for any N. */
  @Override
  public Round broadcast(Tensor tensor, int root) {
    if (!view.members().contains(root)) {
      throw new IllegalArgumentException(
          "the root is " + root + ", but the members are " + view.members());
    }
    return exact(
        Call.of("broadcast").with("the root " + root, "name the same root on every rank"),
        root == rank() ? Offer.plain(0) : Offer.NOTHING,
        tensor,
        (offset, terms, out) -> kernels.copy(terms.get(0), out));
  }

  private Round exact(Call call, Offer offer, Tensor tensor, DenseExchange.Combiner combiner) {
    SegmentedTensor.requireWritable(tensor);
    return driver.call(
        () -> {
          Stopwatch watch = new Stopwatch();
          Exchange exchange =
              new DenseExchange(
                  view.index(),
                  view.members().size(),
                  tensor,
                  kernels,
                  (offset, terms, out) ->
                      watch.decoding(() -> combiner.combine(offset, terms, out)));
          long bytes = offer.contributes() ? tensor.length() * tensor.dataType().bytes() : 0;
          return watch.finish(driver.run(call.with(tensor), offer, exchange), view, bytes);
        });
  }

  @Override
  public void barrier() {
    gather(Call.of("barrier"), new byte[0]);
  }

  /**
   * Gives every member every member's note, in the order of the view, once they agree on a call.
   */
  public List<byte[]> gather(Call call, byte[] note) {
    Objects.checkIndex(note.length, MAX_NOTE_BYTES + 1);
    int members = view.members().size();
    FrameExchange exchange =
        new FrameExchange(
            view.index(), FrameExchange.newFrames(members), Frame.of(note), MAX_NOTE_BYTES);
    driver.call(() -> driver.run(call, Offer.plain(note.length), exchange));
    return IntStream.range(0, members)
        .mapToObj(member -> exchange.frame(member).toByteArray())
        .toList();
  }

  @Override
  public Reducer reducer(String name, Layout layout, Compression compression) {
    requireNonNull(name, "name");
    return driver.call(
        () -> {
          // Two open reducers may share a name, but a round must tell them apart.
          Set<String> taken = reducers.stream().map(Reducer::name).collect(Collectors.toSet());
          String unique = name;
          for (int twin = 2; taken.contains(unique); twin++) {
            unique = name + " #" + twin;
          }
          Reducer reducer =
              new Reducer(
                  unique, layout, compression, settings.kernels(), view, driver, reducers::remove);
          reducers.add(reducer);
          return reducer;
        });
  }

  @Override
  public long bytesSent() {
    return peers.bytesSent();
  }

  @Override
  public void close() {
    driver.close();
    reducers.forEach(Reducer::close);
    kernels.close();
  }
}
