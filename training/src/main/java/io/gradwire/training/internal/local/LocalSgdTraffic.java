package io.gradwire.training.internal.local;

import io.gradwire.internal.exchange.DenseExchange;

/**
 * Predicts the bytes that a worker sends in an exchange of local updates. It errs high: a real
 * model's large entries cluster, which shortens their indexes.
 *
 * @param elements the number of elements that go by top-k
 * @param exactBytes the size of the parts that are sent exactly
 */
record LocalSgdTraffic(long elements, long exactBytes, int workers, boolean owners) {
  /** A round's OPEN message and its acknowledgement. */
  private static final int ROUND_BYTES = 62;

  /** A chunk's message header, count and value levels. */
  private static final int CHUNK_BYTES = 40;

  /** What a Rice-coded index takes beyond log2(1 / density). */
  private static final double INDEX_BITS = 1.6;

  private int peers() {
    return Math.max(1, workers - 1);
  }

  /** What a dense all-reduce sends in a step. */
  double denseBytes() {
    return DenseExchange.bytesSent(Float.BYTES * elements + exactBytes, peers() + 1);
  }

  /** The bytes that no density can lower. */
  double fixedBytes() {
    double copies = owners ? 2.0 * peers() / (peers() + 1) : peers();
    double exact = exactBytes == 0 ? 0 : copies * (exactBytes + CHUNK_BYTES);
    return peers() * (ROUND_BYTES + (owners ? 2.0 : 1.0) * CHUNK_BYTES) + exact;
  }

  double bytes(double density, double mergedDensity, int bits) {
    double own = frameBytes(density, bits);
    return fixedBytes()
        + peers() * (owners ? (own + frameBytes(mergedDensity, bits)) / (peers() + 1) : own);
  }

  private double frameBytes(double density, int bits) {
    double indexBits = INDEX_BITS - StrictMath.log(density) / StrictMath.log(2);
    return elements * density * (indexBits + bits) / Byte.SIZE;
  }
}
