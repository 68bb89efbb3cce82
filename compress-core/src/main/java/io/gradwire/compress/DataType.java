package io.gradwire.compress;

/** How a tensor stores an element. Arithmetic is always fp32. Later versions may add constants. */
public enum DataType {
  FLOAT32(4),
  FLOAT16(2),
  BFLOAT16(2);

  private final int bytes;

  DataType(int bytes) {
    this.bytes = bytes;
  }

  /** The size of one element in bytes. */
  public int bytes() {
    return bytes;
  }
}
