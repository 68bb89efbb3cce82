package io.gradwire.compress.internal.codec.sparse;

import static org.assertj.core.api.Assertions.assertThat;

import io.gradwire.compress.internal.frame.PagedFrame;
import io.gradwire.compress.internal.kernel.SparseVector;
import java.util.List;
import java.util.Random;
import java.util.TreeSet;
import java.util.stream.IntStream;
import org.junit.jupiter.api.Test;

class SparseSectionCodecTest {
  @Test
  void anyIndexesComeBackAndStayWithinTheBound() {
    for (int seed = 0; seed < 500; seed++) {
      Random random = new Random(seed);
      long length = 1 + (random.nextLong() >>> (10 + random.nextInt(54)));
      TreeSet<Long> indexes = new TreeSet<>(List.of(length - 1));
      for (int i = random.nextInt(400); i > 0; i--) {
        // Clusters at the start, and a few far apart.
        indexes.add(random.nextLong(length) >>> (random.nextBoolean() ? random.nextInt(50) : 0));
      }
      SparseVector written = new SparseVector();
      written.reset(indexes.size());
      indexes.forEach(index -> written.add(index, (float) random.nextGaussian()));
      SparseSectionCodec section = new SparseSectionCodec(length, 2 << random.nextInt(5));
      PagedFrame frame = new PagedFrame();
      frame.resize((section.maxBits(indexes.size()) + 7) / 8);

      BitWriter out = new BitWriter(frame, 0);
      section.write(written, indexes.size(), out);
      out.finish();
      SparseVector read = new SparseVector();
      BitReader in = new BitReader(frame, 0);
      section.read(in, indexes.size(), read);
      in.finish();

      assertThat(entries(read)).as("seed %d", seed).isEqualTo(entries(written));
    }
  }

  private static List<String> entries(SparseVector sparseVector) {
    return IntStream.range(0, sparseVector.size())
        .mapToObj(i -> sparseVector.index(i) + "=" + sparseVector.value(i))
        .toList();
  }
}
