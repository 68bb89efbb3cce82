package io.gradwire.testkit;

class PlainSgdAdapterTest extends AdapterContract {
  @Override
  protected TestModel newModel(int seed) {
    return new PlainSgdModel(seed);
  }
}
