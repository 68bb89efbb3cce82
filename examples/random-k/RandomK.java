package com.example;

import io.gradwire.compress.CodecProvider;
import io.gradwire.compress.Layout;
import java.nio.ByteBuffer;
import java.util.Map;
import java.util.Random;

/**
 * Random-k: cuts a part into k strata and sends one element of each, chosen at random. The indexes
 * follow from a seed, so an encoding is that seed and k values. gradwire keeps what is not sent.
 */
public final class RandomK implements CodecProvider {
  @Override
  public String name() {
    return "randomk";
  }

  @Override
  public Map<String, String> options() {
    return Map.of("density", "0.1");
  }

  @Override
  public Codec create(Map<String, String> options, Layout.Part part) {
    String text = options.get("density");
    double density = text.matches("\\d*\\.?\\d+") ? Double.parseDouble(text) : 0;
    if (density <= 0 || density > 1) {
      throw new IllegalArgumentException(
          "density is " + text + ", but must be above 0 and at most 1, such as 0.1");
    }
    return new Sampler((int) Math.ceil(density * part.length()), part.name().hashCode());
  }

  private static final class Sampler implements Codec {
    private final int k;

    /** The state: each encoding draws the next one's seed. */
    private long seed;

    Sampler(int k, long seed) {
      this.k = k;
      this.seed = seed;
    }

    private int index(int stratum, int length, Random random) {
      int start = (int) ((long) length * stratum / k);
      int end = (int) ((long) length * (stratum + 1) / k);
      return start + random.nextInt(end - start);
    }

    @Override
    public int maxBytes() {
      return Math.toIntExact(Long.BYTES + (long) Float.BYTES * k);
    }

    @Override
    public void encode(float[] values, long step, int rank, ByteBuffer out) {
      Random random = new Random(seed + rank);
      out.putLong(seed + rank);
      for (int stratum = 0; stratum < k; stratum++) {
        out.putFloat(values[index(stratum, values.length, random)]);
      }
      seed = random.nextLong();
    }

    @Override
    public void decode(ByteBuffer in, float[] values) {
      Random random = new Random(in.getLong());
      for (int stratum = 0; stratum < k; stratum++) {
        values[index(stratum, values.length, random)] = in.getFloat();
      }
    }

    @Override
    public int maxStateBytes() {
      return Long.BYTES;
    }

    @Override
    public byte[] save() {
      return ByteBuffer.allocate(Long.BYTES).putLong(seed).array();
    }

    @Override
    public void restore(byte[] state) {
      seed = ByteBuffer.wrap(state).getLong();
    }
  }
}
