package io.gradwire.training.internal;

import static java.util.Objects.requireNonNull;

import io.gradwire.compress.CheckpointException;
import io.gradwire.compress.internal.checkpoint.Checkpoint;
import io.gradwire.compress.internal.checkpoint.Contents;
import io.gradwire.internal.exchange.Call;
import io.gradwire.internal.exchange.Rounds;
import io.gradwire.internal.wire.Fields;
import io.gradwire.internal.wire.MalformedException;
import io.gradwire.training.internal.checkpoint.CheckpointFile;
import io.gradwire.training.internal.checkpoint.CheckpointFolder;
import io.gradwire.training.internal.checkpoint.CheckpointId;
import io.gradwire.training.internal.checkpoint.CheckpointInventory;
import io.gradwire.training.internal.checkpoint.RunLineage;
import java.nio.file.Path;
import java.security.SecureRandom;
import java.util.Collection;
import java.util.HashMap;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Locale;
import java.util.Map;
import java.util.Optional;
import java.util.TreeMap;
import java.util.stream.Collectors;
import java.util.stream.IntStream;
import org.jspecify.annotations.Nullable;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/** Performs one resume for {@link Checkpoints}: the members list their folders, choose a checkpoint, check its files and load them. Any rejection happens on every member, before anything has changed. */
final class CheckpointReader {
  private static final Logger LOG = LoggerFactory.getLogger(Checkpoints.class);
  private static final Call RESTORE = Call.of("restore");
  private static final String NAME = "checkpoint/name";
  private static final String JOB = "checkpoint/job";
  private static final int MAX_NAMED = 6;

  /** {@code next} is the lineage of the new attempt, which continues from the checkpoint. */
  record Restored(CheckpointInventory inventory, CheckpointId id, RunLineage next) {}

  private final Company world;
  private final CheckpointState state;
  private final CheckpointFolder folder;
  private final Map<CheckpointFile, Path> paths = new HashMap<>();
  private final Map<CheckpointFile, Checkpoint> open = new LinkedHashMap<>();

  CheckpointReader(Company world, CheckpointState state, CheckpointFolder folder) {
    this.world = world;
    this.state = state;
    this.folder = folder;
  }

  /** Adds the entries that identify a file: its name, job and lineage. */
  static void putHeader(Contents out, CheckpointFile file, String job, RunLineage lineage) {
    lineage.save(out.put(NAME, file.name()).put(JOB, job));
  }

  /** Decodes a lineage that a member has sent. */
  static RunLineage lineageIn(byte[] note) {
    return RunLineage.decode(note)
        .orElseThrow(
            () -> Rounds.blame("a member", new MalformedException("sent an impossible lineage")));
  }

  /** Returns empty if no rank has a checkpoint. */
  Optional<Restored> read() {
    world.together(RESTORE, () -> paths.putAll(state.list(folder)));
    Map<Integer, List<CheckpointFile>> listings = new TreeMap<>();
    world
        .gather(RESTORE, CheckpointFile.encode(paths.keySet()))
        .forEach((rank, note) -> listings.put(rank, CheckpointFile.decode(note)));
    CheckpointInventory inventory = new CheckpointInventory(listings, this::holdsModel);
    try {
      return inventory.choose().map(id -> load(inventory, id, listings.size()));
    } finally {
      open.values().forEach(Checkpoint::close);
    }
  }

  private boolean holdsModel(Collection<Integer> ranks, int members) {
    return state.isSharded()
        ? ranks.size() >= members
        : ranks.stream().map(this::stageOf).distinct().count() == state.stages();
  }

  private int stageOf(int rank) {
    return rank % state.stages();
  }

  private Restored load(CheckpointInventory inventory, CheckpointId id, int members) {
    refuse(inventory, inventory.ofOtherRuns(id), "of different runs");
    Map<CheckpointFile, Integer> heirs = heirs(inventory, id);
    Map<CheckpointFile, Integer> ofStage = new LinkedHashMap<>(heirs);
    ofStage.keySet().removeIf(file -> stageOf(file.rank()) != stageOf(world.rank()));
    List<CheckpointFile> own =
        ofStage.entrySet().stream()
            .filter(heir -> heir.getValue() == world.rank())
            .map(Map.Entry::getKey)
            .toList();
    List<CheckpointFile> wanted =
        own.isEmpty()
            ? ofStage.keySet().stream().filter(paths::containsKey).limit(1).toList()
            : own;
    world.together(RESTORE, () -> wanted.forEach(this::open));
    List<Integer> ranks = heirs.keySet().stream().map(CheckpointFile::rank).toList();
    requireModel(id, ranks);
    Checkpoint any = open.values().stream().findFirst().orElse(null);
    RunLineage next = agreeOnLineage(inventory, id, any);
    state.take(
        new CheckpointState.Found(
            folder.path(),
            id,
            ofStage,
            own.isEmpty() ? Map.of() : open,
            any,
            own.isEmpty() ? null : open.get(id.file(world.rank())),
            state.isWhole() ? 1 : (double) members / id.members()));
    if (world.members().indexOf(world.rank()) == 0) {
      report(inventory, id, ranks);
    }
    return new Restored(inventory, id, next);
  }

