package io.gradwire.transport.internal.trust;

import static java.nio.charset.StandardCharsets.ISO_8859_1;
import static java.nio.charset.StandardCharsets.UTF_16;
import static java.nio.charset.StandardCharsets.UTF_16LE;
import static java.nio.charset.StandardCharsets.UTF_8;
import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.nio.file.attribute.PosixFilePermissions;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;

/** Tests secrets, key files and allow-lists. */
class KeysTest {
  private static final KeyIdentity OWN = KeyIdentity.generate();
  private static final String ONE = KeyIdentity.generate().fingerprint();
  private static final String TWO = KeyIdentity.generate().fingerprint();

  @TempDir Path folder;

  private TrustConfig trusting(String text) throws IOException {
    return new TrustConfig(OWN, new AllowList(rewrite(text)), false);
  }

  private Path rewrite(String text) throws IOException {
    return Files.writeString(folder.resolve("allowed"), text);
  }

  /**
   * Both expected values come from OpenSSL. Users keep fingerprints in their allow-lists, so they
   * must never change.
   */
  @Test
  void fingerprintsAreTheSameInEveryVersion() throws IOException {
    Path file =
        Files.writeString(
            folder.resolve("key"),
            "-----BEGIN PRIVATE KEY-----\n"
                + "MC4CAQAwBQYDK2VwBCIEIA1OhqgK1AtN0W3HwM7Yt8t7jz/S8wEQ313Emth6HPI0\n"
                + "-----END PRIVATE KEY-----\n");

    assertThat(KeyIdentity.ofSecret("0123456789abcdef0123456789abcdef").fingerprint())
        .isEqualTo(KeyFile.read(file).fingerprint())
        .isEqualTo("SHA256:7A8gNWpFMe6MZ3s6cuT/oehmuAUVWka7B2/67AIj6Hc");
  }

  @Test
  void aShortSecretIsRefusedAndNotQuoted() {
    assertThatThrownBy(() -> KeyIdentity.ofSecret("hunter2".repeat(4)))
        .hasMessageContaining("32 characters")
        .hasMessageNotContaining("hunter2");
  }

  @Test
  void aKeyIsPrivateSurvivesAnEditorAndIsNeverReplaced() throws IOException {
    Path file = folder.resolve("key");
    KeyFile.write(OWN, file);
    assertThat(PosixFilePermissions.toString(Files.getPosixFilePermissions(file)))
        .isEqualTo("rw-------");
    Files.writeString(file, "\uFEFF\r\n " + Files.readString(file).replace("\n", " \r\n\r\n "));

    assertThatThrownBy(() -> KeyFile.write(KeyIdentity.generate(), file))
        .hasMessageContaining("exists already");
    assertThat(KeyFile.read(file).fingerprint()).isEqualTo(OWN.fingerprint());
  }

  @Test
  void swappedKeyAndAllowListFilesAreNotQuoted() throws IOException {
    Path key = folder.resolve("key");
    KeyFile.write(OWN, key);
    String body = Files.readAllLines(key).get(1);

    assertThatThrownBy(() -> new AllowList(rewrite(body)))
        .hasMessageContaining("line 1 of the allow-list")
        .hasMessageNotContaining(body);
    assertThatThrownBy(() -> KeyFile.path("X", Files.readString(key)))
        .hasMessageNotContaining(body);
    assertThatThrownBy(() -> KeyFile.read(rewrite(ONE))).hasMessageContaining("holds no");
  }

  @Test
  void anAllowListMayComeFromAnyEditor() throws IOException {
    String text = "# clés\r\n\r\n\t" + ONE + " Relay,  SERVER # ours\r\n" + TWO + " ";
    String pasted = text.replace(" ", "\u00a0").replace(TWO, "\uFEFF" + TWO);
    for (Path file :
        new Path[] {
          rewrite("\uFEFF" + pasted),
          Files.writeString(folder.resolve("w"), text, ISO_8859_1),
          Files.writeString(folder.resolve("p"), "\uFEFF" + text, UTF_16LE)
        }) {
      TrustConfig trust = new TrustConfig(OWN, new AllowList(file), false);

      assertThat(PeerRole.values())
          .filteredOn(role -> trust.allows(ONE, role))
          .containsExactly(PeerRole.SERVER, PeerRole.RELAY);
      assertThat(PeerRole.values())
          .filteredOn(role -> trust.allows(TWO, role))
          .containsExactly(PeerRole.WORKER);
    }
  }

  @Test
  void aFilesContentDoesNotChooseItsEncoding() throws IOException {
    String text = "<?xml version=\"1.0\" encoding=\"ISO-8859-1\"?> clés";

    assertThat(TextFile.decode(text.getBytes(UTF_8))).isEqualTo(text);
  }

  @Test
  void aKeyFileMayBeSavedAsUtf16() throws IOException {
    Path key = folder.resolve("key");
    KeyFile.write(OWN, key);
    Files.writeString(key, Files.readString(key), UTF_16);

    assertThat(KeyFile.read(key).fingerprint()).isEqualTo(OWN.fingerprint());
  }

  @ParameterizedTest
  @CsvSource({
    "x, does not start with a fingerprint",
    "' alice', word 1",
    "' relay rank=3-2', word 2"
  })
  void aBadLineIsNamed(String tail, String problem) {
    assertThatThrownBy(() -> trusting(ONE + "\n\n" + TWO + tail))
        .hasMessageContainingAll("line 3", problem);
  }

  @Test
  void aListedRankIsReservedForItsKey() throws IOException {
    TrustConfig trust = trusting(ONE + " rank = 1-2 rank=4\n" + TWO);

    assertThat(new Integer[] {0, 1, 2, 3, 4})
        .allMatch(rank -> trust.allowsRank(ONE, rank) != trust.allowsRank(TWO, rank))
        .filteredOn(rank -> trust.allowsRank(ONE, rank))
        .containsExactly(1, 2, 4);
  }

  @Test
  void aListThatIsHalfWrittenOrMissingEvictsNobody() throws IOException {
    TrustConfig trust = trusting(ONE);
    AllowList list = trust.allowList();
    for (String text : new String[] {"", ONE + "\n" + TWO, "oops", TWO}) {
      rewrite(text);
      list.refresh();
      assertThat(trust.allows(ONE, PeerRole.WORKER)).as(text).isTrue();
    }
    assertThat(trust.allows(TWO, PeerRole.WORKER)).isTrue();

    list.refresh();
    Files.delete(list.file());
    list.refresh();
    list.refresh();

    assertThat(trust.allows(ONE, PeerRole.WORKER)).isFalse();
    assertThat(trust.allows(TWO, PeerRole.WORKER)).isTrue();
  }

  @Test
  void aBadLineGivesItsKeyNothingNewAndTakesNothingAway() throws IOException {
    TrustConfig trust = trusting(ONE + " rank=1");
    rewrite(ONE + " rank=1 sever\n" + TWO + " wroker");
    trust.allowList().refresh();
    trust.allowList().refresh();

    assertThat(new Integer[] {0, 1})
        .filteredOn(rank -> trust.allowsRank(ONE, rank))
        .containsOnly(1);
    assertThat(PeerRole.values()).noneMatch(role -> trust.allows(TWO, role));
  }
}
