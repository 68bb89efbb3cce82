package io.gradwire.cuda.internal;

class SparseContractTest extends AbstractCudaContract {
  SparseContractTest() {
    super(true, "accumulateAndSelect", "sumSparse");
  }
}
