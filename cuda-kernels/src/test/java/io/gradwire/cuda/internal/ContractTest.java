package io.gradwire.cuda.internal;

import static org.assertj.core.api.Assertions.assertThat;

import io.gradwire.testkit.CodecContract;
import io.gradwire.testkit.internal.codec.Inputs;
import java.util.List;
import org.junit.jupiter.api.AfterAll;
import org.junit.jupiter.api.BeforeAll;
import org.junit.jupiter.api.extension.ExtendWith;

/** The contract suite on the CUDA kernels, with each of their passes compared to the scalar one. */
@ExtendWith(StandIn.class)
class ContractTest extends CodecContract {
  @BeforeAll
  void compare() {
    Comparison.COMPARED.clear();
    ComparingAccelerator.comparing = true;
  }

  @AfterAll
  void theDeviceRanThePasses() {
    ComparingAccelerator.comparing = false;
    assertThat(Comparison.COMPARED)
        .contains("accumulateAndSelect", "sumSparse", "quantize", "sumQuantized", "multiply");
  }

  @Override
  protected List<String> specs() {
    return Inputs.BUILT_IN_SPECS;
  }
}
