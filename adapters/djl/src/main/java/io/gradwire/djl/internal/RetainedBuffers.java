package io.gradwire.djl.internal;

import ai.djl.ndarray.NDArray;
import ai.djl.ndarray.NDScope;
import java.lang.reflect.Field;
import java.nio.ByteBuffer;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.IdentityHashMap;
import java.util.List;
import java.util.function.Supplier;
import org.jspecify.annotations.Nullable;

/**
 * Keeps the Java memory behind a forward pass's arrays until its backward pass has run.
 *
 * <p>For {@code x.mul(0.5f)}, DJL wraps the number's buffer in an array and closes that at once,
 * although PyTorch's graph still points into the buffer. A garbage collection before the backward
 * pass would then spoil the gradient. An {@link NDScope} is told of each new array while that still
 * has its buffer, and DJL has no other such hook.
 */
final class RetainedBuffers {
  private static final Field SCOPE_ARRAYS = Fields.named(NDScope.class, "resources");

  /** The fields in which an engine's arrays hold their buffers. */
  private static final ClassValue<List<Field>> BUFFER_FIELDS =
      new ClassValue<>() {
        @Override
        protected List<Field> computeValue(Class<?> type) {
          return Arrays.stream(type.getDeclaredFields())
              .filter(field -> field.getType() == ByteBuffer.class)
              .toList();
        }
      };

  private final List<@Nullable Object> buffers = new ArrayList<>();

  /** Does work on this thread, and keeps the buffers of the arrays that it makes. */
  <T> T during(Supplier<T> work) {
    try (NDScope scope = new NDScope()) {
      Fields.set(SCOPE_ARRAYS, scope, new Recorder());
      return work.get();
    }
  }

  void release() {
    buffers.clear();
  }

  /** Stays empty, so that the scope closes no array. */
  private final class Recorder extends IdentityHashMap<NDArray, NDArray> {
    @Override
    public @Nullable NDArray put(NDArray array, NDArray same) {
      BUFFER_FIELDS.get(array.getClass()).forEach(field -> buffers.add(Fields.get(field, array)));
      return null;
    }
  }
}
