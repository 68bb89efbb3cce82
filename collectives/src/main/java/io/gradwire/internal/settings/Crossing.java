package io.gradwire.internal.settings;

import io.gradwire.transport.internal.TransportSettings;
import io.gradwire.transport.internal.trust.AllowList;
import io.gradwire.transport.internal.trust.Identity;
import io.gradwire.transport.internal.trust.KeyFile;
import io.gradwire.transport.internal.trust.Trust;
import java.net.InetSocketAddress;
import java.nio.file.Path;
import java.util.List;
import java.util.Locale;
import java.util.Map;
import org.jspecify.annotations.Nullable;

/** Reads the settings for connections across the open internet: keys and secrets, relays, and the number of connections. No error message here quotes a secret. */
public final class Crossing {
  public static final int MAX_RELAYS = 8;

  private Crossing() {}

  static Trust trust(Map<String, String> values) {
    String secret = values.get(Variable.SECRET.key());
    Path keyFile = file(values, Variable.KEY_FILE);
    Path allowFile = file(values, Variable.ALLOW_FILE);
    if (secret != null && keyFile != null) {
      throw new IllegalArgumentException(
          "both GRADWIRE_SECRET and GRADWIRE_KEY_FILE are set; a process authenticates with only one of them, so unset the other");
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
    Identity identity =
        secret != null ? Identity.ofSecret(secret) : keyFile != null ? KeyFile.read(keyFile) : null;
    return new Trust(
        identity, allowFile == null ? null : new AllowList(allowFile), isInsecure(values));
  }

  private static @Nullable Path file(Map<String, String> values, Variable variable) {
    String name = values.get(variable.key());
    return name == null ? null : KeyFile.path(variable.key(), name);
  }

  private static boolean isInsecure(Map<String, String> values) {
    String text = values.getOrDefault(Variable.INSECURE.key(), "false");
    if (!text.matches("(?i)true|false|1|0")) {
      throw new IllegalArgumentException(
          "GRADWIRE_INSECURE is \"" + text + "\"; write true or false");
    }
    return text.matches("(?i)true|1");
  }

  static List<InetSocketAddress> relays(Map<String, String> values) {
    String list = values.get(Variable.RELAYS.key());
    return list == null
        ? List.of()
        : Endpoint.parseList(Variable.RELAYS.key(), list, "relays", MAX_RELAYS).stream()
            .map(relay -> InetSocketAddress.createUnresolved(relay.host(), relay.port()))
            .toList();
  }

  /** Returns the number of connections to each peer, or 0 to choose it by measurement. */
  static int connections(Map<String, String> values) {
    String text = values.getOrDefault(Variable.CONNECTIONS.key(), "auto");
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
