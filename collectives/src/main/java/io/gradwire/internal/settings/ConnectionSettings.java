package io.gradwire.internal.settings;

import io.gradwire.transport.internal.TransportSettings;
import io.gradwire.transport.internal.trust.AllowList;
import io.gradwire.transport.internal.trust.KeyFile;
import io.gradwire.transport.internal.trust.KeyIdentity;
import io.gradwire.transport.internal.trust.TrustConfig;
import java.net.InetSocketAddress;
import java.nio.file.Path;
import java.util.List;
import java.util.Locale;
import java.util.Map;
import org.jspecify.annotations.Nullable;

/**
 * Reads the settings for connections across the open internet: keys and secrets, relays, and the
 * number of connections. No error message here quotes a secret.
 */
public final class ConnectionSettings {
  public static final int MAX_RELAYS = 8;

  private ConnectionSettings() {}

  static TrustConfig trust(Map<String, String> values) {
    String secret = values.get(SettingKey.SECRET.key());
    Path keyFile = file(values, SettingKey.KEY_FILE);
    Path allowFile = file(values, SettingKey.ALLOW_FILE);
    if (secret != null && keyFile != null) {
      throw new IllegalArgumentException(
          "both GRADWIRE_SECRET and GRADWIRE_KEY_FILE are set; a process authenticates with only"
              + " one of them, so unset the other");
    }
    if (keyFile != null && allowFile == null) {
      throw new IllegalArgumentException(
          "GRADWIRE_KEY_FILE is set but GRADWIRE_ALLOW_FILE is not; name a file with the"
              + " fingerprints that this process trusts, as gradwire keygen prints them");
    }
    if (allowFile != null && secret == null && keyFile == null) {
      throw new IllegalArgumentException(
          "GRADWIRE_ALLOW_FILE is set but this process has no key; make one with gradwire keygen"
              + " and set GRADWIRE_KEY_FILE");
    }
    KeyIdentity identity =
        secret != null
            ? KeyIdentity.ofSecret(secret)
            : keyFile != null ? KeyFile.read(keyFile) : null;
    return new TrustConfig(
        identity, allowFile == null ? null : new AllowList(allowFile), isInsecure(values));
  }

  private static @Nullable Path file(Map<String, String> values, SettingKey settingKey) {
    String name = values.get(settingKey.key());
    return name == null ? null : KeyFile.path(settingKey.key(), name);
  }

  private static boolean isInsecure(Map<String, String> values) {
    String text = values.getOrDefault(SettingKey.INSECURE.key(), "false");
    if (!text.matches("(?i)true|false|1|0")) {
      throw new IllegalArgumentException(
          "GRADWIRE_INSECURE is \"" + text + "\"; write true or false");
    }
    return text.matches("(?i)true|1");
  }

  static List<InetSocketAddress> relays(Map<String, String> values) {
    String list = values.get(SettingKey.RELAYS.key());
    return list == null
        ? List.of()
        : HostPort.parseList(SettingKey.RELAYS.key(), list, "relays", MAX_RELAYS).stream()
            .map(relay -> InetSocketAddress.createUnresolved(relay.host(), relay.port()))
            .toList();
  }

  /** Returns the number of connections to each peer, or 0 to choose it by measurement. */
  static int connections(Map<String, String> values) {
    String text = values.getOrDefault(SettingKey.CONNECTIONS.key(), "auto");
    int count = text.matches("\\d{1,2}") ? Integer.parseInt(text) : 0;
    if (count == 0 ? !text.equalsIgnoreCase("auto") : count > TransportSettings.MAX_CONNECTIONS) {
      throw new IllegalArgumentException(
          String.format(
              Locale.ROOT,
              "GRADWIRE_CONNECTIONS is \"%s\"; write auto or a number from 1 to %d",
              text,
              TransportSettings.MAX_CONNECTIONS));
    }
    return count;
  }
}
