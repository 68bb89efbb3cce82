package io.gradwire.internal.exchange;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import io.gradwire.compress.DataType;
import io.gradwire.compress.Layout;
import io.gradwire.internal.wire.MalformedMessageException;
import java.util.Arrays;
import java.util.stream.IntStream;
import java.util.stream.Stream;
import org.junit.jupiter.api.Test;

class CallSignatureTest {
  private static final CallSignature CALL = CallSignature.of("sum");

  private static String difference(CallSignature ours, CallSignature theirs) {
    return ours.describeDifference("rank 0", "rank 1", CallSignature.decode(theirs.encode()));
  }

  private static CallSignature modelEndingIn(String lastPart) {
    Layout.Builder layout = Layout.builder();
    IntStream.range(0, 10_000).forEach(i -> layout.add("layer" + i, 3));
    return CALL.with(layout.add(lastPart, 3).build());
  }

  /** Parameter servers store hashes, so this number must never change. */
  @Test
  void theHashIsMadeOfKeysAndValuesAlone() {
    CallSignature call = CALL.with(SignatureField.TENSOR, 300, DataType.FLOAT32);
    assertThat(call.hash()).isEqualTo(0x1d3a527a30186129L);
    assertThat(call.withHint(" (any words)").hash()).isEqualTo(call.hash());
  }

  @Test
  void everyFieldHasItsOwnKey() {
    assertThat(Stream.of(SignatureField.values()).map(field -> field.key))
        .doesNotHaveDuplicates()
        .allMatch(key -> key >= 0 && key <= 255);
  }

  @Test
  void fieldsThatReadAlikeHaveDifferentHashes() {
    assertThat(
            Stream.of(
                    CALL.with(SignatureField.SAVED_STEP, 7),
                    CALL.with(SignatureField.RESTORED_STEP, 7),
                    CALL.with(SignatureField.OPTION, "a", 7),
                    CALL.with(SignatureField.OPTION, "a", "7"),
                    CALL.with(SignatureField.OPTION, "a=b", "c"),
                    CALL.with(SignatureField.OPTION, "a", "b=c"))
                .map(CallSignature::hash))
        .doesNotHaveDuplicates();
  }

  @Test
  void theFirstDifferenceIsNamedOnBothSidesWithItsRemedy() {
    assertThat(
            difference(
                CALL.with(SignatureField.ROOT, 0)
                    .withHint(" (see)")
                    .with(SignatureField.FLUSH_SLICE, 1),
                CALL.with(SignatureField.ROOT, 2).with(SignatureField.FLUSH_SLICE, 3)))
        .isEqualTo(
            "rank 0 has the root 0, but rank 1 has the root 2; name the same root on every rank"
                + " (see)");
    assertThat(difference(CALL, CALL.with(SignatureField.ROOT, 2)))
        .isEqualTo(
            "rank 0 has no such thing, but rank 1 has the root 2; name the same root on every"
                + " rank");
  }

  @Test
  void aSignatureThatIsTooLongToSendStillHasItsHash() {
    CallSignature theirs = modelEndingIn("b");
    assertThat(theirs.encode(2048).length).isBetween(1900, 2048);
    assertThat(CallSignature.decode(theirs.encode(2048)).hash()).isEqualTo(theirs.hash());
    assertThat(difference(modelEndingIn("a"), theirs))
        .contains("rank 0 and rank 1 differ beyond the first", "build the same model");
  }

  @Test
  void aPeersValuesThatDoNotSuitTheirFieldAreShownAsTheyAre() {
    assertThat(
            difference(CALL.with(SignatureField.ROOT, 0), CALL.with(SignatureField.ROOT, "%n\033")))
        .contains("rank 1 has ROOT [%n?]");
  }

  @Test
  void bytesThatAreCutShortOrHaveAnUnknownKeyAreRefused() {
    byte[] whole = CALL.encode();
    for (int length = 0; length < whole.length; length++) {
      byte[] cut = Arrays.copyOf(whole, length);
      assertThatThrownBy(() -> CallSignature.decode(cut))
          .isInstanceOf(MalformedMessageException.class);
    }
    whole[0] = (byte) 255;
    assertThatThrownBy(() -> CallSignature.decode(whole))
        .isInstanceOf(MalformedMessageException.class);
  }
}
