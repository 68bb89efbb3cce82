package io.gradwire.internal.call;

import static java.util.Objects.requireNonNull;

import io.gradwire.MismatchException;
import io.gradwire.compress.Frame;
import io.gradwire.compress.Layout;
import io.gradwire.compress.internal.checkpoint.CheckpointWriter;
import io.gradwire.compress.internal.codec.CodecSpec;
import io.gradwire.compress.internal.codec.PartView;
import io.gradwire.compress.internal.kernel.KernelChoice;
import io.gradwire.internal.exchange.RoundResult;
import io.gradwire.internal.protocol.TransferableState;
import io.gradwire.internal.snapshot.SnapshotSize;
import io.gradwire.internal.wire.FrameSpool;
import io.gradwire.internal.wire.WireReader;
import io.netty.buffer.ByteBuf;
import java.util.HashMap;
import java.util.List;
import java.util.Locale;
import java.util.Map;
import java.util.Set;
import java.util.SortedSet;
import java.util.TreeMap;
import java.util.TreeSet;
import java.util.concurrent.ConcurrentSkipListMap;
import java.util.function.Predicate;
import org.jspecify.annotations.Nullable;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/**
 * A worker's open reducers, by name. The join and leave protocols reach their models and residuals
 * through it.
 */
public final class ReducerRegistry implements TransferableState {
  private static final Logger LOG = LoggerFactory.getLogger(ReducerRegistry.class);

  private final KernelChoice kernels;
  private final Map<String, ReducerCore> open = new ConcurrentSkipListMap<>();

  /** On a joiner, the join tickets of the reducers that the program has not opened yet. */
  private final Map<String, byte[]> pendingTickets = new HashMap<>();

  /**
   * For each open or pending reducer, the ranks that have joined the group since its last round.
   */
  private final Map<String, SortedSet<Integer>> newlyJoined = new HashMap<>();

  private final FrameSpool spool = new FrameSpool();
  private final StaleWeightGuard staleWeightGuard = new StaleWeightGuard();

  public ReducerRegistry(KernelChoice kernels) {
    this.kernels = kernels;
  }

  public StaleWeightGuard staleWeightGuard() {
    return staleWeightGuard;
  }

  public ReducerCore open(String name, Layout layout, CodecSpec spec, int rank, int worldSize) {
    // Two open reducers may be given the same name, but a round's signature must tell them apart.
    String unique = name;
    for (int suffix = 2; open.containsKey(unique); suffix++) {
      unique = name + " #" + suffix;
    }
    ReducerCore reducerCore =
        new ReducerCore(
            unique,
            new ReducerState(layout, spec, kernels, rank, worldSize),
            staleWeightGuard,
            newlyJoinedOf(unique));
    byte[] ticket = pendingTickets.remove(unique);
    if (ticket != null) {
      reducerCore.applyTicket(ticket);
    }
    open.put(unique, reducerCore);
    staleWeightGuard.onReducerOpened(
        unique, PartView.of(layout, Layout.Kind.COMPRESSED, Layout.Kind.DENSE).length());
    return reducerCore;
  }

  private SortedSet<Integer> newlyJoinedOf(String name) {
    return newlyJoined.computeIfAbsent(name, unused -> new TreeSet<>());
  }

  public boolean isOpen(ReducerCore reducerCore) {
    return open.get(reducerCore.name()) == reducerCore;
  }

  public void close(ReducerCore reducerCore) {
    if (open.remove(reducerCore.name(), reducerCore)) {
      newlyJoined.remove(reducerCore.name());
      staleWeightGuard.onReducerClosed(reducerCore.name());
      reducerCore.close();
    }
  }

  public void closeAll() {
    open.values().forEach(this::close);
  }

  private ReducerCore named(String name) {
    return requireNonNull(open.get(name));
  }

  @Override
  public List<String> models() {
    return open.values().stream()
        .filter(each -> each.model() != null)
        .map(ReducerCore::name)
        .toList();
  }

  @Override
  public @Nullable ReplicatedState model(String name) {
    ReducerCore reducerCore = open.get(name);
    return reducerCore == null ? null : reducerCore.model();
  }

