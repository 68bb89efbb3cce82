package io.gradwire.jmh;

import io.gradwire.compress.Compression;
import io.gradwire.compress.Tensor;
import io.gradwire.experiments.data.ExampleSet;
import io.gradwire.experiments.data.WordNetDataset;
import io.gradwire.experiments.model.ClassificationWorkload;
import io.gradwire.experiments.train.run.TrainableModel;
import io.gradwire.experiments.train.run.TrainingPlan;
import java.io.IOException;
import java.io.UncheckedIOException;
import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.nio.FloatBuffer;
import java.nio.file.Files;
import java.nio.file.Path;
import java.nio.file.StandardCopyOption;
import java.util.Locale;

/**
 * Real gradients for the benchmarks: successive steps, a quarter of the way through training the
 * WordNet MLP.
 */
final class RecordedGradients {
  static final int STEPS = 16;

  private static final int FIRST_STEP = 200;
  private static final int BATCH = 64;

  /** So large that the original weights are lost in the rounding of one step. */
  private static final double PROBE_LEARNING_RATE = 0x1p80;

  /**
   * With a momentum of 0.9, Nesterov's first step is this factor times the learning rate times the
   * gradient.
   */
  private static final double FIRST_STEP_FACTOR = 1.9;

  private final FloatBuffer steps;

  /** The buffer holds {@link #STEPS} gradients, concatenated. */
  RecordedGradients(FloatBuffer steps) {
    this.steps = steps;
  }

  /**
   * Trains on first use, and caches the result in the folder that the property {@code
   * gradwire.recordings} names.
   */
  static RecordedGradients cached() {
    Path folder = Path.of(System.getProperty("gradwire.recordings", "target"));
    Path file =
        folder.resolve(
            String.format(Locale.ROOT, "wordnet-%d-steps-from-%d.f32", STEPS, FIRST_STEP));
    try {
      if (!Files.exists(file)) {
        byte[] recorded = train();
        Path tempFile = Files.createTempFile(Files.createDirectories(folder), "recording", ".part");
        Files.move(Files.write(tempFile, recorded), file, StandardCopyOption.ATOMIC_MOVE);
      }
      return new RecordedGradients(floats(Files.readAllBytes(file)));
    } catch (IOException e) {
      throw new UncheckedIOException("cannot keep the recorded gradients in " + file, e);
    }
  }

  private static FloatBuffer floats(byte[] bytes) {
    return ByteBuffer.wrap(bytes).order(ByteOrder.LITTLE_ENDIAN).asFloatBuffer();
  }

  private static byte[] train() {
    ClassificationWorkload workload = new ClassificationWorkload(WordNetDataset.load());
    byte[] bytes = new byte[Math.toIntExact(workload.parameters() * STEPS * Float.BYTES)];
    FloatBuffer out = floats(bytes);
    try (TrainableModel model = model(workload, workload.task().learningRate())) {
      for (int step = 0; step < FIRST_STEP + STEPS; step++) {
        ExampleSet batch = workload.train().slice(step * BATCH, (step + 1) * BATCH);
        if (step >= FIRST_STEP) {
          out.put(gradient(workload, model.weights(), batch));
        }
        model.fit(batch);
      }
    }
    return bytes;
  }

  private static TrainableModel model(ClassificationWorkload workload, double rate) {
    int steps = workload.task().steps();
    return workload.createModel(
        new TrainingPlan(Compression.parse("none"), steps, BATCH, rate, 1, 0), 0);
  }

  /**
   * The model exposes only its weights, so a copy of it takes one huge step. The change gives the
   * gradient to within a rounding or two, and its zeros exactly.
   */
  private static float[] gradient(
      ClassificationWorkload workload, Tensor weights, ExampleSet batch) {
    float[] before = new float[(int) weights.length()];
    float[] gradient = new float[before.length];
    weights.read(0, before, 0, before.length);
    try (TrainableModel probe = model(workload, PROBE_LEARNING_RATE)) {
      probe.weights().write(0, before, 0, before.length);
      probe.fit(batch);
      probe.weights().read(0, gradient, 0, gradient.length);
    }
    for (int i = 0; i < gradient.length; i++) {
      gradient[i] = (float) ((before[i] - gradient[i]) / (FIRST_STEP_FACTOR * PROBE_LEARNING_RATE));
    }
    return gradient;
  }

  int parameterCount() {
    return steps.capacity() / STEPS;
  }

  /**
   * Concatenates the steps cyclically, taking {@code period} evenly spaced elements of each. When a
   * window advances by one period, every element moves to the next step of the same parameter. A
   * longer window is thus several copies of the model, each one step ahead of the previous.
   */
  float[] tile(int period, int length) {
    float[] values = new float[length];
    int cycle = Math.min(length, STEPS * period);
    for (int i = 0; i < cycle; i++) {
      int parameter = (int) ((long) (i % period) * parameterCount() / period);
      values[i] = steps.get(i / period * parameterCount() + parameter);
    }
    for (int at = cycle; at < length; at += cycle) {
      System.arraycopy(values, 0, values, at, Math.min(cycle, length - at));
    }
    return values;
  }
}
