package io.gradwire.training.internal.checkpoint;

import static java.util.Objects.requireNonNull;

import io.gradwire.compress.CheckpointException;
import io.gradwire.compress.internal.checkpoint.CheckpointEntryReader;
import io.gradwire.compress.internal.checkpoint.CheckpointWriter;
import io.gradwire.internal.exchange.CallSignature;
import io.gradwire.internal.exchange.RoundRunner;
import io.gradwire.internal.wire.MalformedMessageException;
import io.gradwire.training.internal.agreement.ReplicaGroup;
import io.gradwire.transport.internal.ErrorText;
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

/**
 * Performs one resume for {@link GroupCheckpointer}: the members list their folders, choose a
 * checkpoint, check its files and load them. Any rejection happens on every member, before anything
 * has changed.
 */
public final class CheckpointRestorer {
  private static final Logger LOG = LoggerFactory.getLogger(GroupCheckpointer.class);
  private static final CallSignature RESTORE = CallSignature.of("restore");
  private static final String NAME = "checkpoint/name";
  private static final String JOB = "checkpoint/job";
  private static final int MAX_LISTED_IN_ERROR = 6;

  /** {@code next} is the lineage of the new attempt, which continues from the checkpoint. */
  record Restored(CheckpointInventory inventory, CheckpointId id, RunLineage next) {}

  private final ReplicaGroup world;
  private final CheckpointContents state;
  private final CheckpointFolder folder;
  private final Map<CheckpointFileName, Path> paths = new HashMap<>();
  private final Map<CheckpointFileName, CheckpointEntryReader> openFiles = new LinkedHashMap<>();

  CheckpointRestorer(ReplicaGroup world, CheckpointContents state, CheckpointFolder folder) {
    this.world = world;
    this.state = state;
    this.folder = folder;
  }

  /** Adds the entries that identify a file: its name, job and lineage. */
  static void putHeader(
      CheckpointWriter out, CheckpointFileName file, String job, RunLineage lineage) {
    lineage.save(out.put(NAME, file.name()).put(JOB, job));
  }

  /** Decodes a lineage that a member has sent. */
  public static RunLineage decodeLineage(byte[] message) {
    return RunLineage.decode(message)
        .orElseThrow(
            () ->
                RoundRunner.protocolError(
                    "a member", new MalformedMessageException("sent an impossible lineage")));
  }

