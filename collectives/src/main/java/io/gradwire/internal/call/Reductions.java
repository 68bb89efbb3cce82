package io.gradwire.internal.call;

import static java.util.Objects.requireNonNull;

import io.gradwire.GroupLostException;
import io.gradwire.MismatchException;
import io.gradwire.compress.CheckpointException;
import io.gradwire.compress.Compression;
import io.gradwire.compress.Frame;
import io.gradwire.compress.Layout;
import io.gradwire.compress.internal.checkpoint.Checkpoint;
import io.gradwire.compress.internal.checkpoint.Contents;
import io.gradwire.compress.internal.codec.PartView;
import io.gradwire.compress.internal.kernel.KernelChoice;
import io.gradwire.internal.exchange.Call;
import io.gradwire.internal.exchange.Result;
import io.gradwire.internal.protocol.Estate;
import io.gradwire.internal.wire.Fields;
import io.gradwire.internal.wire.FrameSpool;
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

/** A worker's open reducers, by name. The join and leave protocols reach their models and residuals through it. */
public final class Reductions implements Estate {
  private static final Logger LOG = LoggerFactory.getLogger(Reductions.class);
  private static final String SNAPSHOT = "snapshot";

  private final KernelChoice kernels;
  private final Map<String, Reduction> open = new ConcurrentSkipListMap<>();

  /** On a joiner, the join tickets of the reducers that the program has not opened yet. */
  private final Map<String, byte[]> awaited = new HashMap<>();

  /** For each open or pending reducer, the ranks that have joined the group since its last round. */
  private final Map<String, SortedSet<Integer>> newcomers = new HashMap<>();

  private final FrameSpool spool = new FrameSpool();
  private final StaleWeights staleWeights = new StaleWeights();

  public Reductions(KernelChoice kernels) {
    this.kernels = kernels;
  }

  public StaleWeights staleWeights() {
    return staleWeights;
  }

  public Reduction open(
      String name, Layout layout, Compression compression, int rank, int worldSize) {
    // Two open reducers may be given the same name, but a round's signature must tell them apart.
    String unique = name;
    for (int twin = 2; open.containsKey(unique); twin++) {
      unique = name + " #" + twin;
    }
    Reduction reduction =
        new Reduction(
            unique,
            new Averaging(layout, compression, kernels, rank, worldSize),
            new FlushRounds(unique, layout, kernels, rank, worldSize),
            newcomersOf(unique));
    byte[] ticket = awaited.remove(unique);
    if (ticket != null) {
      reduction.arrive(ticket);
    }
    open.put(unique, reduction);
    staleWeights.opened(
        unique, PartView.of(layout, Layout.Kind.COMPRESSED, Layout.Kind.DENSE).length());
    return reduction;
  }

  private SortedSet<Integer> newcomersOf(String name) {
    return newcomers.computeIfAbsent(name, unused -> new TreeSet<>());
  }

  public boolean isOpen(Reduction reduction) {
    return open.get(reduction.name()) == reduction;
  }

  public void close(Reduction reduction) {
    if (open.remove(reduction.name(), reduction)) {
      newcomers.remove(reduction.name());
      staleWeights.closed(reduction.name());
      reduction.close();
    }
  }

  public void closeAll() {
    open.values().forEach(this::close);
  }

  private Reduction named(String name) {
    return requireNonNull(open.get(name));
  }

  private SharedModel model(String name) {
    return requireNonNull(named(name).model());
  }

  @Override
  public List<String> models() {
    return open.values().stream()
        .filter(each -> each.model() != null)
        .map(Reduction::name)
        .toList();
  }

  @Override
  public boolean hasModel(String name) {
    return open.containsKey(name) && named(name).model() != null;
  }

  @Override
  public boolean isLoopBehind() {
    return models().stream().anyMatch(name -> model(name).isLoopBehind());
  }

