package io.gradwire.spark.internal;

import java.util.Iterator;
import java.util.NoSuchElementException;
import java.util.function.Supplier;

/**
 * Iterates over a partition's rows, and records whether reading them failed. That lets the task
 * distinguish a failure of Spark's input from one of the training function.
 */
final class PartitionIterator<T> implements Iterator<T> {
  private final scala.collection.Iterator<T> partition;

  /** Volatile, because a framework may prefetch rows on its own thread. */
  private volatile boolean failed;

  PartitionIterator(scala.collection.Iterator<T> partition) {
    this.partition = partition;
  }

  boolean hasFailed() {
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
          "the partition has no more rows; they can be read only once, so copy them to a list for"
              + " more epochs");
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
