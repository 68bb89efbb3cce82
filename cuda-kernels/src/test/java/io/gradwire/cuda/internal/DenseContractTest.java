package io.gradwire.cuda.internal;

class DenseContractTest extends AbstractCudaContract {
  DenseContractTest() {
    super(false, "quantize", "sumQuantized", "multiply");
  }
}
