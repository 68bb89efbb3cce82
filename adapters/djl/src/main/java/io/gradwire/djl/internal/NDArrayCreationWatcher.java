package io.gradwire.djl.internal;

import static java.util.Objects.requireNonNull;

import ai.djl.ndarray.NDArray;
import ai.djl.ndarray.NDScope;
import java.lang.reflect.Field;
import java.nio.ByteBuffer;
import java.util.ArrayDeque;
import java.util.Arrays;
import java.util.Deque;
import java.util.IdentityHashMap;
import java.util.List;
import java.util.Map;
import java.util.function.Consumer;
import org.jspecify.annotations.Nullable;

/**
 * Reports the Java memory behind each array that this thread makes, until it is closed there.
 *
 * <p>That memory must be kept until the backward pass. For {@code x.mul(0.5f)}, DJL wraps the
 * number's buffer in an array and closes that at once, although PyTorch's graph still points into
 * the buffer. A garbage collection would then spoil the gradient.
 *
 * <p>DJL tells the thread's innermost {@link NDScope} of each new array while that still has its
 * buffer, and has no other such hook. So this stands in for the thread's stack of scopes and passes
 * everything on, and the user's scopes work as before, inside it and around it.
 */
final class NDArrayCreationWatcher implements AutoCloseable {
  private static final Field SCOPE_ARRAYS = DjlReflection.findField(NDScope.class, "resources");

  @SuppressWarnings("unchecked")
  private static final ThreadLocal<Deque<NDScope>> STACKS =
      (ThreadLocal<Deque<NDScope>>)
          requireNonNull(
              DjlReflection.get(
                  DjlReflection.findField(NDScope.class, "SCOPE_STACK"), NDScope.class));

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

  private final Deque<NDScope> scopes = STACKS.get();
  private final NDScope innermost = new NDScope();
  private final Consumer<ByteBuffer> listener;
  private boolean closed;

  NDArrayCreationWatcher(Consumer<ByteBuffer> listener) {
    this.listener = listener;
    // Closing only takes the empty scope off the user's stack.
    innermost.close();
    DjlReflection.set(SCOPE_ARRAYS, innermost, new ForwardedArrays());
    STACKS.set(new ForwardedStack());
  }

  /** Watches may close in any order. */
  @Override
  public void close() {
    closed = true;
    while (STACKS.get() instanceof ForwardedStack top && top.watch().closed) {
      STACKS.set(top.watch().scopes);
    }
  }

  @SuppressWarnings("unchecked")
  private Map<NDArray, NDArray> arraysOfUsersScope() {
    return (Map<NDArray, NDArray>)
        requireNonNull(DjlReflection.get(SCOPE_ARRAYS, scopes.getLast()));
  }

  /** Has the methods that {@link NDScope} calls. */
  private final class ForwardedStack extends ArrayDeque<NDScope> {
    NDArrayCreationWatcher watch() {
      return NDArrayCreationWatcher.this;
    }

    @Override
    public boolean isEmpty() {
      return false;
    }

    @Override
    public NDScope getLast() {
      return innermost;
    }

    @Override
    public void addLast(NDScope scope) {
      scopes.addLast(scope);
    }

    @Override
    public boolean remove(Object scope) {
      return scopes.remove(scope);
    }
  }

  private final class ForwardedArrays extends IdentityHashMap<NDArray, NDArray> {
    @Override
    public @Nullable NDArray put(NDArray array, NDArray same) {
      for (Field field : BUFFER_FIELDS.get(array.getClass())) {
        if (!closed && DjlReflection.get(field, array) instanceof ByteBuffer buffer) {
          listener.accept(buffer);
        }
      }
      return scopes.isEmpty() ? null : arraysOfUsersScope().put(array, same);
    }

    @Override
    public @Nullable NDArray remove(Object array) {
      return scopes.isEmpty() ? null : arraysOfUsersScope().remove(array);
    }
  }
}
