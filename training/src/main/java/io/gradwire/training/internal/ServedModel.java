package io.gradwire.training.internal;

import io.gradwire.GradwireException;
import io.gradwire.MismatchException;
import io.gradwire.compress.Compression;
import io.gradwire.compress.Frame;
import io.gradwire.compress.Tensor;
import io.gradwire.compress.internal.checkpoint.Checkpoint;
import io.gradwire.compress.internal.checkpoint.Contents;
import io.gradwire.internal.exchange.Call;
import io.gradwire.internal.group.Gateway;
import io.gradwire.internal.settings.Settings;
import io.gradwire.server.internal.client.Encoder;
import io.gradwire.server.internal.client.Opening;
import io.gradwire.server.internal.client.Order;
import io.gradwire.server.internal.client.Pushed;
import io.gradwire.server.internal.client.ServerResiduals;
import io.gradwire.server.internal.client.Session;
import io.gradwire.server.internal.run.Client;
import io.gradwire.server.internal.run.Handle;
import io.gradwire.server.internal.terms.Codecs;
import io.gradwire.server.internal.terms.Consistency;
import io.gradwire.server.internal.terms.Declaration;
import io.gradwire.server.internal.terms.Rule;
import io.gradwire.server.internal.wire.Claim;
import io.gradwire.training.internal.checkpoint.RunLineage;
import java.nio.ByteBuffer;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.List;
import java.util.Locale;
import java.util.SortedMap;
import java.util.TreeSet;
import java.util.function.BooleanSupplier;
import java.util.function.Consumer;
import java.util.function.LongConsumer;
import java.util.function.Supplier;
import org.jspecify.annotations.Nullable;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/** A model's tensor on the parameter servers. It also provides barriers, gathers and broadcasts through the servers, since the workers that train this way have no links to each other. */
final class ServedModel implements Company {

  private static final Logger LOG = LoggerFactory.getLogger(ServedModel.class);
  private static final String HANDOUT = "handout";

  /** Marks residuals that are changes of the weights, which cannot be mixed with residuals of gradients. */
  private static final String OF_CHANGES = "replica/changes";

  /** Aborts work that only a member may do, when the servers have dropped this worker. */
  static final class Dropped extends RuntimeException {}

  private final Client client;
  private final Handle handle;
  private final String name;
  private final Gateway gateway;
  private final int rank;
  private final boolean pushesChanges;

  private List<Integer> members;
  private long version;
  private boolean amongFounders;

  /**
   * Opens the tensor, and creates it if this worker is the first.
   * @param values the initial weights, or null if the servers only average gradients
   */
  ServedModel(
      Gateway gateway, ModelState model, Compression pushes, Rule rule, @Nullable Tensor values) {
    Settings settings = gateway.settings();
    Consistency consistency = Consistency.parse(settings.servers().consistency());
    Call description = model.describe().with("a world of " + settings.size(), "");
    List<String> facts = new ArrayList<>(description.explanation());
    facts.add(String.format(Locale.ROOT, "details with the hash %016x", description.signature()));
    Declaration declaration =
        new Declaration(
            model.layout(), pushes, Codecs.mirror(pushes, consistency), consistency, rule, facts);
    this.gateway = gateway;
    rank = gateway.rank();
    pushesChanges = !consistency.isSync();
    members = List.of(rank);
    name = gateway.nextModel();
    client = Client.of(gateway);
    try {
      // As in an all-reduce, the initial weights are those of rank 0, unless it is late.
      long deferNs = values == null || rank == 0 ? 0 : settings.transport().peerTimeout().toNanos();
      long updates = values == null ? 0 : model.step() * settings.size();
      handle =
          client.open(
              name,
              new Opening(
                  declaration, values, updates, deferNs, settings.size(), settings.minMembers()));
    } catch (RuntimeException | Error e) {
      client.close();
      throw e;
    }
  }

  Handle handle() {
    return handle;
  }

  /** Opens another handle to the same tensor, whose calls do not wait for this handle's. */
  Handle beside() {
    return client.open(name, Opening.EXISTING);
  }

  /** The store for the lineage of the weights that the servers hold. */
  ServedLineage lineage(RunLineage first, BooleanSupplier keepsWeights) {
    return new ServedLineage(client, name, this, first, keepsWeights);
  }

  /** Waits for the workers that start the job. Returns true if this is one of them, and false if it joins later. */
  boolean found() {
    return handle.call("attach", Session::join);
  }

  @Override
  public Gateway gateway() {
    return gateway;
  }

  @Override
  public int rank() {
    return rank;
  }

  @Override
  public List<Integer> members() {
    return members;
  }

  /** Sets whether barriers leave out later joiners, which skip the start-up calls of the initial members. */
  void meetAmongFounders(boolean only) {
    amongFounders = only;
  }

  private Claim claim(boolean meets, Call call, byte[] note) {
    String text = String.join(", ", call.explanation());
    return new Claim(
        meets,
        amongFounders,
        text.length() <= Claim.MAX_TEXT_CHARS
            ? text
            : String.format(
                Locale.ROOT, "the call %s with the hash %016x", call.title(), call.signature()),
        note);
  }

  /** Pushes a gradient in a round, and overwrites {@code out} with the round's mean. */
  Pushed reduce(Call call, byte[] note, @Nullable Tensor gradient, double examples, Tensor out) {
    return together(new Order(gradient, examples, 0, claim(false, call, note), out, false));
  }