  /** Returns empty if no rank has a checkpoint. */
  Optional<Restored> restore() {
    world.runOnAllRanks(RESTORE, () -> paths.putAll(state.list(folder)));
    Map<Integer, List<CheckpointFileName>> listings = new TreeMap<>();
    world
        .gather(RESTORE, CheckpointFileName.encode(paths.keySet()))
        .forEach((rank, message) -> listings.put(rank, CheckpointFileName.decode(message)));
    CheckpointInventory inventory = new CheckpointInventory(listings, this::holdsModel);
    try {
      return inventory.choose().map(id -> load(inventory, id, listings.size()));
    } finally {
      openFiles.values().forEach(CheckpointEntryReader::close);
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
    rejectIfAny(inventory, inventory.ofOtherRuns(id), "of different runs");
    Map<CheckpointFileName, Integer> readerByFile = assignReaders(inventory, id);
    Map<CheckpointFileName, Integer> stageFiles = new LinkedHashMap<>(readerByFile);
    stageFiles.keySet().removeIf(file -> stageOf(file.rank()) != stageOf(world.rank()));
    List<CheckpointFileName> assigned =
        stageFiles.entrySet().stream()
            .filter(reader -> reader.getValue() == world.rank())
            .map(Map.Entry::getKey)
            .toList();
    List<CheckpointFileName> wanted =
        assigned.isEmpty()
            ? stageFiles.keySet().stream().filter(paths::containsKey).limit(1).toList()
            : assigned;
    world.runOnAllRanks(RESTORE, () -> wanted.forEach(this::openAndCheck));
    List<Integer> ranks = readerByFile.keySet().stream().map(CheckpointFileName::rank).toList();
    requireModel(id, ranks);
    CheckpointEntryReader anyFile = openFiles.values().stream().findFirst().orElse(null);
    RunLineage next = agreeOnLineage(inventory, id, anyFile);
    state.load(
        new CheckpointContents.Selection(
            folder.path(),
            id,
            stageFiles,
            assigned.isEmpty() ? Map.of() : openFiles,
            anyFile,
            assigned.isEmpty() ? null : openFiles.get(id.file(world.rank())),
            state.isSingleFile() ? 1 : (double) members / id.members()));
    if (world.members().indexOf(world.rank()) == 0) {
      logResume(inventory, id, ranks);
    }
    return new Restored(inventory, id, next);
  }

  /**
   * Assigns each file to one member: the rank that saved it if that sees the file, or else another
   * member of the same stage.
   */
  private Map<CheckpointFileName, Integer> assignReaders(
      CheckpointInventory inventory, CheckpointId id) {
    Map<CheckpointFileName, Integer> readerByFile = new LinkedHashMap<>();
    inventory
        .readers(id)
        .forEach(
            (rank, seenBy) -> {
              List<Integer> candidates =
                  seenBy.stream().filter(member -> stageOf(member) == stageOf(rank)).toList();
              if (!candidates.isEmpty()) {
                int index = rank / state.stages() % candidates.size();
                readerByFile.put(
                    id.file(rank), candidates.contains(rank) ? rank : candidates.get(index));
              }
            });
    return readerByFile;
  }

  private void openAndCheck(CheckpointFileName file) {
    CheckpointEntryReader in;
    try {
      in = CheckpointEntryReader.open(requireNonNull(paths.get(file)), state.kind());
    } catch (CheckpointException e) {
      throw new CheckpointException(
          e.getMessage()
              + " (to go back to the checkpoint before, remove the files of step "
              + file.id().step()
              + " on every machine)");
    }
    openFiles.put(file, in);
    state.requireCompatible(file, in);
    if (!file.id().attempt().isKnown()) {
      return;
    }
    if (!in.text(NAME).equals(file.name())
        || !RunLineage.load(in).attempt().equals(file.id().attempt())) {
      throw in.error("it is not the file that its name says; give it its own name back");
    }
    if (!in.text(JOB).equals(world.job())) {
      throw in.error(
          String.format(
              Locale.ROOT,
              "the job \"%1$.300s\" saved it, and this is the job \"%2$s\"; give each job its own"
                  + " folder, or set GRADWIRE_JOB to \"%1$.300s\" to resume that job",
              ErrorText.printable(in.text(JOB)),
              world.job()));
    }
  }

  private void requireModel(CheckpointId id, List<Integer> ranks) {
    if (holdsModel(ranks, id.members())) {
      return;
    }
    String remedy =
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
            remedy));
  }

  /**
   * Agrees on the next attempt's lineage. The members that have opened a file send its lineage to
   * the others; each member then draws a next attempt, and the lowest rank's is used.
   */
  private RunLineage agreeOnLineage(
      CheckpointInventory inventory, CheckpointId id, @Nullable CheckpointEntryReader anyFile) {
    byte[] encoded = new byte[0];
    if (anyFile != null) {
      encoded =
          (id.attempt().isKnown() ? RunLineage.load(anyFile) : RunLineage.ofLegacyFile(anyFile))
              .encode();
    }
    RunLineage saved = gatherFirstLineage(encoded);
    rejectIfAny(inventory, inventory.conflicts(id, saved), "that diverged from an earlier one");
    return gatherFirstLineage(
        saved.next(inventory.replacedBy(id), new SecureRandom().nextInt()).encode());
  }

  private RunLineage gatherFirstLineage(byte[] encoded) {
    return world.gather(RESTORE, encoded).values().stream()
        .filter(message -> message.length > 0)
        .findFirst()
        .map(CheckpointRestorer::decodeLineage)
        .orElseThrow(
            () ->
                new IllegalStateException(
                    "every rank that had read the checkpoint is lost; restore it again"));
  }

  private void rejectIfAny(CheckpointInventory inventory, List<CheckpointId> others, String how) {
    if (!others.isEmpty()) {
      List<CheckpointId> rest =
          inventory.checkpoints().stream().filter(id -> !others.contains(id)).toList();
      throw new CheckpointException(
          String.format(
              Locale.ROOT,
              "the ranks' folders (here %s) hold checkpoints %s: %s conflict with %s; move the"
                  + " files that this job should not resume from elsewhere",
              folder.path(),
              how,
              describe(inventory, rest),
              describe(inventory, others)));
    }
  }

  private static String describe(CheckpointInventory inventory, List<CheckpointId> ids) {
    return ids.stream()
        .limit(MAX_LISTED_IN_ERROR)
        .map(inventory::describe)
        .collect(Collectors.joining(" and "));
  }

  private void logResume(CheckpointInventory inventory, CheckpointId id, List<Integer> ranks) {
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
