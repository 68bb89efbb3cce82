package io.gradwire.transport.internal.trust;

import static java.nio.charset.StandardCharsets.UTF_8;

import java.security.GeneralSecurityException;
import java.security.KeyPair;
import java.security.KeyPairGenerator;
import java.security.MessageDigest;
import java.security.PublicKey;
import java.security.SecureRandom;
import java.security.interfaces.EdECPrivateKey;
import java.security.spec.NamedParameterSpec;
import java.util.Base64;
import java.util.Locale;
import java.util.regex.Pattern;
import javax.crypto.SecretKeyFactory;
import javax.crypto.spec.PBEKeySpec;

/**
 * The Ed25519 key pair that identifies a process. Processes that share a secret derive the same
 * pair.
 */
public final class KeyIdentity {
  public static final int MIN_SECRET_CHARS = 32;

  static final String ALGORITHM = "Ed25519";

  private static final Pattern FINGERPRINT = Pattern.compile("SHA256:[A-Za-z0-9+/]{43}");
  private static final int SEED_BYTES = 32;

  /** Changing the salt or the iteration count would change the fingerprint of every secret. */
  private static final byte[] SALT = "gradwire secret 1".getBytes(UTF_8);

  private static final int ITERATIONS = 10_000;

  private final KeyPair keyPair;
  private final boolean fromSecret;
  private final String fingerprint;

  private KeyIdentity(KeyPair keyPair, boolean fromSecret) {
    this.keyPair = keyPair;
    this.fromSecret = fromSecret;
    fingerprint = fingerprintOf(keyPair.getPublic());
  }

  public static KeyIdentity generate() {
    return ofSeed(randomSeed(), false);
  }

  /** Generates a value for {@code GRADWIRE_SECRET}. */
  public static String newSecret() {
    return Base64.getUrlEncoder().withoutPadding().encodeToString(randomSeed());
  }

  private static byte[] randomSeed() {
    byte[] seed = new byte[SEED_BYTES];
    new SecureRandom().nextBytes(seed);
    return seed;
  }

  public static KeyIdentity ofSecret(String secret) {
    if (secret.length() < MIN_SECRET_CHARS) {
      throw new IllegalArgumentException(
          String.format(
              Locale.ROOT,
              "GRADWIRE_SECRET is too short; it needs %d characters or more, and gradwire keygen"
                  + " --secret makes one",
              MIN_SECRET_CHARS));
    }
    try {
      PBEKeySpec keySpec =
          new PBEKeySpec(secret.toCharArray(), SALT, ITERATIONS, SEED_BYTES * Byte.SIZE);
      return ofSeed(
          SecretKeyFactory.getInstance("PBKDF2WithHmacSHA256").generateSecret(keySpec).getEncoded(),
          true);
    } catch (GeneralSecurityException e) {
      throw unsupported(e);
    }
  }

  /**
   * An Ed25519 private key is just 32 bytes (RFC 8032). The JDK computes the public key only for a
   * key that it generates, so the generator is given a random source that returns those bytes.
   */
  static KeyIdentity ofSeed(byte[] seed, boolean fromSecret) {
    SecureRandom seedSource =
        new SecureRandom() {
          @Override
          public void nextBytes(byte[] out) {
            System.arraycopy(seed, 0, out, 0, out.length);
          }
        };
    try {
      KeyPairGenerator generator = KeyPairGenerator.getInstance(ALGORITHM);
      generator.initialize(NamedParameterSpec.ED25519, seedSource);
      KeyPair keyPair = generator.generateKeyPair();
      if (!(keyPair.getPrivate() instanceof EdECPrivateKey key)
          || !MessageDigest.isEqual(key.getBytes().orElse(new byte[0]), seed)) {
        throw new GeneralSecurityException(generator.getProvider() + " makes keys its own way");
      }
      return new KeyIdentity(keyPair, fromSecret);
    } catch (GeneralSecurityException e) {
      throw unsupported(e);
    }
  }

  static String fingerprintOf(PublicKey key) {
    try {
      byte[] hash = MessageDigest.getInstance("SHA-256").digest(key.getEncoded());
      return "SHA256:" + Base64.getEncoder().withoutPadding().encodeToString(hash);
    } catch (GeneralSecurityException e) {
      throw unsupported(e);
    }
  }

  public static boolean isFingerprint(String text) {
    return FINGERPRINT.matcher(text).matches();
  }

  static IllegalStateException unsupported(GeneralSecurityException cause) {
    return new IllegalStateException(
        String.format(
            Locale.ROOT,
            "this Java lacks the cryptography that gradwire needs (%s); use a standard JDK, with"
                + " the module jdk.crypto.ec",
            cause.getMessage()),
        cause);
  }

  public String fingerprint() {
    return fingerprint;
  }

  public boolean isFromSecret() {
    return fromSecret;
  }

  KeyPair keyPair() {
    return keyPair;
  }

  @Override
  public String toString() {
    return fingerprint;
  }
}
