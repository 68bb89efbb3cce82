package io.gradwire.transport.internal.trust;

/**
 * What a peer has proved in the handshake.
 *
 * @param key its fingerprint
 * @param shared whether it says that the key comes from a secret, which serves only to word errors
 */
public record Credential(String key, boolean shared) {
  /** That of a peer without TLS. */
  public static final Credential NONE = new Credential("", false);
}
