package io.gradwire.compress;

import java.nio.ByteBuffer;
import java.util.Map;

/**
 * Plugs in a custom codec, which a spec can then select by name. List the class in {@code
 * META-INF/services/io.gradwire.compress.CodecProvider}, and put its jar on every worker's class
 * path. It needs a public constructor without arguments.
 *
 * <p>gradwire adds error feedback, headers, size limits and checkpoints, and sends dense parts and
 * statistics itself. {@code io.gradwire.testkit.CodecContract} tests an implementation.
 */
public interface CodecProvider {
  /** The name in a spec: lower-case letters, digits, {@code -} and {@code _}. */
  String name();

  /**
   * The codec's options and their defaults, in lower case. gradwire adds the option {@code
   * feedback=true}; list it here only to make {@code false} the default.
   */
  default Map<String, String> options() {
    return Map.of();
  }

  /**
   * Creates the codec for one compressed part on one worker. The part is never empty.
   *
   * @param options every option, with its value from the spec or else its default
   * @throws IllegalArgumentException if an option's value is invalid; say what is allowed
   */
  Codec create(Map<String, String> options, Layout.Part part);

  /**
   * Encodes and decodes one part. gradwire calls it from one thread at a time. It must not keep an
   * array or buffer that is passed to it.
   */
  interface Codec {
    /** The maximum number of bytes that {@link #encode} writes. gradwire calls this once. */
    int maxBytes();

    /**
     * Encodes the values of one step. Seed any randomness from the step and the rank, or else save
     * the generator's state, so that a restarted worker produces the same bytes.
     *
     * @param values the gradient plus the residual, all finite; the codec may overwrite them
     * @param out little-endian, with room for {@link #maxBytes}; its position on return marks the
     *     end of the encoding
     */
    void encode(float[] values, long step, int rank, ByteBuffer out);

    /**
     * Decodes an encoding from any worker, and must consume all of its bytes. The values must be
     * finite and depend only on the bytes. The bytes may be damaged: check a count before
     * allocating for it, and throw any runtime exception to reject them.
     *
     * @param values receives the result; filled with zeros on entry
     */
    void decode(ByteBuffer in, float[] values);

    /** The maximum number of bytes that {@link #save} returns. gradwire calls this once. */
    default int maxStateBytes() {
      return 0;
    }

    /**
     * Returns the state that {@link #encode} keeps between steps, excluding gradwire's residual.
     */
    default byte[] save() {
      return new byte[0];
    }

    /** Loads saved state into a new codec. Throw any runtime exception to reject the state. */
    default void restore(byte[] state) {}
  }
}
