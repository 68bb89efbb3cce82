package io.gradwire.compress;

import java.nio.ByteBuffer;
import java.util.Map;

/**
 * A codec of your own, which specs can then name. List the class in {@code
 * META-INF/services/io.gradwire.compress.CodecProvider}, and put its jar on every worker's class
 * path. It needs a public constructor without arguments.
 *
 * <p>gradwire adds error feedback, headers, limits and checkpoints, and sends dense parts and
 * statistics itself. {@code io.gradwire.testkit.CodecContract} checks an implementation.
 */
public interface CodecProvider {
  /** The name in a spec: lower-case letters, digits, {@code -} and {@code _}. */
  String name();

  /**
   * Each option with its default, in lower case. gradwire adds {@code feedback=true}; list that
   * here only to make {@code false} the default.
   */
  default Map<String, String> options() {
    return Map.of();
  }

  /**
   * Makes the codec of one compressed part, which is not empty, on one worker.
   *
   * @param options all of them, as the spec gave them or else their defaults
   * @throws IllegalArgumentException if an option's value is wrong, saying what is allowed
   */
  Codec create(Map<String, String> options, Layout.Part part);

  /**
   * Encodes one part. One thread at a time calls it, and it keeps no array or buffer it is lent.
   */
  interface Codec {
    /** The most bytes that {@link #encode} writes. It is asked once. */
    int maxBytes();

    /**
     * Encodes one step. The step and the rank are the only source of randomness that survives a
     * restart, unless the codec saves its own.
     *
     * @param values the gradient plus the residual, all finite; the codec may overwrite them
     * @param out little-endian, with room for {@link #maxBytes}; its position ends the encoding
     */
    void encode(float[] values, long step, int rank, ByteBuffer out);

    /**
     * Decodes any worker's encoding, to its last byte. The values must be finite, and depend on the
     * bytes alone. The bytes may be damaged: check a count before allocating for it, and throw any
     * runtime exception to refuse them.
     *
     * @param values zeros at first
     */
    void decode(ByteBuffer in, float[] values);

    /** The most bytes that {@link #save} returns. It is asked once. */
    default int maxStateBytes() {
      return 0;
    }

    /** What {@link #encode} remembers from step to step, apart from gradwire's residual. */
    default byte[] save() {
      return new byte[0];
    }

    /** Takes up saved state in a new codec, or throws any runtime exception to refuse it. */
    default void restore(byte[] state) {}
  }
}
