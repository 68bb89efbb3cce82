package io.gradwire.testkit;

import io.gradwire.testkit.internal.codec.CodecTestInputs;
import java.util.List;

class BuiltInCodecsTest extends CodecContract {
  @Override
  protected List<String> specs() {
    return CodecTestInputs.BUILT_IN_SPECS;
  }
}
