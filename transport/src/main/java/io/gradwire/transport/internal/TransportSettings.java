package io.gradwire.transport.internal;

import static java.nio.charset.StandardCharsets.UTF_8;

import io.gradwire.transport.internal.trust.TrustConfig;
import java.net.InetSocketAddress;
import java.time.Duration;
import java.util.List;
import org.jspecify.annotations.Nullable;

/**
 * The configuration of a {@link Transport}.
 *
 * @param job only transports with the same job name connect; it is empty for a status client, or
 *     for a listener that serves any job
 * @param peerTimeout how long a peer may send nothing at all
 * @param peers how many peers share this worker's memory for received messages
 * @param link the link to emulate, if any; for a worker in a site, the link to other sites
 * @param relays the relays' addresses, unresolved
 * @param connections how many sockets a large transfer uses, or 0 to choose by measurement
 */
public record TransportSettings(
    String job,
    Duration peerTimeout,
    int peers,
    @Nullable LinkProfile link,
    Site site,
    TrustConfig trust,
    List<InetSocketAddress> relays,
    int connections) {
  public static final int MAX_CONNECTIONS = 32;

  /** The stripe budget for all peers together, since they share one link. */
  private static final int TOTAL_STRIPES = 96;

  private static final int MIN_STRIPES_PER_PEER = 4;

  /** The longest job name, in bytes of UTF-8. */
  public static final int MAX_JOB_BYTES = 200;

  /** The smallest flow-control window that a peer may announce. */
  public static final int MIN_WINDOW_BYTES = 1 << 20;

  /**
   * Enough to fill 2.5 Gbit/s at 50 ms. It is divided among the peers, since they share one link.
   */
  private static final int TOTAL_WINDOW_BYTES = 16 << 20;

  public TransportSettings {
    if (job.getBytes(UTF_8).length > MAX_JOB_BYTES) {
      throw new IllegalArgumentException(
          "the job's name is longer than " + MAX_JOB_BYTES + " bytes; shorten GRADWIRE_JOB");
    }
  }

  /** Creates settings for a worker with no site, key or relay. */
  public TransportSettings(
      String job, Duration peerTimeout, int peers, @Nullable LinkProfile link) {
    this(job, peerTimeout, peers, link, Site.NONE, TrustConfig.NONE, List.of(), 0);
  }

  /** Returns a copy for a process that serves this many peers. */
  public TransportSettings withPeers(int count) {
    return new TransportSettings(job, peerTimeout, count, link, site, trust, relays, connections);
  }

  public TransportSettings withLink(@Nullable LinkProfile newLink, Site newSite) {
    return new TransportSettings(
        job, peerTimeout, peers, newLink, newSite, trust, relays, connections);
  }

  public TransportSettings forAnyJob() {
    return new TransportSettings("", peerTimeout, peers, link, site, trust, relays, connections);
  }

  public TransportSettings withTrust(TrustConfig newTrust) {
    return new TransportSettings(
        job, peerTimeout, peers, link, site, newTrust, relays, connections);
  }

  /**
   * Returns how many sockets a connection may have in addition to its first. An emulated link needs
   * none.
   */
  public int maxStripes() {
    if (connections == 1 || link != null || site.innerLink() != null) {
      return 0;
    }
    int perPeer = Math.max(MIN_STRIPES_PER_PEER, TOTAL_STRIPES / Math.max(1, peers));
    return connections > 0 ? connections : Math.min(MAX_CONNECTIONS, perPeer);
  }

  /**
   * Returns the flow-control window: how many bytes a peer may have sent on one stream that this
   * worker has not yet consumed.
   */
  public int windowBytes() {
    return Math.max(MIN_WINDOW_BYTES, TOTAL_WINDOW_BYTES / Math.max(1, peers));
  }
}
