package io.gradwire.djl.internal;

import ai.djl.training.dataset.RandomAccessDataset;
import ai.djl.training.dataset.Sampler;
import io.gradwire.training.DataAssignment;
import java.util.Iterator;
import java.util.List;
import java.util.Locale;
import java.util.stream.LongStream;

/** A worker's assigned batches as a DJL sampler. One pass over it is the rest of an epoch. */
public record AssignedSampler(DataAssignment data) implements Sampler {

  @Override
  public Iterator<List<Long>> sample(RandomAccessDataset dataset) {
    if (dataset.size() != data.size()) {
      throw new IllegalArgumentException(
          String.format(
              Locale.ROOT,
              "the dataset has %d samples, but %d were assigned; pass its size to assignData, and"
                  + " give a validation set a sampler of its own",
              dataset.size(),
              data.size()));
    }
    Iterator<long[]> batches = data.iterator();
    return new Iterator<>() {
      @Override
      public boolean hasNext() {
        return batches.hasNext();
      }

      @Override
      public List<Long> next() {
        return LongStream.of(batches.next()).boxed().toList();
      }
    };
  }

  @Override
  public int getBatchSize() {
    return data.batchSize();
  }
}