  @Override
  public boolean isLoopBehind() {
    return open.values().stream()
        .map(ReducerCore::model)
        .anyMatch(model -> model != null && model.hasMissedEpochs());
  }

  @Override
  public byte[] position(String model) {
    return named(model).position();
  }

  @Override
  public void replay(String model, byte[] position, RoundResult result) {
    named(model).replay(position, result);
  }

  @Override
  public void writeTicket(ByteBuf out) {
    Map<String, byte[]> ticket = new TreeMap<>(pendingTickets);
    open.forEach((name, reducerCore) -> ticket.put(name, reducerCore.ticket()));
    WireReader.writeList(
        out,
        ticket.entrySet(),
        entry -> {
          WireReader.writeText(out, entry.getKey());
          WireReader.writeList(out, newlyJoinedOf(entry.getKey()), out::writeIntLE);
          WireReader.writeBytes(out, entry.getValue());
        });
  }

  @Override
  public void applyTicket(WireReader in) {
    Map<String, byte[]> ticket = new TreeMap<>();
    newlyJoined.values().forEach(Set::clear);
    for (int left = in.readInt(); left > 0; left--) {
      String name = in.readText();
      newlyJoinedOf(name).addAll(in.readList(in::readInt));
      ticket.put(name, in.readBytes());
    }
    List<String> groupModels =
        ticket.entrySet().stream()
            .filter(entry -> ReducerCore.hasModel(entry.getValue()))
            .map(Map.Entry::getKey)
            .toList();
    if (!groupModels.equals(models())) {
      throw new MismatchException(
          String.format(
              Locale.ROOT,
              "cannot join: the group trains the replicas %s and this worker has %s; a worker that"
                  + " joins must attach all its models before it makes any other call",
              groupModels,
              models()));
    }
    staleWeightGuard.onJoined(
        ticket.keySet().stream().filter(name -> model(name) == null).toList());
    pendingTickets.clear();
    ticket.forEach(
        (name, entry) -> {
          if (open.containsKey(name)) {
            named(name).applyTicket(entry);
          } else {
            pendingTickets.put(name, entry);
          }
        });
  }

  @Override
  public void dropResiduals() {
    open.values().forEach(ReducerCore::dropResiduals);
  }

  @Override
  public void onRoundFinished(RoundResult result) {
    List<Integer> joined = result.joinedRanks();
    if (!joined.isEmpty()) {
      newlyJoined.values().forEach(ranks -> ranks.addAll(joined));
    }
    for (ReducerCore reducerCore : open.values()) {
      reducerCore.state().setRounds(result.number() + 1);
    }
  }

  @Override
  public Map<String, Frame> exportResiduals() {
    return residuals(model -> model == null || model.handsOverResiduals());
  }

  /** Serializes the residuals of the reducers whose model passes the filter, by reducer name. */
  public Map<String, Frame> residuals(Predicate<@Nullable ReplicatedState> filter) {
    Map<String, Frame> residuals = new TreeMap<>();
    open.forEach(
        (name, reducerCore) -> {
          if (reducerCore.state().hasResiduals() && filter.test(reducerCore.model())) {
            reducerCore.state().applyHandovers();
            residuals.put(
                name,
                spool.write(reducerCore.state().save(new CheckpointWriter(ReducerState.KIND))));
          }
        });
    return residuals;
  }

  @Override
  public boolean acceptResiduals(String reducer, long leaverRounds, Frame residuals) {
    ReducerCore receiver = open.get(reducer);
    if (receiver == null) {
      LOG.warn(
          "Dropping the residual of \"{}\" that a leaving worker handed over, since no such reducer"
              + " is open here",
          reducer);
    } else {
      receiver.state().acceptHandover(leaverRounds, residuals);
    }
    return receiver != null;
  }

  @Override
  public SnapshotSize modelSize(String reducer) {
    ReducerCore core = open.get(reducer);
    return core == null ? SnapshotSize.EMPTY : core.modelSize();
  }

  @Override
  public long maxBytes() {
    return open.values().stream().mapToLong(ReducerCore::maxBytes).max().orElse(0);
  }
}
