package io.gradwire.djl.internal;

import static java.util.Objects.requireNonNull;

import ai.djl.Device;
import ai.djl.ndarray.NDArray;
import ai.djl.ndarray.NDManager;
import ai.djl.nn.Block;
import ai.djl.nn.Parameter;
import ai.djl.util.Pair;
import io.gradwire.compress.Layout;
import java.util.Collections;
import java.util.IdentityHashMap;
import java.util.List;
import java.util.Locale;
import java.util.Set;
import java.util.SortedMap;
import java.util.TreeMap;

/**
 * One parameter of a DJL block, with its weights and its gradient as tensors.
 *
 * <p>Running statistics are a special case, because a forward pass changes them at once, and
 * differently on each rank. The weights of a statistic are a copy of the value that all ranks
 * share, and its gradient is that value minus the value after the forward passes.
 */
final class DjlParameter {
  private final String path;
  private final Parameter parameter;
  private final Layout.Kind kind;

  /**
   * The array that DJL's trainer computes with, even if the parameter is given another array later.
   */
  private final NDArray original;

  private final NDArrayTensor weights;
  private final NDArrayTensor gradient;

  private DjlParameter(String path, Parameter parameter, NDManager manager) {
    this.path = path;
    this.parameter = parameter;
    kind = kindOf(parameter);
    original = parameter.getArray();
    Device device = kind == Layout.Kind.FROZEN ? Device.cpu() : original.getDevice();
    try (NDManager scope = manager.newSubManager(device)) {
      gradient =
          new NDArrayTensor(manager, scope.zeros(original.getShape(), original.getDataType()));
      if (kind == Layout.Kind.STATISTIC) {
        weights =
            new NDArrayTensor(manager, scope.zeros(original.getShape(), original.getDataType()));
        NDArrayTensor.copy(original, weights.array());
      } else {
        weights = new NDArrayTensor(manager, original);
      }
    }
  }

  /**
   * Lists a block's parameters sorted by path, because DJL's ids differ between processes. A
   * parameter that several blocks share is listed once.
   */
  static List<DjlParameter> listAll(Block block, NDManager manager) {
    Set<Parameter> seen = Collections.newSetFromMap(new IdentityHashMap<>());
    SortedMap<String, Parameter> byPath = new TreeMap<>();
    for (Pair<String, Parameter> entry : block.getParameters()) {
      if (seen.add(entry.getValue())) {
        String path = entry.getKey();
        for (int suffix = 2; byPath.containsKey(path); suffix++) {
          path = entry.getKey() + "#" + suffix;
        }
        byPath.put(path, entry.getValue());
      }
    }
    if (byPath.isEmpty()) {
      throw new IllegalArgumentException("the model has no parameters to train");
    }
    NDArray first = requireNonNull(byPath.get(byPath.firstKey())).getArray();
    byPath.forEach(
        (path, parameter) -> {
          NDArray array = parameter.getArray();
          if (!NDArrayTensor.supports(array.getDataType())
              || array.getDataType() != first.getDataType()) {
            throw new IllegalArgumentException(
                String.format(
                    Locale.ROOT,
                    "%s is of %s and the first parameter of %s; all must be float32, or all"
                        + " float16",
                    path,
                    array.getDataType(),
                    first.getDataType()));
          }
          if (array.size() * array.getDataType().getNumOfBytes() > Integer.MAX_VALUE) {
            throw new IllegalArgumentException(
                path + " takes 2 GiB or more, which DJL cannot hand out as a buffer; split it");
          }
          if (!array.getDevice().equals(manager.getDevice())) {
            throw new IllegalArgumentException(
                String.format(
                    Locale.ROOT,
                    "%s is on %s and its model on %s; create it with the model's manager",
                    path,
                    array.getDevice(),
                    manager.getDevice()));
          }
        });
    return byPath.entrySet().stream()
        .map(entry -> new DjlParameter(entry.getKey(), entry.getValue(), manager))
        .toList();
  }

  private static Layout.Kind kindOf(Parameter parameter) {
    if (parameter.getType() == Parameter.Type.RUNNING_MEAN
        || parameter.getType() == Parameter.Type.RUNNING_VAR) {
      return Layout.Kind.STATISTIC;
    }
    return parameter.requiresGradient() ? Layout.Kind.COMPRESSED : Layout.Kind.FROZEN;
  }

  String path() {
    return path;
  }

  /** The id by which the optimizer knows this parameter. */
  String id() {
    return parameter.getId();
  }

  Layout.Kind kind() {
    return kind;
  }

  boolean isTrainable() {
    return kind == Layout.Kind.COMPRESSED;
  }

  NDArrayTensor weights() {
    return weights;
  }

  NDArrayTensor gradient() {
    return gradient;
  }

  /** Brings the weights tensor up to date with the model. */
  void readWeights() {
    if (kind == Layout.Kind.STATISTIC) {
      weights.copyFromArray();
    } else {
      weights.rebind(parameter.getArray());
    }
  }

  /** Copies the weights tensor into the model. */
  void writeWeights() {
    weights.copyToArray();
    if (kind == Layout.Kind.STATISTIC) {
      NDArrayTensor.copy(weights.array(), parameter.getArray());
    }
  }

  /** The array that the optimizer updates. */
  NDArray array() {
    return parameter.getArray();
  }

  /** Sets the gradient tensor to the gradient of the passes since the last step. */
  @SuppressWarnings("ReferenceEquality") // NDArray.equals compares elements.
  void collectGradient() {
    if (parameter.getArray() != original) {
      throw new IllegalStateException(
          path
              + " has been given a new array, which the trainer does not compute with; load weights"
              + " before initialize(), or restore a checkpoint");
    }
    if (kindOf(parameter) != kind) {
      throw new IllegalStateException(
          path
              + " has been frozen or thawed since initialize(); close the trainer first, and make a"
              + " new one after");
    }
    if (kind == Layout.Kind.STATISTIC) {
      NDArrayTensor.copy(weights.array(), gradient.array());
      gradient.array().subi(original);
      gradient.copyFromArray();
      NDArrayTensor.copy(weights.array(), original);
    } else if (isTrainable()) {
      try (NDArray found = NDArrayTensor.gradientOf(original)) {
        if (found.isSparse()) {
          throw new IllegalStateException(
              path + " has a sparse gradient; build its block with SparseFormat.DENSE");
        }
        gradient.rebind(found);
      }
    }
  }

  /** Applies the ranks' mean change to a running statistic. */
  void updateStatistic() {
    gradient.copyToArray();
    weights.array().subi(gradient.array());
    NDArrayTensor.copy(weights.array(), parameter.getArray());
  }
}
