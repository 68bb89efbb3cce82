package io.gradwire.training.internal.job;

import io.gradwire.compress.internal.checkpoint.AtomicFile;
import io.gradwire.internal.exchange.CallSignature;
import io.gradwire.internal.group.GroupCommunicator;
import io.gradwire.training.adapter.TrainingLoop.Exporter;
import io.gradwire.training.internal.checkpoint.CheckpointFolder;
import java.io.FileOutputStream;
import java.io.IOException;
import java.io.UncheckedIOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.nio.file.StandardCopyOption;
import java.security.SecureRandom;
import java.util.Comparator;
import java.util.HexFormat;
import java.util.Optional;
import java.util.stream.Stream;
import org.jspecify.annotations.Nullable;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/**
 * Exports a finished model once. The leader writes a temporary folder and renames it, which fails
 * if the model is there already. So the model is whole or absent, and is its own record that the
 * job has finished. A machine that does not share the leader's folder keeps a marker file instead.
 */
final class ModelExport {
  private static final Logger LOG = LoggerFactory.getLogger(ModelExport.class);
  private static final CallSignature CALL = CallSignature.of("export");

  private final Path folder;
  private final Path target;
  private final Path marker;
  private final String temporaryPrefix;
  private @Nullable Path staged;
  private boolean exportedHere;

  ModelExport(Path folder, long epochs) {
    this.folder = folder;
    String name = "model-epoch-" + epochs;
    target = folder.resolve(name);
    marker = folder.resolve(name + ".exported-elsewhere");
    temporaryPrefix = "." + name + ".";
  }

  /** Whether this machine can see that the model has been exported. */
  boolean isDone() {
    return Files.isDirectory(target) || Files.exists(marker);
  }

  /** The file or folder that shows it. */
  Path evidence() {
    return Files.exists(marker) ? marker : target;
  }

  /** The model's folder, if this worker has exported it. */
  Optional<Path> result() {
    return exportedHere ? Optional.of(target) : Optional.empty();
  }

  /**
   * Every member calls it, and stays until one has seen the model, so that the next leader takes
   * over from one that is lost. A round between writing and renaming shows the leader that it has
   * not been evicted meanwhile.
   */
  void runTogether(GroupCommunicator world, Exporter exporter) throws IOException {
    try {
      while (world.gather(CALL, new byte[isDone() ? 1 : 0]).values().stream()
          .allMatch(message -> message.length == 0)) {
        if (world.leader() == world.rank()) {
          if (staged == null) {
            stage(exporter);
          } else {
            publish(staged);
          }
        }
      }
    } finally {
      discardStaged();
    }
    if (!isDone()) {
      Files.writeString(marker, "Another worker has exported the model into its own folder.\n");
    }
    // This tells the coordinator and the launcher that the job is finished. The others do not ask,
    // since an answer of false would count as a skipped export.
    if (world.leader() == world.rank()) {
      world.view().isLeader();
    }
  }

  /** Exports without the other workers, unless the model is there already. */
  void runAlone(Exporter exporter) throws IOException {
    try {
      if (!isDone()) {
        publish(stage(exporter));
      }
    } finally {
      discardStaged();
    }
  }

  private Path stage(Exporter exporter) throws IOException {
    String suffix = HexFormat.of().toHexDigits(new SecureRandom().nextLong()) + ".tmp";
    Path temporary = Files.createDirectories(folder.resolve(temporaryPrefix + suffix));
    staged = temporary;
    exporter.export(temporary);
    try (Stream<Path> entries = Files.walk(temporary)) {
      for (Path entry : entries.toList()) {
        if (Files.isDirectory(entry)) {
          AtomicFile.syncFolder(entry);
        } else if (Files.isWritable(entry)) {
          try (FileOutputStream file = new FileOutputStream(entry.toFile(), true)) {
            file.getFD().sync();
          }
        }
      }
    }
    return temporary;
  }

  private void publish(Path temporary) throws IOException {
    try {
      Files.move(temporary, target, StandardCopyOption.ATOMIC_MOVE);
    } catch (IOException e) {
      if (isDone()) {
        return;
      }
      throw e;
    }
    exportedHere = true;
    AtomicFile.syncFolder(folder);
    LOG.info("Exported the model to {}", target);
    CheckpointFolder.entries(folder).stream()
        .filter(entry -> String.valueOf(entry.getFileName()).startsWith(temporaryPrefix))
        .forEach(ModelExport::deleteTree);
  }

  private void discardStaged() {
    if (staged != null && Files.exists(staged)) {
      deleteTree(staged);
    }
  }

  private static void deleteTree(Path root) {
    try (Stream<Path> entries = Files.walk(root)) {
      for (Path entry : entries.sorted(Comparator.reverseOrder()).toList()) {
        Files.deleteIfExists(entry);
      }
    } catch (IOException | UncheckedIOException e) {
      LOG.warn("Cannot remove the unfinished export {}: {}", root, e.getMessage());
    }
  }
}
