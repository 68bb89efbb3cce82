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

class SuiteTest {
  private static final int LENGTH = 10_000;
  private static final KernelChoice SCALAR = new KernelChoice("scalar", 1);

  private final Gradients gradients = Gradients.of("heavy", LENGTH);

  @Test
  void everyCodecIsInTheSuiteAndDecodesWhatItWasGiven() {
    Set<String> names = new HashSet<>();
    for (String text : Suite.specs()) {
      String spec = text.replace(';', ',');
      names.add(CodecSpec.parse(spec).name());
      float[] given = new float[LENGTH];
      float[] decoded = new float[LENGTH];
      gradients.next().read(0, given, 0, LENGTH);
      try (Codec codec = Codec.open(spec, SCALAR, Tensor.wrap(decoded))) {
        assertThat(codec.compress(gradients.last())).as(spec).isPositive();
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
      KernelBenchmark.prepare(watched, names.get(names.size() - 1), gradients);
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
    assertThat(Suite.expand(List.of("-p", "data=all")))
        .containsExactly("-p", "data=gaussian,heavy,recorded", "-prof", "gc");
    assertThat(Suite.expand(List.of("all", "-p", "length=5")))
        .contains("data=gaussian,heavy,recorded")
        .filteredOn(arg -> arg.startsWith("length="))
        .containsExactly("length=5");
  }

  @Test
  void aStretchedRecordingKeepsEachParameterOnItsOwnSteps() {
    FloatBuffer steps = FloatBuffer.allocate(4 * Recording.STEPS);
    for (int i = 0; i < steps.capacity(); i++) {
      steps.put(i, 10 * (i / 4) + i % 4);
    }
    Recording recording = new Recording(steps);
    assertThat(recording.laidOut(2, 6)).containsExactly(0, 2, 10, 12, 20, 22);
    assertThat(recording.laidOut(4, 4 * Recording.STEPS + 5)).endsWith(153, 0, 1, 2, 3, 10);
  }

  @Test
  void aFindingIsMetOnlyIfAllItsTargetsAre() {
    Finding finding = new Finding("dgc", 20).atMost("copies", 3.6, 3.5).atLeast("speedup", 2, 1.9);
    assertThat(finding.json())
        .isEqualTo("{\"work\":\"dgc\",\"ms\":20,\"copies\":3.60,\"speedup\":2,\"met\":false}");
    assertThat(finding.text()).contains("(at most 3.50: MISSED)", "(at least 1.90: met)");
  }
}
