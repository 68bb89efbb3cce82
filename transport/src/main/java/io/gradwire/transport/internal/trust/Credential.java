package io.gradwire.transport.internal.trust;

/**
 * The identity that a peer has proved in the TLS handshake.
 * @param key the fingerprint of its key
 * @param shared whether the peer claims that its key is derived from a shared secret; this is unverified, and never grants access
 */
public record Credential(String key, boolean shared) {
  /** The credential of a peer without TLS. */
  public static final Credential NONE = new Credential("", false);
}