  @Override
  public Call describe(String model) {
    return model(model).describe();
  }

  @Override
  public boolean canSnapshot(String model) {
    return !hasModel(model) || model(model).canSave();
  }

  @Override
  public Frame snapshot(String model) {
    Contents contents = new Contents(SNAPSHOT);
    model(model).save(contents);
    return spool.write(contents);
  }

  @Override
  public void load(String model, Frame snapshot) {
    try (Checkpoint in =
        Checkpoint.of(snapshot, SNAPSHOT, "a member's snapshot of \"" + model + "\"")) {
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
  public void replay(String model, byte[] position, Result result) {
    named(model).replay(position, result);
  }

  @Override
  public Map<String, byte[]> ticket() {
    Map<String, byte[]> ticket = new TreeMap<>(awaited);
    open.forEach((name, reduction) -> ticket.put(name, reduction.ticket()));
    ticket.replaceAll(
        (name, entry) ->
            Fields.encode(
                out -> {
                  Fields.writeList(out, newcomersOf(name), out::writeIntLE);
                  Fields.writeBytes(out, entry);
                }));
    return ticket;
  }

  @Override
  public void arrive(Map<String, byte[]> entries) {
    Map<String, byte[]> ticket = new TreeMap<>();
    newcomers.values().forEach(Set::clear);
    entries.forEach(
        (name, entry) -> {
          Fields in = Fields.of(entry);
          newcomersOf(name).addAll(in.list(in::i32));
          ticket.put(name, in.bytes());
        });
    List<String> theirs =
        ticket.entrySet().stream()
            .filter(entry -> Reduction.hasModel(entry.getValue()))
            .map(Map.Entry::getKey)
            .sorted()
            .toList();
    if (!theirs.equals(models())) {
      throw new MismatchException(
          String.format(
              Locale.ROOT,
              "cannot join: the group trains the replicas %s and this worker has %s; a worker that"
                  + " joins must attach all its models before it makes any other call",
              theirs,
              models()));
    }
    staleWeights.joined(ticket.keySet().stream().filter(name -> !hasModel(name)).toList());
    awaited.clear();
    ticket.forEach(
        (name, entry) -> {
          if (open.containsKey(name)) {
            named(name).arrive(entry);
          } else {
            awaited.put(name, entry);
          }
        });
  }

  @Override
  public void forget() {
    open.values().forEach(Reduction::forget);
  }

  @Override
  public void finished(Result result) {
    List<Integer> joined = result.joined();
    if (!joined.isEmpty()) {
      newcomers.values().forEach(ranks -> ranks.addAll(joined));
    }
    for (Reduction reduction : open.values()) {
      reduction.state().setRounds(result.number() + 1);
    }
  }

  @Override
  public Map<String, Frame> bequest() {
    return residuals(model -> model == null || model.handsOverResiduals());
  }

  /** Serializes the residuals of the reducers whose model passes the filter, by reducer name. */
  public Map<String, Frame> residuals(Predicate<@Nullable SharedModel> wanted) {
    Map<String, Frame> residuals = new TreeMap<>();
    open.forEach(
        (name, reduction) -> {
          if (reduction.state().carriesOver() && wanted.test(reduction.model())) {
            reduction.state().takeBequests();
            residuals.put(
                name, spool.write(reduction.state().save(new Contents(ReducerState.KIND))));
          }
        });
    return residuals;
  }

  @Override
  public boolean inherit(String reducer, long leaversRounds, Frame residuals) {
    Reduction heir = open.get(reducer);
    if (heir == null) {
      LOG.warn(
          "Dropping the residual of \"{}\" that a leaving worker handed over, since no such reducer is open here",
          reducer);
    } else {
      heir.state().inherit(leaversRounds, residuals);
    }
    return heir != null;
  }

  @Override
  public long maxBytes() {
    return open.values().stream().mapToLong(Reduction::maxBytes).max().orElse(0);
  }
}
