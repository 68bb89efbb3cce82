package io.gradwire.cuda.internal;

class SparseContractTest extends ComparedContract {
  SparseContractTest() {
    super(true, "accumulateAndSelect", "sumSparse");
  }
}
