package io.gradwire.testkit;

import io.gradwire.testkit.internal.codec.Inputs;
import java.util.List;

class BuiltInCodecsTest extends CodecContract {
  @Override
  protected List<String> specs() {
    return Inputs.BUILT_IN_SPECS;
  }
}
