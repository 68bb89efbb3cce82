package io.gradwire.transport.internal;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import java.time.Duration;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;

class UnitParserTest {
  @ParameterizedTest
  @CsvSource({
    "100Mbps, 1e8",
    "100mbit, 1e8",
    "100 mbps, 1e8",
    "100 Mb/s, 1e8",
    "1 Gbit/s, 1e9",
    "1Gibit/s, 1073741824",
    "12.5 MB/s, 1e8",
    "1MiB/s, 8388608",
    "9600bps, 9600"
  })
  void aRateIsInBitsPerSecond(String text, double bits) {
    assertThat(UnitParser.parseRate("it", text)).isEqualTo(bits);
  }

  @ParameterizedTest
  @CsvSource({
    "4000, 4000",
    "4000 bytes, 4000",
    "4K, 4096",
    "4k, 4096",
    "4Ki, 4096",
    "4 KiB, 4096",
    "4KB, 4000",
    "100mb, 100000000",
    "1.5GB, 1500000000",
    "1T, 1099511627776"
  })
  void aSizeIsInBytes(String text, long bytes) {
    assertThat(UnitParser.parseBytes("it", text)).isEqualTo(bytes);
  }

  @ParameterizedTest
  @CsvSource({
    "50ms, PT0.05S",
    "200 µs, PT0.0002S",
    "10 sec, PT10S",
    "2 minutes, PT2M",
    "1h30m, PT1H30M",
    "1 min 5 s, PT1M5S",
    "1d, PT24H",
    "PT10S, PT10S",
    "0, PT0S"
  })
  void aTimeHasItsUnits(String text, Duration time) {
    assertThat(UnitParser.parseDuration("it", text)).isEqualTo(time);
  }

  @ParameterizedTest
  @CsvSource({
    "rate, 100, true",
    "rate, 100M, true",
    "rate, 100MB, true",
    "rate, 100MBps, true",
    "rate, fast, false",
    "size, 4Mb, true",
    "size, 4Mbit, false",
    "size, -1, false",
    "size, 4i, false",
    "time, 30, true",
    "time, 1m30, false",
    "time, 3 fortnights, false",
    "time, PT, false",
    "time, '', false"
  })
  void anErrorSaysWhetherTheTextIsAmbiguous(String kind, String text, boolean ambiguous) {
    assertThatThrownBy(
            () -> {
              switch (kind) {
                case "rate" -> UnitParser.parseRate("--flag", text);
                case "size" -> UnitParser.parseBytes("--flag", text);
                default -> UnitParser.parseDuration("--flag", text);
              }
            })
        .isInstanceOf(IllegalArgumentException.class)
        .hasMessageStartingWith(
            "--flag is \"" + text + "\"" + (ambiguous ? ", which is ambiguous" : "; write"));
  }
}
