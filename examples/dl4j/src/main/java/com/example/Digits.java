package com.example;

import static java.nio.charset.StandardCharsets.US_ASCII;

import java.io.IOException;
import java.io.InputStream;
import java.io.UncheckedIOException;
import java.util.List;
import java.util.stream.IntStream;
import java.util.zip.GZIPInputStream;

/**
 * Handwritten digits of 8 x 8 pixels, by E. Alpaydin and C. Kaynak. These are the 1,797 test images
 * of their "Optical Recognition of Handwritten Digits" in the UCI Machine Learning Repository, as
 * scikit-learn distributes them.
 */
record Digits(float[][] images, int[] labels) {
  static final int PIXELS = 64;
  static final int CLASSES = 10;

  /** Every fifth image is for testing, and the rest are for training. */
  static Digits load(boolean test) {
    try (InputStream in = new GZIPInputStream(Digits.class.getResourceAsStream("/digits.csv.gz"))) {
      List<String> lines = new String(in.readAllBytes(), US_ASCII).lines().toList();
      int[] rows = IntStream.range(0, lines.size()).filter(i -> (i % 5 == 0) == test).toArray();
      Digits digits = new Digits(new float[rows.length][PIXELS], new int[rows.length]);
      for (int i = 0; i < rows.length; i++) {
        String[] values = lines.get(rows[i]).split(",");
        for (int pixel = 0; pixel < PIXELS; pixel++) {
          digits.images[i][pixel] = Integer.parseInt(values[pixel]) / 8f - 1;
        }
        digits.labels[i] = Integer.parseInt(values[PIXELS]);
      }
      return digits;
    } catch (IOException e) {
      throw new UncheckedIOException(e);
    }
  }
}
