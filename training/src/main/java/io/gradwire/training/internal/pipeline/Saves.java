package io.gradwire.training.internal.pipeline;

import io.gradwire.compress.CheckpointException;
import io.gradwire.compress.internal.checkpoint.Checkpoint;
import io.gradwire.compress.internal.checkpoint.Contents;
import io.gradwire.internal.exchange.Call;
import io.gradwire.internal.group.Member;
import io.gradwire.training.ActivationChannel;
import io.gradwire.training.internal.CheckpointFile;
import io.gradwire.training.internal.Checkpoints;
import io.gradwire.training.internal.SynchronousReplica;
import java.io.IOException;
import java.io.UncheckedIOException;
import java.nio.ByteBuffer;
import java.nio.file.Files;
import java.nio.file.LinkOption;
import java.nio.file.NoSuchFileException;
import java.nio.file.Path;
import java.security.SecureRandom;
import java.util.Arrays;
import java.util.Collections;
import java.util.HashSet;
import java.util.List;
import java.util.Locale;
import java.util.Map;
import java.util.Set;
import java.util.function.Predicate;
import java.util.regex.Matcher;
import java.util.regex.Pattern;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/**
 * A pipeline's checkpoints. Each save has a numbered folder, which gets a <i>seal</i> from every
 * worker once all have written their files. So one seal anywhere shows that a save is whole, and a
 * kill at any instant leaves all stages the same newest save.
 *
 * <pre>
 * save-000007/stage-1/step-000000300.rank-0.of-2.checkpoint   as a replica saves it
 * save-000007/stage-1/replica-0.in.buffers                    as a channel saves it
 * save-000007/stage-1/replica-0.mark                          a random number, the same in one save
 * save-000007/rank-1.seal
 * </pre>
 */
final class Saves {
  private static final Logger LOG = LoggerFactory.getLogger(Saves.class);
  private static final Pattern SAVE = Pattern.compile("save-(\\d{6,18})");
  private static final Pattern SEAL = Pattern.compile("rank-\\d{1,3}\\.seal");
  private static final String KIND = "pipeline";
  private static final String VERSION = "pipeline/version";
  private static final String STAGES = "pipeline/stages";
  private static final String MARK = "pipeline/mark";
  private static final long NONE = 0;

  /** The highest numbers of any save, and of a sealed one. */
  private record Newest(long begun, long sealed) {}

  private final Member all;
  private final Place place;
  private final SynchronousReplica replica;
  private final Map<String, ActivationChannel> ends;

  Saves(Member all, Place place, SynchronousReplica replica, Map<String, ActivationChannel> ends) {
    this.all = all;
    this.place = place;
    this.replica = replica;
    this.ends = ends;
  }

  void save(Path folder) {
    Call call = Call.of("save").with("step " + replica.step(), "save at the same step everywhere");
    Newest newest = survey(call, folder);
    long number = newest.begun + 1;
    Path save = path(folder, number);
    if (newest.begun > newest.sealed) {
      // What a failed save has left may hold the room that this one needs.
      prune(call, folder, old -> old > newest.sealed && old < number);
    }
    long mark = Collections.max(exchange(call, Set.of(new SecureRandom().nextLong())));
    Checkpoints.together(
        all,
        call,
        () -> {
          replica.save(stageIn(save));
          new Contents(KIND)
              .put(MARK, mark)
              .save(stageIn(save).resolve("replica-" + place.replica() + ".mark"));
          ends.forEach((name, end) -> end.save(buffersIn(save, name)));
        });
    Checkpoints.together(
        all,
        call,
        () ->
            new Contents(KIND)
                .put(VERSION, 1)
                .put(STAGES, place.stages())
                .save(save.resolve("rank-" + all.rank() + ".seal")));
    prune(call, folder, old -> old < number && old != newest.sealed);
  }

  /** Together, so that no worker lists a folder for its next call while another removes it. */
  private void prune(Call call, Path folder, Predicate<Long> unwanted) {
    Checkpoints.together(
        all,
        call,
        () -> numbers(folder).stream().filter(unwanted).forEach(old -> remove(path(folder, old))));
  }

  /** Returns false if no worker has a sealed save. */
  boolean resume(Path folder) {
    Call call = Call.of("restore");
    long number = survey(call, folder).sealed;
    if (number == NONE) {
      return false;
    }
    Path save = path(folder, number);
    try {
      Checkpoints.together(all, call, () -> seals(save).forEach(this::requireFit));
      Checkpoints.together(
          all,
          call,
          () -> {
            if (!replica.verify(stageIn(save))) {
              throw new CheckpointException(
                  stageIn(save) + " is missing or empty; copy it to this stage's workers");
            }
          });
      requireOneRun(call, save);
      // Buffers go first: whatever they hold, the activations are right.
      Checkpoints.together(all, call, () -> ends.forEach((name, end) -> load(save, name, end)));
    } catch (CheckpointException e) {
      throw new CheckpointException(
          e.getMessage() + " (for the save before, remove " + save + " on every machine)");
    }
    try {
      replica.restore(stageIn(save));
    } catch (CheckpointException | UncheckedIOException e) {
      // Other stages may have been restored, so this must end the pipeline.
      throw new IllegalStateException(save + " changed while it was read; resume again", e);
    }
    all.gather(
        call.with("step " + replica.step(), "restore the files of one run on every worker"),
        new byte[0]);
    return true;
  }

