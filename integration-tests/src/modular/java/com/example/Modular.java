package com.example;

import io.gradwire.Communicator;
import io.gradwire.GradientReducer;
import io.gradwire.compress.Compression;
import io.gradwire.compress.Layout;
import io.gradwire.compress.Tensor;
import io.netty.channel.epoll.Epoll;
import io.netty.handler.ssl.OpenSsl;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;
import java.util.Locale;

/**
 * A program on the module path. It reduces with codecs that each need a different module, and
 * prints which of Netty's native libraries are available.
 */
public final class Modular {
  private Modular() {}

  public static void main(String[] args) {
    List<Float> means = new ArrayList<>();
    try (Communicator world = Communicator.fromEnvironment()) {
      for (String spec : List.of("none", "lz4", "fp16", "randomk:density=1")) {
        float[] gradient = new float[10_000];
        Arrays.fill(gradient, world.rank() + 1);
        try (GradientReducer reducer =
            world.reducer("model", Layout.flat(gradient.length), Compression.parse(spec))) {
          reducer.reduce(Tensor.wrap(gradient));
        }
        means.add(gradient[0]);
      }
    }
    System.out.println(
        String.format(
            Locale.ROOT,
            "means %s, epoll %s, BoringSSL %s",
            means,
            Epoll.isAvailable(),
            OpenSsl.isAvailable()));
  }
}
