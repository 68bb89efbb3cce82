package io.gradwire.transport.internal;

import java.util.List;
import java.util.function.Function;

/** Holds one value for each {@link StreamId}. */
public final class PerStream<T> {
  private final List<T> values;

  public PerStream(Function<StreamId, T> factory) {
    values = StreamId.ALL.stream().map(factory).toList();
  }

  public T get(StreamId stream) {
    return values.get(stream.code);
  }

  /** Returns the values, from the stream with the highest priority to that with the lowest. */
  public List<T> all() {
    return values;
  }
}
