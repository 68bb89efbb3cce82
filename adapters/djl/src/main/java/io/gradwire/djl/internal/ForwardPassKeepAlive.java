package io.gradwire.djl.internal;

import java.nio.ByteBuffer;
import java.util.ArrayList;
import java.util.List;
import java.util.function.Supplier;

/**
 * Keeps the Java memory behind a forward pass's arrays until its backward pass has run.
 *
 * <p>For {@code x.mul(0.5f)}, DJL wraps the number's buffer in an array and closes that at once,
 * although PyTorch's graph still points into the buffer. A garbage collection before the backward
 * pass would then spoil the gradient.
 */
final class ForwardPassKeepAlive {
  private final List<ByteBuffer> buffers = new ArrayList<>();

  /** Runs {@code work} on this thread, and retains the buffers of the arrays that it creates. */
  <T> T retainDuring(Supplier<T> work) {
    NewArrayWatch watch = new NewArrayWatch(buffers::add);
    try (watch) {
      return work.get();
    }
  }

  void release() {
    buffers.clear();
  }
}
