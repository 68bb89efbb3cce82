package com.example;

import io.gradwire.testkit.CodecContract;
import java.util.List;

class RandomKTest extends CodecContract {
  @Override
  protected List<String> specs() {
    return List.of("randomk", "int8; embed=randomk:density=0.01,feedback=false");
  }
}
