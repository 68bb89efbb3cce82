package io.gradwire.cuda.internal;

import org.junit.jupiter.api.Tag;

@Tag("slow")
class SparseContractTest extends AbstractCudaContract {
  SparseContractTest() {
    super(true, "accumulateAndSelect", "sumSparse");
  }
}
