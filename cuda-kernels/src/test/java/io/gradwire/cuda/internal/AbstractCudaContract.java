package io.gradwire.cuda.internal;

import static org.assertj.core.api.Assertions.assertThat;

import io.gradwire.testkit.CodecContract;
import io.gradwire.testkit.internal.codec.CodecTestInputs;
import java.util.List;
import org.junit.jupiter.api.AfterAll;
import org.junit.jupiter.api.BeforeAll;
import org.junit.jupiter.api.extension.ExtendWith;

/**
 * Runs the codec contract suite on the CUDA kernels, comparing each pass with the scalar backend.
 * It is split into two subclasses, so that two JVMs can run it in parallel.
 */
@ExtendWith(StandIn.class)
abstract class AbstractCudaContract extends CodecContract {
  private final boolean sparse;
  private final List<String> passes;

  AbstractCudaContract(boolean sparse, String... passes) {
    this.sparse = sparse;
    this.passes = List.of(passes);
  }

  @BeforeAll
  void compare() {
    ScalarComparison.COMPARED.clear();
    ComparingAccelerator.comparing = true;
  }

  @AfterAll
  void theDeviceRanThePasses() {
    ComparingAccelerator.comparing = false;
    assertThat(ScalarComparison.COMPARED).containsAll(passes);
  }

  @Override
  protected List<String> specs() {
    return CodecTestInputs.BUILT_IN_SPECS.stream()
        .filter(spec -> spec.matches("(topk|dgc).*") == sparse)
        .toList();
  }
}