  /** Waits for every member to make the same call. */
  Pushed meet(Call call, byte[] note) {
    return together(new Order(null, 0, 0, claim(true, call, note), null, false));
  }

  private Pushed together(Order order) {
    Pushed pushed;
    try {
      pushed = handle.push(order);
    } catch (MismatchException e) {
      throw new MismatchException(
          e.getMessage()
              + "; make the same calls in the same order on every rank, and change weights and"
              + " learning rates on all alike");
    }
    if (pushed.notes().containsKey(rank)) {
      members = List.copyOf(new TreeSet<>(pushed.notes().keySet()));
      version = pushed.version();
    }
    return pushed;
  }

  /** Whether this worker was a member in a round or barrier. */
  boolean tookPartIn(Pushed pushed) {
    return pushed.dropped() == null && pushed.notes().containsKey(rank);
  }

  @Override
  public SortedMap<Integer, byte[]> gather(Call call, byte[] note) {
    Pushed met = meet(call, new Remark(Remark.Occasion.OTHER, new byte[0], note).encode());
    if (!tookPartIn(met)) {
      throw new Dropped();
    }
    return Remark.notesIn(met);
  }

  @Override
  public boolean broadcast(Tensor tensor, int root) {
    long label = version;
    if (rank == root) {
      Frame bytes = new Contents(HANDOUT).put(HANDOUT, tensor).toFrame();
      handle.call(
          "broadcast", session -> session.put(label, false, bytes).thenApply(unused -> true));
    }
    Call call = Call.of("broadcast");
    byte[] said = gather(call, ByteBuffer.allocate(Long.BYTES).putLong(label).array()).get(root);
    if (said == null || said.length != Long.BYTES) {
      return false;
    }
    boolean arrived = rank == root || fetch(Math.max(0, ByteBuffer.wrap(said).getLong()), tensor);
    return gather(call, new byte[arrived ? 0 : 1]).values().stream()
        .allMatch(note -> note.length == 0);
  }

  private boolean fetch(long label, Tensor tensor) {
    Frame bytes = handle.call("broadcast", session -> session.get(label, false)).bytes();
    if (bytes != null) {
      try (Checkpoint in = Checkpoint.of(bytes, HANDOUT, "another worker's tensor")) {
        in.read(HANDOUT, tensor);
      }
    }
    return bytes != null;
  }

  /** Overwrites what the servers hold, their residuals included. Every member calls it. */
  void reset(@Nullable Tensor values, long updates) {
    Call call = Call.of("reset the servers");
    int leader;
    do {
      leader = gather(call, new byte[0]).firstKey();
      if (leader == rank) {
        handle.call(
            "restore", session -> session.assign(values, updates).thenApply(unused -> true));
      }
    } while (!gather(call, new byte[0]).containsKey(leader));
  }

  /** Fails every worker with a mismatch, if the tensor still has fewer updates than these. */
  void stopGroup(long updates, String reason) {
    try {
      handle.call("resume", session -> session.abort(updates, reason).thenApply(unused -> true));
    } catch (GradwireException e) {
      LOG.debug("Rank {} cannot stop the group, which may have ended already", rank, e);
    }
  }

  void withEncoder(Consumer<Encoder> work) {
    handle.with(
        "checkpoint",
        session -> {
          work.accept(session.encoder());
          return true;
        });
  }

  /**
   * The residuals of this worker's pushes, and under sync its share of the servers' residuals.
   * @param mayWrite is checked just before the written file is moved into place
   * @param restarted receives the step count from which all members continue
   */
  WholeFiles.Residuals residuals(BooleanSupplier mayWrite, LongConsumer restarted) {
    return new WholeFiles.Residuals() {
      @Override
      public boolean write(Supplier<Contents> contents, Path file) {
        Contents all = contents.get();
        withEncoder(encoder -> encoder.save(all));
        if (pushesChanges) {
          all.put(OF_CHANGES, 1);
        } else {
          int member = members.indexOf(rank);
          handle
              .call("save", session -> ServerResiduals.fetch(session, member, members.size()))
              .save(all);
        }
        try {
          all.save(
              file,
              () -> {
                if (!mayWrite.getAsBoolean()) {
                  throw new Dropped();
                }
              });
          return true;
        } catch (Dropped e) {
          return false;
        }
      }

      @Override
      public boolean areIn(Checkpoint in) {
        return in.has(OF_CHANGES) == pushesChanges
            && handle.with("restore", session -> session.encoder().findsOwn(in));
      }

      @Override
      public void requireFit(Checkpoint in) {
        withEncoder(encoder -> encoder.requireFit(in));
      }

      @Override
      public long stepsIn(Checkpoint in) {
        return Encoder.stepsIn(in);
      }

      @Override
      public void restart(long steps) {
        withEncoder(encoder -> encoder.restart(steps));
        restarted.accept(steps);
      }

      @Override
      public void add(Checkpoint in, double scale) {
        withEncoder(encoder -> encoder.add(in, scale));
        handle.call(
            "restore", session -> ServerResiduals.restore(session, in).thenApply(unused -> true));
      }
    };
  }

  void close() {
    handle.close();
    client.close();
  }
}
