package io.gradwire.training.internal.pipeline;

import io.gradwire.compress.CheckpointException;
import io.gradwire.compress.internal.checkpoint.CheckpointEntryReader;
import io.gradwire.internal.exchange.CallSignature;
import io.gradwire.training.adapter.StageCoordinates;
import io.gradwire.training.internal.agreement.ReplicaGroup;
import io.gradwire.training.internal.checkpoint.CheckpointFileName;
import io.gradwire.training.internal.checkpoint.CheckpointFolder;
import io.gradwire.training.internal.checkpoint.CheckpointId;
import io.gradwire.training.internal.checkpoint.RunAttempt;
import java.nio.file.Path;
import java.util.HashMap;
import java.util.HashSet;
import java.util.List;
import java.util.Locale;
import java.util.Map;
import java.util.Set;
import java.util.regex.Matcher;
import java.util.regex.Pattern;

/**
 * Reads pipeline checkpoints in the first release's layout of numbered folders. A save's number is
 * used as the nonce of its attempt.
 *
 * <pre>
 * save-000007/stage-1/step-000000300.rank-0.of-2.checkpoint   as a replica saves it
 * save-000007/stage-1/replica-0.in.buffers                    as a channel saves it
 * save-000007/stage-1/replica-0.mark                          a random number, the same in one save
 * save-000007/rank-1.seal
 * </pre>
 *
 * <p>Marks and seals have the kind {@code pipeline}. A mark holds {@code pipeline/mark}, and a seal
 * {@code pipeline/version} (1) and {@code pipeline/stages}.
 */
record LegacyPipelineCheckpoints(Path folder, StageCoordinates coordinates) {
  private static final Pattern SAVE = Pattern.compile("save-(\\d{6,9})");
  private static final String KIND = "pipeline";

  /**
   * Lists the files under the names that the current layout would give them, with their real paths.
   */
  Map<CheckpointFileName, Path> list() {
    Map<CheckpointFileName, Path> files = new HashMap<>();
    for (Path save : CheckpointFolder.entries(folder)) {
      Matcher name = SAVE.matcher(String.valueOf(save.getFileName()));
      if (name.matches()) {
        list(save, new RunAttempt(0, 0, Integer.parseInt(name.group(1))), files);
      }
    }
    return files;
  }

  private void list(Path save, RunAttempt attempt, Map<CheckpointFileName, Path> files) {
    List<Path> seals = endingIn(".seal", save);
    for (Path seal : seals) {
      try (CheckpointEntryReader in = CheckpointEntryReader.open(seal, KIND)) {
        StageCheckpoint.requireStages(in, coordinates);
      }
    }
    for (int stage = 0; stage < coordinates.stages(); stage++) {
      CheckpointFolder stageFolder = new CheckpointFolder(save.resolve("stage-" + stage));
      for (CheckpointFileName file : stageFolder.list()) {
        CheckpointId id =
            new CheckpointId(attempt, file.id().step(), file.id().members() * coordinates.stages());
        files.put(id.file(file.rank() * coordinates.stages() + stage), stageFolder.resolve(file));
        seals.forEach(seal -> files.put(id.seal(), seal));
      }
    }
  }

  private static List<Path> endingIn(String ending, Path folder) {
    return CheckpointFolder.entries(folder).stream()
        .filter(entry -> entry.toString().endsWith(ending))
        .toList();
  }

  private Path ownStageFolder(CheckpointId id) {
    return folder
        .resolve(String.format(Locale.ROOT, "save-%06d", id.attempt().nonce()))
        .resolve("stage-" + coordinates.stage());
  }

  Path buffers(CheckpointId id, String end) {
    return ownStageFolder(id).resolve("replica-" + coordinates.replica() + "." + end + ".buffers");
  }

  /**
   * Checks that all stages' files come from one run. Two runs can reach the same save number and
   * step, and a machine may have kept the other run's files.
   */
  void requireOneRun(ReplicaGroup group, CheckpointId id) {
    CallSignature call = CallSignature.of("restore");
    Set<Long> marks = new HashSet<>();
    group.runOnAllRanks(
        call, () -> endingIn(".mark", ownStageFolder(id)).forEach(file -> marks.add(markIn(file))));
    if (!group.areAllEqual(call, marks)) {
      throw new CheckpointException(
          ownStageFolder(id).getParent()
              + " holds stages of different runs; give every machine the files of one run");
    }
  }

  private static long markIn(Path file) {
    try (CheckpointEntryReader in = CheckpointEntryReader.open(file, KIND)) {
      return in.number("pipeline/mark");
    }
  }
}
