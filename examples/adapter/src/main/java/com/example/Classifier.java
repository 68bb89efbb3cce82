package com.example;

import com.example.LogisticModel.Example;
import io.gradwire.training.TrainingOptions;
import io.gradwire.training.adapter.TrainingLoop;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.Arrays;
import java.util.Locale;
import java.util.stream.IntStream;

/**
 * Trains a {@link LogisticModel} to tell whether a handwritten digit is odd. The arguments are the
 * job's folder and a spec, by default {@code local}.
 */
public final class Classifier {
  static final int FEATURES = Digits.PIXELS;
  private static final Digits TRAINING_SET = Digits.load(false);

  private Classifier() {}

  public static void main(String[] args) {
    TrainingOptions options =
        TrainingOptions.of(Path.of(args.length > 0 ? args[0] : "digits-adapter"))
            .compression(args.length > 1 ? args[1] : "local")
            .epochs(8)
            .batchSize(16);
    LogisticModel model = new LogisticModel(FEATURES, 1);

    TrainingLoop.of(
            new LogisticAdapter(model),
            batch -> model.backward(examples(Arrays.stream(batch).mapToInt(Math::toIntExact))),
            to -> Files.writeString(to.resolve("weights.txt"), Arrays.toString(model.weights)))
        .run(TRAINING_SET.labels().length, options);

    System.out.println(
        String.format(
            Locale.ROOT,
            "accuracy %.3f, weights %08x",
            accuracy(model, Digits.load(true)),
            Arrays.hashCode(model.weights)));
  }

  /** The training examples with these numbers, which wrap around. */
  static Example[] examples(IntStream numbers) {
    return numbers
        .map(number -> Math.floorMod(number, TRAINING_SET.labels().length))
        .mapToObj(i -> new Example(TRAINING_SET.images()[i], TRAINING_SET.labels()[i] % 2))
        .toArray(Example[]::new);
  }

  private static double accuracy(LogisticModel model, Digits test) {
    return IntStream.range(0, test.labels().length)
        .map(i -> Math.round(model.predict(test.images()[i])) == test.labels()[i] % 2 ? 1 : 0)
        .average()
        .orElseThrow();
  }
}
