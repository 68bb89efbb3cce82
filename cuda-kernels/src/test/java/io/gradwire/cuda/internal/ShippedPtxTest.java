package io.gradwire.cuda.internal;

import static org.assertj.core.api.Assertions.assertThat;

import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.security.MessageDigest;
import java.security.NoSuchAlgorithmException;
import java.util.ArrayList;
import java.util.HexFormat;
import java.util.List;
import java.util.regex.Pattern;
import java.util.stream.Stream;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.MethodSource;

/**
 * Checks the committed PTX as far as is possible without a compiler. {@code build-ptx --check} does
 * the rest.
 */
class ShippedPtxTest {
  private static final Path SOURCES = Path.of("src/main/cuda");

  @Test
  void thePtxWasBuiltFromTheCurrentSources() throws IOException, NoSuchAlgorithmException {
    List<String> hashes = new ArrayList<>();
    try (Stream<Path> files = Files.list(SOURCES)) {
      for (Path file : files.toList()) {
        byte[] hash = MessageDigest.getInstance("SHA-256").digest(Files.readAllBytes(file));
        hashes.add(HexFormat.of().formatHex(hash) + "  " + file.getFileName());
      }
    }
    assertThat(PtxModules.readResource("sources.sha256").lines())
        .as("the hashes that cuda-kernels/build-ptx records")
        .containsExactlyInAnyOrderElementsOf(hashes);
    assertThat(hashes).filteredOn(line -> line.endsWith(".cu")).hasSameSizeAs(PtxModules.MODULES);
  }

  static List<String> modules() {
    return PtxModules.MODULES;
  }

  @ParameterizedTest
  @MethodSource("modules")
  void thePtxLoadsOnOldDriversAndHasEveryKernel(String module) throws IOException {
    String ptx = PtxModules.readResource(module + ".ptx");
    assertThat(ptx.lines()).contains(".version 8.0", ".target sm_70", ".address_size 64");
    String source = Files.readString(SOURCES.resolve(module + ".cu"));
    assertThat(PtxModules.parseSignatures(ptx).keySet())
        .containsExactlyInAnyOrderElementsOf(
            Pattern.compile("(?m)^KERNEL (\\w+)")
                .matcher(source)
                .results()
                .map(kernel -> kernel.group(1))
                .toList());
  }

  /** The assembler may fuse an add and a multiply that have no explicit rounding mode. */
  @ParameterizedTest
  @MethodSource("modules")
  void everyInstructionRoundsLikeJava(String module) {
    Pattern inexact =
        Pattern.compile(
            "\\.ftz|\\.approx|div\\.full|\\b(fma|mad)\\.\\S*f(32|64)|\\b(add|sub|mul)\\.f(32|64)"
                + "|\\b(atom|red)\\.\\S*f(16|32|64)");
    assertThat(PtxModules.readResource(module + ".ptx").lines()).noneMatch(inexact.asPredicate());
  }
}
