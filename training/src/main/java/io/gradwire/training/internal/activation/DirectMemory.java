package io.gradwire.training.internal.activation;

import java.lang.invoke.MethodHandle;
import java.lang.invoke.MethodHandles;
import java.lang.invoke.MethodType;
import java.lang.reflect.Field;
import java.nio.ByteBuffer;
import org.jspecify.annotations.Nullable;

/**
 * Frees direct and mapped buffers at once, where the JVM has a way. Java 17 has no standard one.
 */
final class DirectMemory {
  private static final @Nullable MethodHandle CLEANER = findCleaner();

  private DirectMemory() {}

  private static @Nullable MethodHandle findCleaner() {
    // Later versions warn on standard error about this method.
    if (Runtime.version().feature() > 23) {
      return null;
    }
    try {
      Class<?> unsafe = Class.forName("sun.misc.Unsafe");
      Field instance = unsafe.getDeclaredField("theUnsafe");
      instance.setAccessible(true);
      return MethodHandles.publicLookup()
          .findVirtual(unsafe, "invokeCleaner", MethodType.methodType(void.class, ByteBuffer.class))
          .bindTo(instance.get(null));
    } catch (ReflectiveOperationException | RuntimeException e) {
      return null;
    }
  }

  /** Whether {@link #release} frees a buffer, rather than leaving it to the garbage collector. */
  static boolean canRelease() {
    return CLEANER != null;
  }

  /** Frees a buffer. Nothing may use it, or a view of it, afterwards. */
  static void release(ByteBuffer buffer) {
    if (CLEANER != null) {
      try {
        CLEANER.invokeExact(buffer);
      } catch (Throwable e) {
        throw new IllegalStateException("this JVM refused to free a buffer", e);
      }
    }
  }
}