  /** Assigns each file to one member: the rank that saved it if that sees the file, or else another member of the same stage. */
  private Map<CheckpointFile, Integer> heirs(CheckpointInventory inventory, CheckpointId id) {
    Map<CheckpointFile, Integer> heirs = new LinkedHashMap<>();
    inventory
        .readers(id)
        .forEach(
            (rank, seenBy) -> {
              List<Integer> readers =
                  seenBy.stream().filter(member -> stageOf(member) == stageOf(rank)).toList();
              if (!readers.isEmpty()) {
                int turn = rank / state.stages() % readers.size();
                heirs.put(id.file(rank), readers.contains(rank) ? rank : readers.get(turn));
              }
            });
    return heirs;
  }

  private void open(CheckpointFile file) {
    Checkpoint in;
    try {
      in = Checkpoint.open(requireNonNull(paths.get(file)), state.kind());
    } catch (CheckpointException e) {
      throw new CheckpointException(
          e.getMessage()
              + " (to go back to the checkpoint before, remove the files of step "
              + file.id().step()
              + " on every machine)");
    }
    open.put(file, in);
    state.requireFit(file, in);
    if (!file.id().attempt().isKnown()) {
      return;
    }
    if (!in.text(NAME).equals(file.name())
        || !RunLineage.load(in).attempt().equals(file.id().attempt())) {
      throw in.refusal("it is not the file that its name says; give it its own name back");
    }
    if (!in.text(JOB).equals(world.job())) {
      throw in.refusal(
          String.format(
              Locale.ROOT,
              "the job \"%1$.300s\" saved it, and this is the job \"%2$s\"; give each job its own"
                  + " folder, or set GRADWIRE_JOB to \"%1$.300s\" to resume that job",
              Fields.printable(in.text(JOB)),
              world.job()));
    }
  }

  private void requireModel(CheckpointId id, List<Integer> ranks) {
    if (holdsModel(ranks, id.members())) {
      return;
    }
    String lack =
        state.isSharded()
            ? "a shard cannot be rebuilt, so bring every rank's file"
            : "give the workers of stages "
                + IntStream.range(0, state.stages())
                    .filter(stage -> ranks.stream().noneMatch(rank -> stageOf(rank) == stage))
                    .boxed()
                    .toList()
                + " their files";
    throw new CheckpointException(
        String.format(
            Locale.ROOT,
            "the checkpoint of step %1$d in %2$s has only the files of ranks %3$s, of %4$d; %5$s,"
                + " or remove the files of step %1$d",
            id.step(),
            folder.path(),
            ranks,
            id.members(),
            lack));
  }

  /** Agrees on the next attempt's lineage. The members that have opened a file send its lineage to the others; each member then draws a next attempt, and the lowest rank's is used. */
  private RunLineage agreeOnLineage(
      CheckpointInventory inventory, CheckpointId id, @Nullable Checkpoint any) {
    byte[] own = new byte[0];
    if (any != null) {
      own =
          (id.attempt().isKnown() ? RunLineage.load(any) : RunLineage.beginningWith(any)).encode();
    }
    RunLineage saved = firstOf(own);
    refuse(
        inventory, inventory.conflicts(id, saved), "that went different ways from an earlier one");
    return firstOf(saved.next(inventory.replacedBy(id), new SecureRandom().nextInt()).encode());
  }

  private RunLineage firstOf(byte[] own) {
    return world.gather(RESTORE, own).values().stream()
        .filter(note -> note.length > 0)
        .findFirst()
        .map(CheckpointReader::lineageIn)
        .orElseThrow(
            () ->
                new IllegalStateException(
                    "every rank that had read the checkpoint is lost; restore it again"));
  }

  private void refuse(CheckpointInventory inventory, List<CheckpointId> others, String how) {
    if (!others.isEmpty()) {
      List<CheckpointId> rest =
          inventory.checkpoints().stream().filter(id -> !others.contains(id)).toList();
      throw new CheckpointException(
          String.format(
              Locale.ROOT,
              "the ranks' folders (here %s) hold checkpoints %s: %s conflict with %s; move the files that this job should not resume from elsewhere",
              folder.path(),
              how,
              describe(inventory, rest),
              describe(inventory, others)));
    }
  }

  private static String describe(CheckpointInventory inventory, List<CheckpointId> ids) {
    return ids.stream()
        .limit(MAX_NAMED)
        .map(inventory::describe)
        .collect(Collectors.joining(" and "));
  }

  private void report(CheckpointInventory inventory, CheckpointId id, List<Integer> ranks) {
    LOG.info(
        "Resuming from step {} of {}, which {} ranks saved",
        id.step(),
        folder.path(),
        ranks.size());
    inventory.replacedBy(id).stream()
        .filter(other -> !other.equals(id))
        .forEach(other -> LOG.info("Not using {}, an unfinished save", inventory.describe(other)));
    if (ranks.size() < id.members()) {
      LOG.warn("Only the files of ranks {} are there, so the others' residuals are lost", ranks);
    }
  }
}
