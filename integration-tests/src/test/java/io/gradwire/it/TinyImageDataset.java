package io.gradwire.it;

import java.io.IOException;
import java.io.OutputStream;
import java.nio.ByteBuffer;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.Random;
import java.util.stream.IntStream;
import java.util.zip.GZIPOutputStream;

/**
 * Writes a tiny data set of IDX files, in which an image's class determines which pixel is bright.
 */
final class TinyImageDataset {
  private TinyImageDataset() {}

  static void write(Path folder) throws IOException {
    write(folder, "train", 1000);
    write(folder, "t10k", 200);
  }

  private static void write(Path folder, String split, int count) throws IOException {
    Random random = new Random(count);
    ByteBuffer images =
        ByteBuffer.allocate(16 + 16 * count).putInt(0x803).putInt(count).putInt(4).putInt(4);
    ByteBuffer labels = ByteBuffer.allocate(8 + count).putInt(0x801).putInt(count);
    for (int i = 0; i < count; i++) {
      int label = random.nextInt(10);
      labels.put((byte) label);
      IntStream.range(0, 16)
          .forEach(pixel -> images.put((byte) (pixel == label ? 255 : random.nextInt(60))));
    }
    Files.write(folder.resolve(split + "-images-idx3-ubyte"), images.array());
    try (OutputStream out =
        new GZIPOutputStream(
            Files.newOutputStream(folder.resolve(split + "-labels-idx1-ubyte.gz")))) {
      out.write(labels.array());
    }
  }
}
