package io.gradwire.transport.internal.trust;

import static java.nio.charset.StandardCharsets.UTF_8;

import java.io.ByteArrayInputStream;
import java.io.ByteArrayOutputStream;
import java.security.GeneralSecurityException;
import java.security.KeyPair;
import java.security.KeyPairGenerator;
import java.security.PrivateKey;
import java.security.PublicKey;
import java.security.Signature;
import java.security.cert.Certificate;
import java.security.cert.CertificateException;
import java.security.cert.CertificateFactory;
import java.security.cert.X509Certificate;
import java.security.interfaces.EdECPublicKey;
import java.security.spec.ECGenParameterSpec;
import java.util.HexFormat;
import java.util.List;
import javax.security.auth.x500.X500Principal;

/**
 * The certificate chain that a process presents in TLS handshakes. The first certificate is for a
 * P-256 key that lives as long as the transport. It is signed by the process's {@link KeyIdentity},
 * whose self-signed certificate comes second. The extra key is needed because Netty's BoringSSL
 * cannot use an Ed25519 key in the handshake. Host names and dates are not checked, so clocks need
 * not agree.
 */
public record SessionCertificate(PrivateKey key, List<X509Certificate> chain) {
  private static final X500Principal SESSION_SUBJECT = new X500Principal("CN=gradwire");
  private static final X500Principal SECRET_SUBJECT = new X500Principal("CN=gradwire secret");
  private static final X500Principal KEY_SUBJECT = new X500Principal("CN=gradwire key");

  /**
   * The JDK has no public API to create a certificate, so the fixed fields are written here in DER.
   */
  private static final byte[] VERSION_3_SERIAL_1 = HexFormat.of().parseHex("a003020102020101");

  private static final byte[] ED25519 = HexFormat.of().parseHex("300506032b6570");
  private static final int BIT_STRING = 0x03;
  private static final int UTC_TIME = 0x17;
  private static final int GENERALIZED_TIME = 0x18;
  private static final int SEQUENCE = 0x30;

  public static SessionCertificate issue(KeyIdentity identity) {
    try {
      KeyPairGenerator generator = KeyPairGenerator.getInstance("EC");
      generator.initialize(new ECGenParameterSpec("secp256r1"));
      KeyPair session = generator.generateKeyPair();
      return new SessionCertificate(
          session.getPrivate(),
          List.of(
              certify(identity, SESSION_SUBJECT, session.getPublic()),
              certify(identity, subjectOf(identity), identity.keyPair().getPublic())));
    } catch (GeneralSecurityException e) {
      throw KeyIdentity.unsupported(e);
    }
  }

  /** Checks that the second certificate's key has signed the first. */
  public static void verify(Certificate[] chain) throws CertificateException {
    if (chain.length != 2 || !(chain[1].getPublicKey() instanceof EdECPublicKey issuer)) {
      throw new CertificateException("its certificate is not one of gradwire's");
    }
    try {
      chain[0].verify(issuer);
    } catch (GeneralSecurityException e) {
      throw new CertificateException("its certificate is not signed by the key that it names", e);
    }
  }

  /** Returns the identity behind a chain that has passed {@link #verify}. */
  public static PeerCredential credentialOf(Certificate[] chain) {
    return new PeerCredential(
        KeyIdentity.fingerprintOf(chain[1].getPublicKey()),
        SECRET_SUBJECT.equals(((X509Certificate) chain[1]).getSubjectX500Principal()));
  }

  private static X500Principal subjectOf(KeyIdentity identity) {
    return identity.isFromSecret() ? SECRET_SUBJECT : KEY_SUBJECT;
  }

  private static X509Certificate certify(KeyIdentity issuer, X500Principal name, PublicKey key)
      throws GeneralSecurityException {
    byte[] validity =
        der(
            SEQUENCE,
            der(UTC_TIME, "700101000000Z".getBytes(UTF_8)),
            der(GENERALIZED_TIME, "99991231235959Z".getBytes(UTF_8)));
    byte[] body =
        der(
            SEQUENCE,
            VERSION_3_SERIAL_1,
            ED25519,
            subjectOf(issuer).getEncoded(),
            validity,
            name.getEncoded(),
            key.getEncoded());
    Signature signer = Signature.getInstance(KeyIdentity.ALGORITHM);
    signer.initSign(issuer.keyPair().getPrivate());
    signer.update(body);
    byte[] signed = der(SEQUENCE, body, ED25519, der(BIT_STRING, new byte[1], signer.sign()));
    return (X509Certificate)
        CertificateFactory.getInstance("X.509")
            .generateCertificate(new ByteArrayInputStream(signed));
  }

  /** Encodes a DER element: the tag, a length below 65,536, and the parts. */
  private static byte[] der(int tag, byte[]... parts) {
    ByteArrayOutputStream body = new ByteArrayOutputStream();
    List.of(parts).forEach(body::writeBytes);
    ByteArrayOutputStream out = new ByteArrayOutputStream();
    out.write(tag);
    if (body.size() > 0xff) {
      out.write(0x82);
      out.write(body.size() >>> Byte.SIZE);
    } else if (body.size() > 0x7f) {
      out.write(0x81);
    }
    out.write(body.size());
    out.writeBytes(body.toByteArray());
    return out.toByteArray();
  }

  @Override
  public String toString() {
    return "a session certificate";
  }
}
