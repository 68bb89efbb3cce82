package io.gradwire.dl4j.internal;

import io.gradwire.training.DataAssignment;
import java.util.Iterator;
import java.util.List;
import java.util.function.Function;
import org.jspecify.annotations.Nullable;
import org.nd4j.linalg.dataset.DataSet;
import org.nd4j.linalg.dataset.api.DataSetPreProcessor;
import org.nd4j.linalg.dataset.api.iterator.DataSetIterator;

/** A worker's assigned batches as a DL4J iterator. One pass over it is the rest of an epoch. */
public final class AssignedDataSetIterator implements DataSetIterator {
  private final DataAssignment data;
  private final Function<long[], DataSet> loader;
  private Iterator<long[]> batches;
  private @Nullable DataSetPreProcessor preProcessor;
  private boolean hadBatch;
  private boolean ranOut;
  private boolean skippedReset;

  public AssignedDataSetIterator(DataAssignment data, Function<long[], DataSet> loader) {
    this.data = data;
    this.loader = loader;
    batches = data.iterator();
  }

  @Override
  public boolean hasNext() {
    ranOut = !batches.hasNext();
    return !ranOut;
  }

  @Override
  public DataSet next() {
    long[] indexes = batches.next();
    hadBatch = true;
    DataSet batch = loader.apply(indexes);
    if (preProcessor != null) {
      // A batch may be a view of the whole data set, and a preprocessor works in place.
      batch = batch.copy();
      preProcessor.preProcess(batch);
    }
    return batch;
  }

  @Override
  public DataSet next(int examples) {
    throw new UnsupportedOperationException("the group decides each batch's size; call next()");
  }

  /**
   * {@code fit} resets an iterator that is empty at its start. If the epoch has simply had no batch
   * left for this worker, that reset must not start another, which may be one too many.
   */
  @Override
  public void reset() {
    skippedReset = ranOut && !hadBatch && !skippedReset;
    if (!skippedReset) {
      batches = data.iterator();
      hadBatch = false;
      ranOut = false;
    }
  }

  @Override
  public boolean resetSupported() {
    return true;
  }

  /** Each batch depends on the round before it, so DL4J must not fetch ahead. */
  @Override
  public boolean asyncSupported() {
    return false;
  }

  @Override
  public int batch() {
    return data.batchSize();
  }

  @Override
  public int inputColumns() {
    return loader.apply(new long[1]).numInputs();
  }

  @Override
  public int totalOutcomes() {
    return loader.apply(new long[1]).numOutcomes();
  }

  @Override
  public void setPreProcessor(@Nullable DataSetPreProcessor next) {
    preProcessor = next;
  }

  @Override
  public @Nullable DataSetPreProcessor getPreProcessor() {
    return preProcessor;
  }

  @Override
  public @Nullable List<String> getLabels() {
    return null;
  }
}
