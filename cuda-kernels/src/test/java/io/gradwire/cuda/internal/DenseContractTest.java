package io.gradwire.cuda.internal;

import org.junit.jupiter.api.Tag;

@Tag("slow")
class DenseContractTest extends AbstractCudaContract {
  DenseContractTest() {
    super(false, "quantize", "sumQuantized", "multiply");
  }
}
