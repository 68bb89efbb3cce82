package io.gradwire.server;

import io.gradwire.compress.Layout;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.stream.IntStream;

/** A textbook implementation of the update rules, in doubles and one element at a time. */
final class ReferenceOptimizer {
  private final String name;
  private final Map<String, String> options = new HashMap<>();
  private final Layout layout;
  private final double[] values;
  private final double[] first;
  private final double[] second;
  private double rate;
  private int steps;

  /** The rule must have all its options written out. */
  ReferenceOptimizer(String rule, Layout layout, float[] start) {
    String[] words = rule.split("[:,=]");
    name = words[0];
    for (int i = 1; i < words.length; i += 2) {
      options.put(words[i], words[i + 1]);
    }
    this.layout = layout;
    values = IntStream.range(0, start.length).mapToDouble(i -> start[i]).toArray();
    first = new double[start.length];
    second = new double[start.length];
    rate = options.containsKey("rate") ? option("rate") : 0;
  }

  private double option(String key) {
    return Double.parseDouble(options.get(key));
  }

  void setRate(double next) {
    rate = next;
  }

  /** Applies one round, or one push with its scale for staleness. */
  void update(List<float[]> pushes, double[] weights, double scale) {
    steps++;
    for (Layout.Part part : layout.parts()) {
      boolean statistic = part.kind() == Layout.Kind.STATISTIC;
      int end = (int) (part.offset() + (part.kind() == Layout.Kind.FROZEN ? 0 : part.length()));
      for (int i = (int) part.offset(); i < end; i++) {
        double sum = 0;
        double total = 0;
        for (int rank = 0; rank < pushes.size(); rank++) {
          double weight = statistic || name.equals("sum") ? 1 : weights[rank];
          sum += weight * pushes.get(rank)[i];
          total += weight;
        }
        double mean = sum / total;
        values[i] +=
            switch (name) {
              case "sum" -> statistic ? mean : sum;
              case "mean" -> scale * (mean - values[i]);
              default -> statistic ? -scale * mean : -rate * descent(i, mean, scale);
            };
      }
    }
  }

  private double descent(int i, double gradient, double scale) {
    if (name.equals("sgd")) {
      return scale * gradient;
    } else if (name.equals("momentum")) {
      first[i] = option("momentum") * first[i] + scale * gradient;
      return options.get("nesterov").equals("true")
          ? scale * gradient + option("momentum") * first[i]
          : first[i];
    }
    double beta1 = option("beta1");
    double beta2 = option("beta2");
    first[i] = beta1 * first[i] + (1 - beta1) * gradient;
    second[i] = beta2 * second[i] + (1 - beta2) * gradient * gradient;
    return scale
        * (first[i] / (1 - Math.pow(beta1, steps)))
        / (Math.sqrt(second[i] / (1 - Math.pow(beta2, steps))) + option("epsilon"));
  }

  float[] values() {
    float[] rounded = new float[values.length];
    IntStream.range(0, values.length).forEach(i -> rounded[i] = (float) values[i]);
    return rounded;
  }
}
