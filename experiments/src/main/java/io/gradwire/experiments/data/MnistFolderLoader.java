package io.gradwire.experiments.data;

import java.io.IOException;
import java.io.UncheckedIOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.HashSet;
import java.util.List;
import java.util.Locale;
import java.util.Set;
import java.util.regex.Pattern;
import java.util.stream.IntStream;
import java.util.stream.Stream;
import org.jspecify.annotations.Nullable;

/** Loads a folder with the four files of MNIST, or of another data set in that format. */
public final class MnistFolderLoader {
  private static final int MAX_PIXELS = 1 << 18;

  /** Shifts and scales pixels so that those of the training set have mean 0 and variance 1. */
  private record Normalization(float mean, float deviation) {
    static Normalization of(byte[] pixels) {
      long sum = 0;
      long squares = 0;
      for (byte pixel : pixels) {
        int value = Byte.toUnsignedInt(pixel);
        sum += value;
        squares += (long) value * value;
      }
      double mean = (double) sum / pixels.length;
      double variance = (double) squares / pixels.length - mean * mean;
      return new Normalization((float) mean, variance > 0 ? (float) Math.sqrt(variance) : 1);
    }
  }

  private record Images(MnistIdxFile pixels, MnistIdxFile labels, Normalization normalization)
      implements ExampleSet.Source {
    ExampleSet examples() {
      return ExampleSet.all(this, pixels.count());
    }

    @Override
    public int features() {
      return pixels.width();
    }

    @Override
    public int label(int id) {
      return Byte.toUnsignedInt(labels.bytes()[id]);
    }

    @Override
    public void readFeatures(int id, float[] row) {
      for (int i = 0; i < row.length; i++) {
        row[i] =
            (Byte.toUnsignedInt(pixels.bytes()[id * row.length + i]) - normalization.mean)
                / normalization.deviation;
      }
    }
  }

  private MnistFolderLoader() {}

  public static ClassificationTask load(Path folder) {
    if (!Files.isDirectory(folder)) {
      throw new IllegalArgumentException(
          folder
              + (Files.exists(folder) ? " is not a folder" : " does not exist")
              + "; give the folder that holds the four IDX files");
    }
    Images training = read(folder, "train", "train", null);
    ExampleSet train = training.examples();
    ExampleSet test = read(folder, "t10k", "(t10k|test)", training.normalization).examples();
    if (train.source().features() != test.source().features()) {
      throw new IllegalArgumentException(
          String.format(
              Locale.ROOT,
              "the training images in %s have %d pixels but the test images have %d; use the files"
                  + " of one data set",
              folder,
              train.source().features(),
              test.source().features()));
    }
    int maxLabel =
        Stream.of(train, test)
            .flatMapToInt(set -> IntStream.of(set.ids()).map(set.source()::label))
            .max()
            .orElseThrow();
    return new ClassificationTask(
        "images in " + folder,
        train,
        test,
        Math.max(10, maxLabel + 1),
        List.of(1024, 1024),
        0.03,
        1200);
  }

  private static Images read(
      Path folder, String split, String splitPattern, @Nullable Normalization given) {
    MnistIdxFile pixels =
        MnistIdxFile.read(
            find(folder, splitPattern + ".images.idx3.ubyte", split + "-images-idx3-ubyte"));
    MnistIdxFile labels =
        MnistIdxFile.read(
            find(folder, splitPattern + ".labels.idx1.ubyte", split + "-labels-idx1-ubyte"));
    if (labels.width() != 1
        || labels.count() != pixels.count()
        || pixels.width() == 1
        || pixels.width() > MAX_PIXELS) {
      throw new IllegalArgumentException(
          String.format(
              Locale.ROOT,
              "%s holds %d items of %d bytes and %s holds %d of %d; they must be images of up to %d"
                  + " pixels, and one label for each",
              pixels.path(),
              pixels.count(),
              pixels.width(),
              labels.path(),
              labels.count(),
              labels.width(),
              MAX_PIXELS));
    }
    return new Images(pixels, labels, given == null ? Normalization.of(pixels.bytes()) : given);
  }

  /**
   * Finds one of the four files, preferring an unpacked copy to a gzipped one. The name may have a
   * prefix, as in data sets other than MNIST.
   */
  private static Path find(Path folder, String pattern, String standardName) {
    Pattern name = Pattern.compile("(?i)([^.].*[-_])?" + pattern + "(\\.gz)?");
    List<Path> found;
    try (Stream<Path> files = Files.list(folder)) {
      found =
          files
              .filter(
                  file ->
                      name.matcher(String.valueOf(file.getFileName())).matches()
                          && Files.isRegularFile(file))
              .sorted()
              .toList();
    } catch (IOException e) {
      throw new UncheckedIOException(
          "cannot list " + folder + " (" + e + "); check its permissions", e);
    }
    if (found.isEmpty()) {
      throw new IllegalArgumentException(
          folder
              + " has no "
              + standardName
              + " or "
              + standardName
              + ".gz; put all four IDX files there");
    }
    Set<String> dataSets = new HashSet<>();
    for (Path file : found) {
      dataSets.add(name.matcher(String.valueOf(file.getFileName())).replaceFirst("$1"));
    }
    if (dataSets.size() > 1) {
      throw new IllegalArgumentException(
          folder + " holds several data sets, " + found + "; give each its own folder");
    }
    return found.get(0);
  }
}
