package io.gradwire.experiments.data;

import static java.nio.charset.StandardCharsets.UTF_8;

import io.gradwire.compress.internal.checkpoint.AtomicFile;
import io.gradwire.transport.internal.trust.TextFile;
import java.io.IOException;
import java.io.InputStream;
import java.nio.ByteBuffer;
import java.nio.channels.FileChannel;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.List;
import java.util.Locale;
import java.util.Random;
import java.util.zip.CRC32;
import java.util.zip.GZIPInputStream;

/**
 * A text split into samples of equal length, for the language model. A sample's features are its
 * raw bytes, and its label is the next byte. The end of the text is held out for testing.
 */
public record TextDataset(String name, ExampleSet train, ExampleSet test) {
  /** From a longer text, this many evenly spaced samples are taken. */
  private static final int MAX_SAMPLES = 1 << 22;

  private static final int MAX_HELD_OUT = 512;
  private static final int SEGMENT_BITS = 30;
  private static final int DICTIONARY_BYTES = 12_000_000;

  /** A larger file is not decoded, since every worker would need a copy of it on its heap. */
  private static final int MAX_DECODED_BYTES = 64 << 20;

  /**
   * @param stride the distance from one sample's start to the next one's
   */
  private record Windows(List<ByteBuffer> segments, int features, long stride)
      implements ExampleSet.Source {
    @Override
    public int label(int id) {
      return at(id * stride + features);
    }

    @Override
    public void readFeatures(int id, float[] row) {
      for (int i = 0; i < features; i++) {
        row[i] = at(id * stride + i);
      }
    }

    private int at(long position) {
      ByteBuffer segment = segments.get((int) (position >> SEGMENT_BITS));
      return Byte.toUnsignedInt(segment.get((int) (position & ((1 << SEGMENT_BITS) - 1))));
    }
  }

  public static TextDataset wordNet(int context) {
    return splitIntoSamples(
        "WordNet definitions", List.of(ByteBuffer.wrap(WordNetDataset.text())), context);
  }

  /**
   * Reads the first 12 MB of a dictionary in the format of dictd, such as Debian's dict-gcide, and
   * shortens each run of blanks or of newlines to one.
   */
  public static TextDataset dictionary(Path file, int context) {
    try (InputStream in = new GZIPInputStream(Files.newInputStream(file))) {
      String text =
          new String(in.readNBytes(DICTIONARY_BYTES), UTF_8).replaceAll("([ \n])\\1+", "$1");
      return splitIntoSamples(
          file.toString(), List.of(ByteBuffer.wrap(text.getBytes(UTF_8))), context);
    } catch (IOException e) {
      throw new IllegalArgumentException(
          "cannot read the dictionary "
              + file
              + " ("
              + AtomicFile.describeFailure(e)
              + "); install Debian's dict-gcide, or name a gzipped text",
          e);
    }
  }

  /**
   * Reads a text as UTF-8 with LF, so that workers see the same bytes whichever system saved their
   * copy. A file of over 64 MiB is memory-mapped as it is, and must not change while in use.
   */
  public static TextDataset of(Path file, int context) {
    if (!Files.isRegularFile(file)) {
      String problem =
          Files.isDirectory(file)
              ? "is a folder"
              : Files.exists(file) ? "is a pipe or a device" : "does not exist";
      throw new IllegalArgumentException(
          file + " " + problem + "; a language model needs one file of text");
    }
    try {
      List<ByteBuffer> segments =
          Files.size(file) <= MAX_DECODED_BYTES ? List.of(decode(file)) : map(file);
      return splitIntoSamples(file.toString(), segments, context);
    } catch (IOException e) {
      throw new IllegalArgumentException(
          "cannot read " + file + " (" + e + "); give a file that you may read", e);
    }
  }

  private static ByteBuffer decode(Path file) throws IOException {
    String text = TextFile.decode(Files.readAllBytes(file));
    return ByteBuffer.wrap(text.replaceAll("\r\n?", "\n").getBytes(UTF_8));
  }

  private static List<ByteBuffer> map(Path file) throws IOException {
    List<ByteBuffer> segments = new ArrayList<>();
    try (FileChannel channel = FileChannel.open(file)) {
      long size = channel.size();
      for (long from = 0; from < size; from += 1L << SEGMENT_BITS) {
        segments.add(
            channel.map(
                FileChannel.MapMode.READ_ONLY, from, Math.min(1L << SEGMENT_BITS, size - from)));
      }
    }
    return segments;
  }

  private static TextDataset splitIntoSamples(String name, List<ByteBuffer> segments, int context) {
    long size = segments.stream().mapToLong(ByteBuffer::capacity).sum();
    int count = (int) Math.min(MAX_SAMPLES, (size - 1) / context);
    if (count < 2) {
      throw new IllegalArgumentException(
          String.format(
              Locale.ROOT,
              "%s holds %d bytes, but one sample to train on and one to test on take %d; give a"
                  + " longer text, or a shorter context",
              name,
              size,
              2 * context + 1));
    }
    long stride = count < MAX_SAMPLES ? context : (size - 1) / count;
    return holdOutTestSet(name, ExampleSet.all(new Windows(segments, context, stride), count));
  }

  private static TextDataset holdOutTestSet(String name, ExampleSet all) {
    int kept = all.size() - Math.max(1, Math.min(MAX_HELD_OUT, all.size() / 10));
    return new TextDataset(name, all.slice(0, kept), all.slice(kept, all.size()));
  }

  /** Returns this text with the end of its training set held out as the test set, for tuning. */
  public TextDataset withValidationSplit() {
    return holdOutTestSet(name + " (validation split)", train);
  }

  /**
   * Returns this text with a random subset of its training samples. The subset is the same in every
   * run.
   */
  public TextDataset limitedTo(int samples) {
    if (samples > train.size()) {
      throw new IllegalArgumentException(
          String.format(
              Locale.ROOT,
              "%s has %d samples to train on, not %d; ask for fewer, or give a longer text",
              name,
              train.size(),
              samples));
    }
    return new TextDataset(name, train.shuffled(new Random(0)).slice(0, samples), test);
  }

  /** A checksum of the test set, which distinguishes most texts without reading all of them. */
  public long checksum() {
    CRC32 checksum = new CRC32();
    float[] row = new float[test.source().features()];
    for (int id : test.ids()) {
      test.source().readFeatures(id, row);
      for (float value : row) {
        checksum.update((int) value);
      }
    }
    return checksum.getValue();
  }
}
