package io.gradwire.transport.internal.trust;

import java.net.InetSocketAddress;
import java.util.Locale;
import org.jspecify.annotations.Nullable;

/**
 * A process's own identity, and the keys that it accepts. Its own key is accepted in every role,
 * which is how a shared secret works. Keys are given as fingerprints, and a peer without TLS has
 * the empty fingerprint.
 *
 * @param identity null for no TLS
 * @param insecure whether addresses other than loopback are allowed without TLS
 */
public record TrustConfig(
    @Nullable KeyIdentity identity, @Nullable AllowList allowList, boolean insecure) {
  /** No TLS, and so only loopback. */
  public static final TrustConfig NONE = new TrustConfig(null, null, false);

  /** The advice for error messages when {@link #allowsAddress} returns false. */
  public static final String REMEDY =
      "set the same GRADWIRE_SECRET everywhere (gradwire keygen --secret makes one), or"
          + " GRADWIRE_KEY_FILE and GRADWIRE_ALLOW_FILE, or on a network that you trust"
          + " GRADWIRE_INSECURE=true";

  public String key() {
    return identity == null ? "" : identity.fingerprint();
  }

  /** Returns whether this process may listen on or dial an address. */
  public boolean allowsAddress(InetSocketAddress address) {
    return identity != null
        || insecure
        || (address.getAddress() != null && address.getAddress().isLoopbackAddress());
  }

  public boolean allows(String key, PeerRole role) {
    return key.equals(key())
        || (allowList != null
            && allowList.permissionsOf(key).stream()
                .anyMatch(permissions -> permissions.roles().contains(role)));
  }

  /** Returns whether a key may be the worker of this rank. */
  public boolean allowsRank(String key, int rank) {
    return key.equals(key()) || (allowList != null && allowList.allowsRank(key, rank));
  }

  /** Describes why a key is not accepted in a role, as a phrase that follows the peer's name. */
  public String describeRejection(PeerCredential peer, PeerRole role) {
    if (allowList != null && !(peer.fromSecret() && identity != null && identity.isFromSecret())) {
      return String.format(
          Locale.ROOT,
          "has the key %s, which %s does not list as a %s; if it is one, add the line \"%s %s\"",
          peer.key(),
          allowList.file(),
          role,
          peer.key(),
          role);
    }
    return peer.fromSecret()
        ? "has another secret; set the same GRADWIRE_SECRET everywhere"
        : String.format(
            Locale.ROOT,
            "has the key %s in place of the secret; give it GRADWIRE_SECRET, or list the key in"
                + " GRADWIRE_ALLOW_FILE",
            peer.key());
  }
}
