package io.gradwire.server.internal.serve;

import static java.util.Objects.requireNonNull;

import io.gradwire.compress.internal.kernel.KernelChoice;
import io.gradwire.internal.wire.MalformedException;
import io.gradwire.internal.wire.Network;
import io.gradwire.server.internal.state.Ledger;
import io.gradwire.server.internal.store.Journal;
import io.gradwire.server.internal.store.Store;
import io.gradwire.server.internal.terms.Declaration;
import io.gradwire.server.internal.terms.Range;
import io.gradwire.server.internal.wire.Reply;
import io.gradwire.server.internal.wire.Request;
import java.util.Collection;
import java.util.HashMap;
import java.util.LinkedHashMap;
import java.util.LinkedHashSet;
import java.util.List;
import java.util.Locale;
import java.util.Map;
import java.util.Optional;
import java.util.Set;
import org.jspecify.annotations.Nullable;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/** Holds a server's tensors by name, and opens, creates and deletes them within the server's limits. {@link Service} sends it the requests of clients that have not opened a tensor yet. */
final class Openings {
  private static final Logger LOG = LoggerFactory.getLogger(Openings.class);
  private static final String KEEP_STATE =
      "give each server a folder for its state, and start it on that one";

  private static final String AWAITS_VALUES = "waits for another client's initial values";

  private final Store store;
  private final Network network;
  private final Limits limits;
  private final KernelChoice kernels;
  private final Map<String, Shard> shards = new LinkedHashMap<>();

  /** For each tensor that is being created, the one client that was asked for the initial values. */
  private final Map<String, Founding> foundings = new HashMap<>();

  private final Set<Visit> waiting = new LinkedHashSet<>();
  private long bytes;

  private record Founding(Visit supplier, Ledger.Title title) {}

  Openings(Store store, Network network, Limits limits, KernelChoice kernels) {
    this.store = store;
    this.network = network;
    this.limits = limits;
    this.kernels = kernels;
    try {
      for (Journal journal : store.journals()) {
        Ledger ledger = Ledger.recover(journal, kernels, limits.rows(), this::readmit);
        String name = ledger.title().name();
        shards.put(name, new Shard(ledger, network, limits));
        LOG.info("Recovered \"{}\" at version {}", name, ledger.values().version());
      }
    } catch (RuntimeException | Error e) {
      close();
      throw e;
    }
  }

  private static long footprint(Ledger.Title title) {
    return title.declaration().footprint(title.range());
  }

  private void readmit(Ledger.Title title) {
    String excess = excess(title);
    if (!excess.isEmpty()) {
      throw new IllegalStateException("cannot recover the saved state, since the server " + excess);
    }
    bytes += footprint(title);
  }

  /** Returns the reason why the tensor does not fit within the limits, or an empty string if it fits. */
  private String excess(Ledger.Title title) {
    if (shards.size() + foundings.size() >= limits.tensors()) {
      return String.format(
          Locale.ROOT,
          "holds %d tensors, which is its limit; delete some, or raise its --max-tensors",
          limits.tensors());
    }
    long needed = footprint(title);
    return needed <= limits.bytes() - bytes
        ? ""
        : String.format(
            Locale.ROOT,
            "needs %d bytes of memory for its range of \"%s\", and has %d of its limit of %d left;"
                + " use more servers, or raise its heap and --max-bytes",
            needed,
            title.name(),
            limits.bytes() - bytes,
            limits.bytes());
  }

  Collection<Shard> shards() {
    return shards.values();
  }

  private @Nullable Founding foundingOf(Visit visit) {
    Founding founding = visit.open == null ? null : foundings.get(visit.open.name());
    return founding != null && founding.supplier.equals(visit) ? founding : null;
  }

  long maxBody(Visit visit, Request request) {
    Founding founding = foundingOf(visit);
    if (founding != null && request instanceof Request.Assign) {
      return founding.title.declaration().isReplaced() ? 0 : founding.title.range().bytes();
    } else if (visit.open == null
        && (request instanceof Request.Open || request instanceof Request.Delete)) {
      return request instanceof Request.Open ? Declaration.MAX_BYTES : 0;
    }
    throw new MalformedException("sent a request that is not allowed before a tensor is open");
  }