  /** Two runs can reach the same save and step, and a machine may have kept the other's. */
  private void requireOneRun(Call call, Path save) {
    Set<Long> own = new HashSet<>();
    Checkpoints.together(
        all,
        call,
        () ->
            CheckpointFile.entries(stageIn(save)).stream()
                .filter(file -> file.toString().endsWith(".mark"))
                .forEach(file -> own.add(markIn(file))));
    if (exchange(call, own).size() > 1) {
      throw new CheckpointException(
          save + " holds stages of different runs; give every machine the files of one run");
    }
  }

  private static long markIn(Path file) {
    try (Checkpoint in = Checkpoint.open(file, KIND)) {
      return in.number(MARK);
    }
  }

  /** Up to two of each worker's marks, which is enough to show that they differ. */
  private Set<Long> exchange(Call call, Set<Long> own) {
    ByteBuffer note = ByteBuffer.allocate(Math.min(2, own.size()) * Long.BYTES);
    own.stream().limit(2).forEach(note::putLong);
    Set<Long> marks = new HashSet<>();
    for (byte[] bytes : all.gather(call, note.array()).values()) {
      for (ByteBuffer theirs = ByteBuffer.wrap(bytes); theirs.remaining() >= Long.BYTES; ) {
        marks.add(theirs.getLong());
      }
    }
    return marks;
  }

  private void load(Path save, String name, ActivationChannel end) {
    Path file = buffersIn(save, name);
    if (Files.exists(file)) {
      end.restore(file);
    } else {
      LOG.warn("There is no {}, so those samples' activations are sent whole once", file);
    }
  }

  private void requireFit(Path seal) {
    try (Checkpoint in = Checkpoint.open(seal, KIND)) {
      if (in.number(VERSION) != 1) {
        throw in.refusal("the checkpoint is too new; use the version that saved it");
      }
      if (in.number(STAGES) != place.stages()) {
        throw in.refusal(
            String.format(
                Locale.ROOT,
                "it was saved by %d stages, and this pipeline has %d; split the model as it was",
                in.number(STAGES),
                place.stages()));
      }
    }
  }

  /** What the workers' folders hold between them. */
  private Newest survey(Call call, Path folder) {
    ByteBuffer note = ByteBuffer.allocate(2 * Long.BYTES);
    Checkpoints.together(
        all,
        call,
        () -> {
          List<Long> numbers = numbers(folder);
          note.putLong(numbers.stream().reduce(NONE, Math::max));
          note.putLong(
              numbers.stream()
                  .filter(number -> !seals(path(folder, number)).isEmpty())
                  .reduce(NONE, Math::max));
        });
    long begun = NONE;
    long sealed = NONE;
    for (byte[] bytes : all.gather(call, note.array()).values()) {
      ByteBuffer theirs = ByteBuffer.wrap(Arrays.copyOf(bytes, note.capacity()));
      begun = Math.max(begun, theirs.getLong());
      sealed = Math.max(sealed, theirs.getLong());
    }
    return new Newest(begun, sealed);
  }

  private static List<Long> numbers(Path folder) {
    return CheckpointFile.entries(folder).stream()
        .map(entry -> SAVE.matcher(String.valueOf(entry.getFileName())))
        .filter(Matcher::matches)
        .map(name -> Long.parseLong(name.group(1)))
        .toList();
  }

  private static List<Path> seals(Path save) {
    return CheckpointFile.entries(save).stream()
        .filter(entry -> SEAL.matcher(String.valueOf(entry.getFileName())).matches())
        .toList();
  }

  private static Path path(Path folder, long number) {
    return folder.resolve(String.format(Locale.ROOT, "save-%06d", number));
  }

  private Path stageIn(Path save) {
    return save.resolve("stage-" + place.stage());
  }

  private Path buffersIn(Path save, String end) {
    return stageIn(save).resolve("replica-" + place.replica() + "." + end + ".buffers");
  }

  /** Seals go first. Workers that share the folder do this at once, so any file may be gone. */
  private static void remove(Path save) {
    try {
      for (Path seal : seals(save)) {
        Files.deleteIfExists(seal);
      }
      removeTree(save);
    } catch (IOException | UncheckedIOException e) {
      if (Files.exists(save) && !(e.getCause() instanceof NoSuchFileException)) {
        LOG.warn("Cannot remove the old checkpoint {}: {}", save, e.toString());
      }
    }
  }

  private static void removeTree(Path path) throws IOException {
    if (Files.isDirectory(path, LinkOption.NOFOLLOW_LINKS)) {
      for (Path entry : CheckpointFile.entries(path)) {
        removeTree(entry);
      }
    }
    Files.deleteIfExists(path);
  }
}
