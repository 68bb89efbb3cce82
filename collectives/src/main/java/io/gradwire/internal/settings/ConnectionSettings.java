package io.gradwire.internal.settings;

import io.gradwire.transport.internal.LinkProfile;
import io.gradwire.transport.internal.Site;
import io.gradwire.transport.internal.TransportSettings;
import io.gradwire.transport.internal.trust.AllowList;
import io.gradwire.transport.internal.trust.KeyFile;
import io.gradwire.transport.internal.trust.KeyIdentity;
import io.gradwire.transport.internal.trust.TrustConfig;
import java.net.InetSocketAddress;
import java.nio.file.Path;
import java.time.Duration;
import java.util.List;
import java.util.Map;
import org.jspecify.annotations.Nullable;

/**
 * Reads the settings of the transport, which every kind of process has. No error message here
 * quotes a secret.
 */
public final class ConnectionSettings {
  public static final int MAX_RELAYS = 8;

  private static final Duration PEER_TIMEOUT = Duration.ofSeconds(30);

  private ConnectionSettings() {}

  /** Reads the settings for a process that has this many peers. */
  static TransportSettings read(Map<String, String> values, int peers) {
    return new TransportSettings(
        values.getOrDefault(SettingKey.JOB.key(), "default"),
        SettingKey.PEER_TIMEOUT.readTimeout(values, PEER_TIMEOUT),
        peers,
        link(values, SettingKey.LINK),
        site(values),
        trust(values),
        relays(SettingKey.RELAYS.text(values)),
        connections(values.getOrDefault(SettingKey.CONNECTIONS.key(), "auto")));
  }

  private static @Nullable LinkProfile link(Map<String, String> values, SettingKey setting) {
    return setting.isSet(values) ? LinkProfile.parse(setting.text(values)) : null;
  }

  private static Site site(Map<String, String> values) {
    String name = SettingKey.SITE.text(values);
    if (!Site.isValidName(name)) {
      throw SettingKey.SITE.invalid(
          name, "use up to 64 letters, digits, dots, hyphens and underscores");
    }
    LinkProfile innerLink = link(values, SettingKey.SITE_LINK);
    if (innerLink != null && name.isEmpty()) {
      throw new IllegalArgumentException(
          "GRADWIRE_SITE_LINK is the link inside a site, but no site is named; set GRADWIRE_SITE or"
              + " pass --sites");
    }
    return new Site(name, innerLink, SettingKey.LINK_FILE.readPath(values));
  }

  private static TrustConfig trust(Map<String, String> values) {
    String secret = values.get(SettingKey.SECRET.key());
    Path keyFile = SettingKey.KEY_FILE.readPath(values);
    Path allowFile = SettingKey.ALLOW_FILE.readPath(values);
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
    String insecure =
        SettingKey.INSECURE.read(values, "false", "true|false|1|0", "write true or false");
    return new TrustConfig(
        identity,
        allowFile == null ? null : new AllowList(allowFile),
        insecure.matches("(?i)true|1"));
  }

  private static List<InetSocketAddress> relays(String list) {
    return list.isEmpty()
        ? List.of()
        : HostPort.parseList(SettingKey.RELAYS.key(), list, "relays", MAX_RELAYS).stream()
            .map(HostPort::unresolved)
            .toList();
  }

  /** Returns the number of connections to each peer, or 0 to choose it by measurement. */
  private static int connections(String text) {
    int count = text.matches("\\d{1,2}") ? Integer.parseInt(text) : 0;
    if (count == 0 ? !text.equalsIgnoreCase("auto") : count > TransportSettings.MAX_CONNECTIONS) {
      throw SettingKey.CONNECTIONS.invalid(
          text, "write auto or a number from 1 to " + TransportSettings.MAX_CONNECTIONS);
    }
    return count;
  }
}
