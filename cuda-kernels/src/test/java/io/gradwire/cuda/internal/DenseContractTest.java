package io.gradwire.cuda.internal;

class DenseContractTest extends ComparedContract {
  DenseContractTest() {
    super(false, "quantize", "sumQuantized", "multiply");
  }
}
