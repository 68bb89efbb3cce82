package io.gradwire.transport.internal.netty;

import io.gradwire.transport.internal.trust.Identity;
import io.gradwire.transport.internal.trust.Passport;
import io.netty.buffer.ByteBufAllocator;
import io.netty.handler.ssl.ClientAuth;
import io.netty.handler.ssl.SslContext;
import io.netty.handler.ssl.SslContextBuilder;
import io.netty.handler.ssl.SslHandler;
import io.netty.handler.ssl.SslProvider;
import io.netty.util.ReferenceCountUtil;
import java.net.Socket;
import java.security.cert.CertificateException;
import java.security.cert.X509Certificate;
import java.util.concurrent.ExecutorService;
import javax.net.ssl.SSLEngine;
import javax.net.ssl.SSLException;
import javax.net.ssl.X509ExtendedTrustManager;

/** Mutual TLS 1.3 for one transport. The TLS handshake only proves which key the peer holds. {@link Opening} then decides whether that key is allowed, before it parses any data. */
final class Tls implements AutoCloseable {
  /** The first byte of a handshake record, and of an alert. */
  static final int HANDSHAKE = 0x16;

  static final int ALERT = 0x15;

  /** The size of a full 16 KiB record with its header and authentication tag. */
  static final int MAX_RECORD_BYTES = 16_384 + 256 + 5;

  private final SslContext client;
  private final SslContext server;

  /** Checks signatures, so that a flood of handshakes does not hold up the transport's thread. */
  private final ExecutorService checker = Chores.thread("gradwire-tls", 4 * Porch.MAX_STRANGERS);

  /** Uses BoringSSL if that is wanted and loads, and otherwise the JDK's slower engine. */
  Tls(Identity identity, boolean nativeEngine) {
    Passport passport = Passport.issue(identity);
    X509Certificate[] chain = passport.chain().toArray(X509Certificate[]::new);
    SslProvider provider =
        nativeEngine && HostNetty.hasNativeTls() ? SslProvider.OPENSSL_REFCNT : SslProvider.JDK;
    SslContextBuilder dialling = SslContextBuilder.forClient().keyManager(passport.key(), chain);
    if (HostNetty.hasIoHandlers()) {
      // Peers are identified by key, but Netty 4.2 would check the host name by default.
      dialling.endpointIdentificationAlgorithm(null);
    }
    client = build(dialling, provider);
    server =
        build(
            SslContextBuilder.forServer(passport.key(), chain).clientAuth(ClientAuth.REQUIRE),
            provider);
  }

  private static SslContext build(SslContextBuilder builder, SslProvider provider) {
    try {
      // Sessions are never resumed, so the cache can be minimal.
      return builder
          .sslProvider(provider)
          .protocols("TLSv1.3")
          .trustManager(new AnyPassport())
          .sessionCacheSize(1)
          .build();
    } catch (SSLException e) {
      throw new IllegalStateException(
          "cannot set up TLS 1.3 (" + e.getMessage() + "); use a standard JDK", e);
    }
  }

  /** The handler has no timeout, because {@link Porch} enforces one. */
  SslHandler handler(boolean dials, ByteBufAllocator allocator) {
    SslHandler handler = (dials ? client : server).newHandler(allocator, checker);
    handler.setHandshakeTimeoutMillis(0);
    return handler;
  }

  @Override
  public void close() {
    Chores.stop(checker);
    ReferenceCountUtil.release(client);
    ReferenceCountUtil.release(server);
  }

  private static final class AnyPassport extends X509ExtendedTrustManager {
    @Override
    public void checkClientTrusted(X509Certificate[] chain, String type)
        throws CertificateException {
      Passport.verify(chain);
    }

    @Override
    public void checkClientTrusted(X509Certificate[] chain, String type, Socket socket)
        throws CertificateException {
      Passport.verify(chain);
    }

    @Override
    public void checkClientTrusted(X509Certificate[] chain, String type, SSLEngine engine)
        throws CertificateException {
      Passport.verify(chain);
    }

    @Override
    public void checkServerTrusted(X509Certificate[] chain, String type)
        throws CertificateException {
      Passport.verify(chain);
    }

    @Override
    public void checkServerTrusted(X509Certificate[] chain, String type, Socket socket)
        throws CertificateException {
      Passport.verify(chain);
    }

    @Override
    public void checkServerTrusted(X509Certificate[] chain, String type, SSLEngine engine)
        throws CertificateException {
      Passport.verify(chain);
    }

    @Override
    public X509Certificate[] getAcceptedIssuers() {
      return new X509Certificate[0];
    }
  }
}
