package io.gradwire.transport.internal.netty;

import io.gradwire.transport.internal.trust.KeyIdentity;
import io.gradwire.transport.internal.trust.SessionCertificate;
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

/**
 * Mutual TLS 1.3 for one transport. The TLS handshake only proves which key the peer holds. {@link
 * HandshakeHandler} then decides whether that key is allowed, before it parses any data.
 */
final class TlsContext implements AutoCloseable {
  /** The first byte of a handshake record, and of an alert. */
  static final int HANDSHAKE = 0x16;

  static final int ALERT = 0x15;

  /** The size of a full 16 KiB record with its header and authentication tag. */
  static final int MAX_RECORD_BYTES = 16_384 + 256 + 5;

  private final SslContext client;
  private final SslContext server;

  /** Checks signatures, so that a flood of handshakes does not hold up the transport's thread. */
  private final ExecutorService signatureExecutor =
      BackgroundExecutors.newPool("gradwire-tls", 1, 4 * HandshakeLimiter.MAX_UNAUTHENTICATED);

  /** Uses BoringSSL if that is wanted and loads, and otherwise the JDK's slower engine. */
  TlsContext(KeyIdentity identity, boolean nativeEngine) {
    SessionCertificate certificate = SessionCertificate.issue(identity);
    X509Certificate[] chain = certificate.chain().toArray(X509Certificate[]::new);
    SslProvider provider =
        nativeEngine && NettyFeatures.hasNativeTls() ? SslProvider.OPENSSL_REFCNT : SslProvider.JDK;
    SslContextBuilder clientBuilder =
        SslContextBuilder.forClient().keyManager(certificate.key(), chain);
    if (NettyFeatures.hasIoHandlers()) {
      // Peers are identified by key, but Netty 4.2 would check the host name by default.
      clientBuilder.endpointIdentificationAlgorithm(null);
    }
    client = build(clientBuilder, provider);
    server =
        build(
            SslContextBuilder.forServer(certificate.key(), chain).clientAuth(ClientAuth.REQUIRE),
            provider);
  }

  private static SslContext build(SslContextBuilder builder, SslProvider provider) {
    try {
      // Sessions are never resumed, so the cache can be minimal.
      return builder
          .sslProvider(provider)
          .protocols("TLSv1.3")
          .trustManager(new SessionCertificateVerifier())
          .sessionCacheSize(1)
          .build();
    } catch (SSLException e) {
      throw new IllegalStateException(
          "cannot set up TLS 1.3 (" + e.getMessage() + "); use a standard JDK", e);
    }
  }

  /** The handler has no timeout, because {@link HandshakeLimiter} enforces one. */
  SslHandler newHandler(boolean isClient, ByteBufAllocator allocator) {
    SslHandler handler = (isClient ? client : server).newHandler(allocator, signatureExecutor);
    handler.setHandshakeTimeoutMillis(0);
    return handler;
  }

  @Override
  public void close() {
    BackgroundExecutors.stop(signatureExecutor);
    ReferenceCountUtil.release(client);
    ReferenceCountUtil.release(server);
  }

  private static final class SessionCertificateVerifier extends X509ExtendedTrustManager {
    @Override
    public void checkClientTrusted(X509Certificate[] chain, String type)
        throws CertificateException {
      SessionCertificate.verify(chain);
    }

    @Override
    public void checkClientTrusted(X509Certificate[] chain, String type, Socket socket)
        throws CertificateException {
      SessionCertificate.verify(chain);
    }

    @Override
    public void checkClientTrusted(X509Certificate[] chain, String type, SSLEngine engine)
        throws CertificateException {
      SessionCertificate.verify(chain);
    }

    @Override
    public void checkServerTrusted(X509Certificate[] chain, String type)
        throws CertificateException {
      SessionCertificate.verify(chain);
    }

    @Override
    public void checkServerTrusted(X509Certificate[] chain, String type, Socket socket)
        throws CertificateException {
      SessionCertificate.verify(chain);
    }

    @Override
    public void checkServerTrusted(X509Certificate[] chain, String type, SSLEngine engine)
        throws CertificateException {
      SessionCertificate.verify(chain);
    }

    @Override
    public X509Certificate[] getAcceptedIssuers() {
      return new X509Certificate[0];
    }
  }
}
