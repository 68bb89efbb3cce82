package io.gradwire.experiments.train;

import static java.util.stream.Collectors.joining;

import io.gradwire.compress.internal.checkpoint.AtomicFile;
import io.gradwire.experiments.data.ExampleSet;
import java.io.IOException;
import java.io.UncheckedIOException;
import java.io.Writer;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.stream.IntStream;

/**
 * One process's file for {@code --sample-log}. After the line {@code samples N}, each line has a
 * batch's epoch, its step and its ids. A batch is written before it is trained on, so that a killed
 * worker's file has every batch that may have reached the group.
 */
final class SampleLog implements AutoCloseable {
  private final Path folder;
  private final Writer out;

  SampleLog(Path folder, int rank, int samples) {
    this.folder = folder;
    try {
      Files.createDirectories(folder);
      out = Files.newBufferedWriter(Files.createTempFile(folder, "rank-" + rank + ".", ".log"));
      out.write("samples " + samples + "\n");
    } catch (IOException e) {
      throw failure(folder, e);
    }
  }

  void add(long epoch, long step, ExampleSet batch) {
    String ids = IntStream.of(batch.ids()).mapToObj(Integer::toString).collect(joining(" "));
    try {
      out.write(epoch + " " + step + " " + ids + "\n");
      out.flush();
    } catch (IOException e) {
      throw failure(folder, e);
    }
  }

  @Override
  public void close() {
    try {
      out.close();
    } catch (IOException e) {
      throw failure(folder, e);
    }
  }

  private static UncheckedIOException failure(Path folder, IOException cause) {
    return new UncheckedIOException(
        "cannot write the sample log in "
            + folder
            + ": "
            + AtomicFile.describeFailure(cause)
            + "; give --sample-log a writable folder",
        cause);
  }
}