  void asked(Visit visit, Request request) {
    if (request instanceof Request.Open open) {
      visit.open = open;
    }
    waiting.add(visit);
  }

  /** Whether a client with no open tensor has sent no request for the peer timeout. */
  boolean isStalling(Visit visit) {
    return visit.shard == null && visit.isIdle() && visit.ageNs() > limits.peerTimeoutNs();
  }

  void ended(Visit visit) {
    Founding founding = foundingOf(visit);
    if (founding != null) {
      foundings.remove(founding.title.name());
      bytes -= footprint(founding.title);
    }
  }

  void advance() {
    // Create and delete first, so that the open requests that wait for a tensor need only one pass.
    for (Visit visit : List.copyOf(waiting)) {
      if (visit.waiting() instanceof Request.Assign assign) {
        create(visit, assign);
      } else if (visit.waiting() instanceof Request.Delete delete) {
        long life = delete(delete);
        visit.answer(new Reply.Answer(Reply.Status.OK, 0, 0, false, life, 0, Reply.Errand.NONE));
      }
    }
    for (Visit visit : List.copyOf(waiting)) {
      if (visit.waiting() instanceof Request.Open open) {
        open(visit, open);
      }
    }
    waiting.removeIf(visit -> visit.waiting() == null);
  }

  private void open(Visit visit, Request.Open open) {
    Shard shard = shards.get(open.name());
    if (shard != null) {
      join(visit, open, shard);
    } else if (!open.creates() || visit.body().size() == 0) {
      if (open.life() == 0) {
        visit.refuse(Reply.Status.MISSING, "has no such tensor; init it first");
      } else if (mayCome(visit, open)) {
        visit.tell(AWAITS_VALUES);
      } else {
        visit.refuse(
            Reply.Status.LOST,
            "no longer has the tensor: it was deleted, or the server was restarted without its"
                + " state; "
                + KEEP_STATE);
      }
    } else if (mayCome(visit, open)) {
      visit.tell(AWAITS_VALUES);
    } else {
      declared(visit)
          .ifPresent(
              declaration ->
                  invite(
                      visit,
                      new Ledger.Title(
                          open.name(),
                          open.index(),
                          open.count(),
                          open.life() == 0 ? network.newIncarnation() | 1 : open.life(),
                          declaration)));
    }
  }

  /** Whether another client may be about to create the tensor. */
  private boolean mayCome(Visit visit, Request.Open open) {
    return foundings.containsKey(open.name()) || visit.ageNs() < open.deferNs();
  }

  private static Optional<Declaration> declared(Visit visit) {
    try {
      return Optional.of(Declaration.decode(visit.body().toByteArray()));
    } catch (IllegalArgumentException | MalformedException e) {
      visit.refuse(Reply.Status.MISMATCH, "cannot take this tensor: " + e.getMessage());
      return Optional.empty();
    }
  }

  private void invite(Visit visit, Ledger.Title title) {
    String excess = excess(title);
    if (excess.isEmpty()) {
      foundings.put(title.name(), new Founding(visit, title));
      bytes += footprint(title);
      visit.answer(Reply.Answer.of(Reply.Status.WANTED));
    } else {
      visit.refuse(Reply.Status.FULL, excess);
    }
  }

  /** Checks that a request's body is empty or has the size of the range in fp32. Otherwise refuses the client and returns false. */
  static boolean holdsValues(Visit visit, Range range) {
    boolean fits = visit.body().size() == 0 || visit.body().size() == range.bytes();
    if (!fits) {
      visit.refuse(
          Reply.Status.BROKE,
          "got " + visit.body().size() + " bytes for a range of " + range.bytes());
    }
    return fits;
  }

