package io.gradwire.transport.internal.trust;

import java.net.InetSocketAddress;
import java.util.Locale;
import org.jspecify.annotations.Nullable;

/**
 * Who this process is, and whom it believes. Its own key may act as anything, which is all that a
 * shared secret needs. Keys are named by their fingerprints, and a peer without TLS has the empty
 * one.
 *
 * @param identity null for no TLS
 * @param insecure whether it may go beyond loopback without TLS
 */
public record Trust(@Nullable Identity identity, @Nullable AllowList allowed, boolean insecure) {
  /** No TLS, and so only loopback. */
  public static final Trust NONE = new Trust(null, null, false);

  /** What to do where {@link #reaches} says no. */
  public static final String REMEDY =
      "set the same GRADWIRE_SECRET everywhere (gradwire keygen --secret makes one), or"
          + " GRADWIRE_KEY_FILE and GRADWIRE_ALLOW_FILE, or on a network that you trust"
          + " GRADWIRE_INSECURE=true";

  public String key() {
    return identity == null ? "" : identity.fingerprint();
  }

  /** Whether it may listen on this address, or dial it. */
  public boolean reaches(InetSocketAddress address) {
    return identity != null
        || insecure
        || (address.getAddress() != null && address.getAddress().isLoopbackAddress());
  }

  public boolean allows(String key, Role role) {
    return key.equals(key())
        || (allowed != null
            && allowed.of(key).stream().anyMatch(grant -> grant.roles().contains(role)));
  }

  /** Whether a key may be a worker of this rank. */
  public boolean allowsRank(String key, int rank) {
    return key.equals(key()) || (allowed != null && allowed.allowsRank(key, rank));
  }

  /** Why a key is not accepted in a role, as a phrase that follows its holder's name. */
  public String objection(Credential peer, Role role) {
    if (allowed != null && !(peer.shared() && identity != null && identity.isShared())) {
      return String.format(
          Locale.ROOT,
          "has the key %s, which %s does not list as a %s; if it is one, add the line \"%s %s\"",
          peer.key(),
          allowed.file(),
          role,
          peer.key(),
          role);
    }
    return peer.shared()
        ? "has another secret; set the same GRADWIRE_SECRET everywhere"
        : String.format(
            Locale.ROOT,
            "has the key %s in place of the secret; give it GRADWIRE_SECRET, or list the key in"
                + " GRADWIRE_ALLOW_FILE",
            peer.key());
  }
}
