package io.gradwire.transport.internal;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;

class LinkProfileTest {
  @ParameterizedTest
  @CsvSource(
      delimiter = '|',
      value = {
        "100mbit,50ms | 100mbit,50ms",
        "100Mbps, 0.05s | 100mbit,50ms",
        "1 Gbit/s | 1000mbit,0ms",
        "512kbit,1.5s,200us | 0.512mbit,1.5s,jitter=0.2ms",
        "rtt=50ms,down=100mbit,up=20mbit,jitter=5ms | up=20mbit,down=100mbit,rtt=50ms,jitter=5ms"
      })
  void commonNotationsAreParsed(String text, String canonical) {
    assertThat(LinkProfile.parse(text))
        .hasToString(canonical)
        .isEqualTo(LinkProfile.parse(canonical));
  }

  @ParameterizedTest
  @CsvSource(
      delimiter = '|',
      value = {
        "100,50ms | bits a second",
        "100MBps | ambiguous",
        "100mbit,50 | with its unit",
        "100mbit,-5ms | with its unit",
        "0mbit | at least 1kbit",
        "up=1mbit | a rate each way",
        "1mbit,1ms,2ms | jitter at most",
        "1mbit,loss=1% | unknown"
      })
  void ambiguousTextIsRejected(String text, String message) {
    assertThatThrownBy(() -> LinkProfile.parse(text)).hasMessageContaining(message);
  }
}
