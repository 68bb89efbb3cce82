package io.gradwire.transport.internal.trust;

/**
 * The identity that a peer has proved in the TLS handshake.
 *
 * @param key the fingerprint of its key
 * @param fromSecret whether the peer claims that its key is derived from a shared secret; this is
 *     unverified, and never grants access
 */
public record PeerCredential(String key, boolean fromSecret) {
  /** The credential of a peer without TLS. */
  public static final PeerCredential NONE = new PeerCredential("", false);
}
