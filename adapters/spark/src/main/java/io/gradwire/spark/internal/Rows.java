package io.gradwire.spark.internal;

import java.util.Iterator;
import java.util.NoSuchElementException;
import java.util.function.Supplier;

/** A partition's rows, which tell a failure to read them from one of the function that reads. */
final class Rows<T> implements Iterator<T> {
  private final scala.collection.Iterator<T> partition;

  /** A framework may read ahead on a thread of its own. */
  private volatile boolean failed;

  Rows(scala.collection.Iterator<T> partition) {
    this.partition = partition;
  }

  boolean haveFailed() {
    return failed;
  }

  @Override
  public boolean hasNext() {
    return read(partition::hasNext);
  }

  @Override
  public T next() {
    if (!hasNext()) {
      throw new NoSuchElementException(
          "the partition has no more rows; they come once, so keep them in a list for more epochs");
    }
    return read(partition::next);
  }

  private <V> V read(Supplier<V> step) {
    try {
      return step.get();
    } catch (Exception e) {
      failed = true;
      throw e;
    }
  }
}
