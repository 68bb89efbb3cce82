package io.gradwire.jmh;

import io.gradwire.compress.internal.codec.CodecSpec;
import io.gradwire.compress.internal.kernel.AcceleratorLoader;
import java.io.IOException;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.stream.Stream;
import org.openjdk.jmh.Main;

/** Runs JMH with the allocation profiler, and expands {@code all} to every value of a parameter. */
public final class BenchmarkSuite {
  private static final List<String> LENGTHS =
      List.of("10000", "100000", "1000000", "10000000", "100000000");

  /** Specs whose options use different code paths from the defaults. */
  private static final List<String> VARIANTS =
      List.of(
          "topk:density=0.001",
          "dgc:momentum=0.9;density=0.001;bits=32;masking=true",
          "int8:feedback=false",
          "int4:rounding=stochastic");

  private BenchmarkSuite() {}

  /**
   * Takes JMH's arguments, in which {@code -p NAME=all} gives a parameter every value. A first
   * argument of {@code all} does so for every parameter that is not given.
   */
  public static void main(String[] args) throws IOException {
    Main.main(expand(List.of(args)).toArray(String[]::new));
  }

  static List<String> expand(List<String> args) {
    boolean all = !args.isEmpty() && args.get(0).equals("all");
    List<String> expanded = new ArrayList<>(args.subList(all ? 1 : 0, args.size()));
    parameterValues()
        .forEach(
            (name, values) -> {
              String allValues = name + "=" + String.join(",", values);
              expanded.replaceAll(arg -> arg.equals(name + "=all") ? allValues : arg);
              if (all && expanded.stream().noneMatch(arg -> arg.startsWith(name + "="))) {
                expanded.addAll(List.of("-p", allValues));
              }
            });
    if (!expanded.contains("-prof")) {
      expanded.addAll(List.of("-prof", "gc"));
    }
    return expanded;
  }

  private static Map<String, List<String>> parameterValues() {
    List<String> backends =
        AcceleratorLoader.unavailableReason().isEmpty()
            ? List.of("scalar", "vector", "cuda")
            : List.of("scalar", "vector");
    return Map.of(
        "spec",
        specs(),
        "kernel",
        KernelBenchmark.names(),
        "form",
        backends,
        "length",
        LENGTHS,
        "data",
        GradientSource.KINDS);
  }

  static List<String> specs() {
    Stream<String> defaults =
        CodecSpec.BUILT_IN.stream()
            .map(name -> name.equals("dgc") ? "dgc:momentum=0.9;nesterov=true" : name);
    return Stream.concat(defaults, VARIANTS.stream()).toList();
  }
}
