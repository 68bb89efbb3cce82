package io.gradwire.internal.call;

import static java.util.Objects.requireNonNull;

import io.gradwire.GroupLostException;
import io.gradwire.MismatchException;
import io.gradwire.compress.CheckpointException;
import io.gradwire.compress.Compression;
import io.gradwire.compress.Frame;
import io.gradwire.compress.Layout;
import io.gradwire.compress.internal.checkpoint.CheckpointEntryReader;
import io.gradwire.compress.internal.checkpoint.CheckpointWriter;
import io.gradwire.compress.internal.codec.PartView;
import io.gradwire.compress.internal.kernel.KernelChoice;
import io.gradwire.internal.exchange.CallSignature;
import io.gradwire.internal.exchange.RoundResult;
import io.gradwire.internal.protocol.TransferableState;
import io.gradwire.internal.wire.FrameSpool;
import io.gradwire.internal.wire.WireReader;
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
  private static final String SNAPSHOT = "snapshot";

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

  public ReducerCore open(
      String name, Layout layout, Compression compression, int rank, int worldSize) {
    // Two open reducers may be given the same name, but a round's signature must tell them apart.
    String unique = name;
    for (int suffix = 2; open.containsKey(unique); suffix++) {
      unique = name + " #" + suffix;
    }
    ReducerCore reducerCore =
        new ReducerCore(
            unique,
            new GradientAverager(layout, compression, kernels, rank, worldSize),
            new FlushRounds(unique, layout, kernels, rank, worldSize),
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

  private ReplicatedState model(String name) {
    return requireNonNull(named(name).model());
  }

  @Override
  public List<String> models() {
    return open.values().stream()
        .filter(each -> each.model() != null)
        .map(ReducerCore::name)
        .toList();
  }

  @Override
  public boolean hasModel(String name) {
    return open.containsKey(name) && named(name).model() != null;
  }

  @Override
  public boolean isLoopBehind() {
    return models().stream().anyMatch(name -> model(name).hasMissedEpochs());
  }

  @Override
  public CallSignature describe(String model) {
    return model(model).signature();
  }

  @Override
  public boolean canSnapshot(String model) {
    return !hasModel(model) || model(model).canSave();
  }

  @Override
  public Frame snapshot(String model) {
    CheckpointWriter writer = new CheckpointWriter(SNAPSHOT);
    model(model).save(writer);
    return spool.write(writer);
  }

  @Override
  public void load(String model, Frame snapshot) {
    try (CheckpointEntryReader in =
        CheckpointEntryReader.of(snapshot, SNAPSHOT, "a member's snapshot of \"" + model + "\"")) {
      model(model).load(in);
    } catch (CheckpointException e) {
      throw new GroupLostException("cannot join: " + e.getMessage());
    }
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
  public Map<String, byte[]> ticket() {
    Map<String, byte[]> ticket = new TreeMap<>(pendingTickets);
    open.forEach((name, reducerCore) -> ticket.put(name, reducerCore.ticket()));
    ticket.replaceAll(
        (name, entry) ->
            WireReader.encode(
                out -> {
                  WireReader.writeList(out, newlyJoinedOf(name), out::writeIntLE);
                  WireReader.writeBytes(out, entry);
                }));
    return ticket;
  }

  @Override
  public void applyTicket(Map<String, byte[]> entries) {
    Map<String, byte[]> ticket = new TreeMap<>();
    newlyJoined.values().forEach(Set::clear);
    entries.forEach(
        (name, entry) -> {
          WireReader in = WireReader.of(entry);
          newlyJoinedOf(name).addAll(in.readList(in::readInt));
          ticket.put(name, in.readBytes());
        });
    List<String> groupModels =
        ticket.entrySet().stream()
            .filter(entry -> ReducerCore.hasModel(entry.getValue()))
            .map(Map.Entry::getKey)
            .sorted()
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
    staleWeightGuard.onJoined(ticket.keySet().stream().filter(name -> !hasModel(name)).toList());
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
  public long maxBytes() {
    return open.values().stream().mapToLong(ReducerCore::maxBytes).max().orElse(0);
  }
}
