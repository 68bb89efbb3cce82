package io.gradwire.jmh;

import static org.assertj.core.api.Assertions.assertThat;

import io.gradwire.compress.Tensor;
import io.gradwire.compress.internal.codec.CodecSpec;
import io.gradwire.compress.internal.kernel.KernelChoice;
import io.gradwire.compress.internal.kernel.Kernels;
import java.lang.reflect.Method;
import java.lang.reflect.Proxy;
import java.nio.FloatBuffer;
import java.util.Arrays;
import java.util.HashSet;
import java.util.List;
import java.util.Set;
import java.util.stream.Collectors;
import org.junit.jupiter.api.Test;

class BenchmarkSuiteTest {
  private static final int LENGTH = 10_000;
  private static final KernelChoice SCALAR = new KernelChoice("scalar", 1);

  private final GradientSource gradientSource = GradientSource.of("heavy", LENGTH);

  @Test
  void everyCodecIsInTheSuiteAndDecodesWhatItWasGiven() {
    Set<String> names = new HashSet<>();
    for (String text : BenchmarkSuite.specs()) {
      String spec = text.replace(';', ',');
      names.add(CodecSpec.parse(spec).name());
      float[] given = new float[LENGTH];
      float[] decoded = new float[LENGTH];
      gradientSource.next().read(0, given, 0, LENGTH);
      try (BenchmarkedCodec codec = BenchmarkedCodec.open(spec, SCALAR, Tensor.wrap(decoded))) {
        assertThat(codec.compress(gradientSource.last())).as(spec).isPositive();
        Arrays.fill(decoded, 0);
        codec.decompress();
      }
      double agreement = 0;
      for (int i = 0; i < LENGTH; i++) {
        agreement += given[i] * decoded[i];
      }
      assertThat(agreement).as(spec).isPositive();
    }
    assertThat(names).containsExactlyInAnyOrderElementsOf(CodecSpec.BUILT_IN);
  }

  @Test
  void everyKernelIsInTheSuite() {
    Set<String> called = new HashSet<>();
    List<String> names = KernelBenchmark.names();
    try (Kernels scalar = SCALAR.open()) {
      Kernels watched =
          (Kernels)
              Proxy.newProxyInstance(
                  Kernels.class.getClassLoader(),
                  new Class<?>[] {Kernels.class},
                  (proxy, method, args) -> {
                    called.add(method.getName());
                    return method.invoke(scalar, args);
                  });
      KernelBenchmark.prepare(watched, names.get(names.size() - 1), gradientSource);
    }
    assertThat(names).doesNotHaveDuplicates();
    assertThat(called)
        .containsAll(
            Arrays.stream(Kernels.class.getMethods())
                .filter(method -> !method.isDefault() && !method.getName().equals("close"))
                .map(Method::getName)
                .collect(Collectors.toSet()));
  }

  @Test
  void allStandsForEveryValueThatIsNotGiven() {
    assertThat(BenchmarkSuite.expand(List.of("-p", "data=all")))
        .containsExactly("-p", "data=gaussian,heavy,recorded", "-prof", "gc");
    assertThat(BenchmarkSuite.expand(List.of("all", "-p", "length=5")))
        .contains("data=gaussian,heavy,recorded")
        .filteredOn(arg -> arg.startsWith("length="))
        .containsExactly("length=5");
  }

  @Test
  void tiledGradientsKeepEachParametersSequence() {
    FloatBuffer steps = FloatBuffer.allocate(4 * RecordedGradients.STEPS);
    for (int i = 0; i < steps.capacity(); i++) {
      steps.put(i, 10 * (i / 4) + i % 4);
    }
    RecordedGradients recordedGradients = new RecordedGradients(steps);
    assertThat(recordedGradients.tile(2, 6)).containsExactly(0, 2, 10, 12, 20, 22);
    assertThat(recordedGradients.tile(4, 4 * RecordedGradients.STEPS + 5))
        .endsWith(153, 0, 1, 2, 3, 10);
  }

  @Test
  void aResultIsMetOnlyIfAllItsTargetsAre() {
    PerformanceTargetResult result =
        new PerformanceTargetResult("dgc", 20)
            .atMost("copies", 3.6, 3.5)
            .atLeast("speedup", 2, 1.9);
    assertThat(result.toJson())
        .isEqualTo("{\"work\":\"dgc\",\"ms\":20,\"copies\":3.60,\"speedup\":2,\"met\":false}");
    assertThat(result.toText()).contains("(at most 3.50: MISSED)", "(at least 1.90: met)");
  }
}