  private void create(Visit visit, Request.Assign assign) {
    Ledger.Title title = requireNonNull(foundingOf(visit)).title;
    if (!holdsValues(visit, title.range())) {
      return;
    }
    Ledger ledger;
    try {
      ledger = new Ledger(title, store.create(title.name()), kernels, limits.rows());
    } catch (IllegalArgumentException e) {
      visit.refuse(Reply.Status.MISMATCH, "cannot take this tensor: " + e.getMessage());
      return;
    }
    ledger.assign(visit.body(), assign.updates(), true);
    foundings.remove(title.name());
    Shard shard = new Shard(ledger, network, limits);
    shards.put(title.name(), shard);
    LOG.info(
        "Holding {} elements of \"{}\" under {} and {}",
        title.range().length(),
        title.name(),
        title.declaration().consistency(),
        title.declaration().rule());
    shard.welcome(visit, false);
  }

  private void join(Visit visit, Request.Open open, Shard shard) {
    Ledger ledger = shard.ledger();
    Ledger.Title title = ledger.title();
    if (open.index() != title.index() || open.count() != title.count()) {
      visit.refuse(
          Reply.Status.MISMATCH,
          String.format(
              Locale.ROOT,
              "is server %d of %d for this tensor, but this worker lists it as %d of %d; give every"
                  + " worker the same servers in the same order",
              title.index(),
              title.count(),
              open.index(),
              open.count()));
    } else if (poses(visit, shard)) {
      visit.refuse(
          Reply.Status.MISMATCH,
          String.format(
              Locale.ROOT,
              "has a worker with another key as rank %d; give each worker its own RANK",
              open.rank()));
    } else if (open.life() != 0 && open.life() != title.life()) {
      visit.refuse(
          Reply.Status.LOST,
          "has another tensor of this name than the client or its first server knows; delete the"
              + " tensor everywhere, or "
              + KEEP_STATE);
    } else if (open.seen() > ledger.values().version()) {
      visit.refuse(
          Reply.Status.LOST,
          String.format(
              Locale.ROOT,
              "has gone back from version %d to %d; %s",
              open.seen(),
              ledger.values().version(),
              KEEP_STATE));
    } else if (ledger.roll().mayHaveForgotten(visit.id, open.doubt())) {
      visit.refuse(
          Reply.Status.LOST,
          String.format(
              Locale.ROOT,
              "cannot tell whether it applied this client's last push, since %d other clients have since disconnected without closing",
              limits.rows()));
    } else if (visit.body().size() == 0) {
      shard.welcome(visit, open.life() == 0);
    } else {
      declared(visit)
          .ifPresent(
              theirs ->
                  title
                      .declaration()
                      .differenceFrom(theirs)
                      .ifPresentOrElse(
                          difference ->
                              visit.refuse(
                                  Reply.Status.MISMATCH,
                                  difference
                                      + "; configure every worker alike, and start a new job on"
                                      + " empty servers"),
                          () -> shard.welcome(visit, false)));
    }
  }

  /** Whether a client with another key already uses this rank. This is checked only for a replica's tensor, the only kind with extra settings. Other clients need no ranks, and may share one. */
  private static boolean poses(Visit visit, Shard shard) {
    return !shard.ledger().title().declaration().facts().isEmpty()
        && shard.visits().stream()
            .anyMatch(other -> other.rank() == visit.rank() && !other.key().equals(visit.key()));
  }

  /** Deletes the named tensor if its ID matches. Returns the ID of the tensor that had the name, or 0. */
  private long delete(Request.Delete request) {
    Shard shard = shards.get(request.name());
    if (shard == null) {
      return 0;
    }
    long life = shard.ledger().title().life();
    if (life == request.life()) {
      shards.remove(request.name());
      for (Visit visit : shard.visits()) {
        visit.shard = null;
        visit.refuse(Reply.Status.LOST, "has deleted the tensor at a client's request");
      }
      shard.close();
      shard.ledger().delete();
      bytes -= footprint(shard.ledger().title());
    }
    return life;
  }

  boolean holds(Shard shard) {
    return shard.equals(shards.get(shard.ledger().title().name()));
  }

  void close() {
    for (Shard shard : shards.values()) {
      shard.close();
      shard.ledger().close();
    }
    shards.clear();
  }
}
