package io.gradwire.testkit;

import java.util.List;

class BuiltInCodecsTest extends CodecContract {
  @Override
  protected List<String> specs() {
    return List.of(
        "none",
        "fp16",
        "bf16:feedback=true",
        "int8",
        "int4:block=40,rounding=stochastic,seed=7",
        "int2:feedback=false",
        "sign",
        "lz4",
        "topk",
        "topk:density=1",
        "topk:density=0.95",
        "topk:density=0.3,bits=16",
        "topk:density=1,bits=2",
        "dgc:momentum=0.9",
        "dgc:momentum=0.5,nesterov=true,masking=true,bits=8,density=0.05,clip=3",
        "dgc:momentum=0.9,bits=2,warmup=3,scope=tensor",
        "powersgd:rank=1",
        "powersgd:rank=4",
        "dgc:momentum=0.9; norm=none; embed*=dgc:density=0.01",
        "int8; *orm=none; embed*=topk; weight=powersgd:rank=2");
  }
}
