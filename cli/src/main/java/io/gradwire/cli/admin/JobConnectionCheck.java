package io.gradwire.cli.admin;

import io.gradwire.cli.common.JsonLine;
import io.gradwire.internal.probe.ProbeClient;
import io.gradwire.internal.settings.HostPort;
import io.gradwire.internal.settings.SettingKey;
import io.gradwire.internal.settings.WorkerSettings;
import io.gradwire.transport.internal.ErrorText;
import io.netty.util.NetUtil;
import java.io.IOException;
import java.io.UncheckedIOException;
import java.net.InetAddress;
import java.net.NetworkInterface;
import java.net.UnknownHostException;
import java.time.Duration;
import java.util.List;
import java.util.Locale;
import java.util.Map;
import java.util.Optional;
import java.util.function.BiConsumer;

/**
 * The network part of {@code gradwire doctor}: it probes the job that the environment names, with
 * the settings that a worker would have here.
 */
final class JobConnectionCheck {
  private static final List<String> JSON_KEYS =
      List.of(
          "address",
          "reachable",
          "name",
          "seen_as",
          "behind_nat",
          "round_trip_ms",
          "can_be_dialled",
          "up_mbit",
          "down_mbit",
          "fault");

  private final WorkerSettings settings;
  private final Duration timeout;
  private final BiConsumer<String, String> show;
  private final JsonLine report = new JsonLine();

  private JobConnectionCheck(
      WorkerSettings settings, Duration timeout, BiConsumer<String, String> show) {
    this.settings = settings;
    this.timeout = timeout;
    this.show = show;
    JSON_KEYS.forEach(key -> report.put(key, null));
  }

  /**
   * Reads the settings, and dials nothing yet. The result is empty if they name no job.
   *
   * @param show takes the subject and the text of each finding
   */
  static Optional<JobConnectionCheck> of(
      Map<String, String> environment, Duration timeout, BiConsumer<String, String> show) {
    boolean named =
        isSet(environment, SettingKey.COORDINATOR)
            || (isSet(environment, SettingKey.MASTER_ADDR)
                && isSet(environment, SettingKey.MASTER_PORT));
    if (!named) {
      return Optional.empty();
    }
    // A probe takes no rank, so it needs none of these variables.
    Map<SettingKey, String> anyPlace =
        Map.of(SettingKey.RANK, "1", SettingKey.WORLD_SIZE, "2", SettingKey.MIN_MEMBERS, "2");
    return Optional.of(
        new JobConnectionCheck(WorkerSettings.read(environment, anyPlace), timeout, show));
  }

  private static boolean isSet(Map<String, String> environment, SettingKey setting) {
    return !environment.getOrDefault(setting.key(), "").isBlank();
  }

  /**
   * Probes the first of the job's addresses that answers. Shows each finding as it is made, and
   * returns them all. One that is missing is null.
   */
  JsonLine run() throws InterruptedException {
    for (HostPort address : settings.coordinators()) {
      if (probe(address)) {
        break;
      }
    }
    return report;
  }

  /** Returns whether the address is reachable. */
  private boolean probe(HostPort address) throws InterruptedException {
    report.put("address", address.toString()).put("reachable", false).put("fault", null);
    try (ProbeClient probe = new ProbeClient(settings.transport(), timeout)) {
      try {
        probe.connect(address);
      } catch (IOException e) {
        String remedy = "; check that the job runs, and that no firewall blocks this port";
        fault("Job", address + " " + e.getMessage() + (probe.wasRejected() ? "" : remedy));
        return false;
      }
      describeJob(address, probe);
      try {
        measure(address, probe);
      } catch (IOException e) {
        fault("Network", "not fully measured: " + address + " " + e.getMessage());
      }
      return true;
    }
  }

  private void fault(String subject, String text) {
    show.accept(subject, ErrorText.printable(text));
    report.put("fault", text);
  }

  private void describeJob(HostPort address, ProbeClient probe) {
    report.put("reachable", true).put("name", probe.job());
    String reached = "\"" + probe.job() + "\" is reachable at " + address;
    if (probe.job().isEmpty() || probe.job().equals(settings.transport().job())) {
      show.accept("Job", reached);
    } else {
      fault("Job", reached + ", but would refuse a worker here; set GRADWIRE_JOB to that name");
    }
  }

  private void measure(HostPort address, ProbeClient probe)
      throws IOException, InterruptedException {
    String seenAs = probe.sourceHost();
    boolean behindNat = !isOwnAddress(seenAs);
    report.put("seen_as", seenAs).put("behind_nat", behindNat);
    show.accept(
        "NAT",
        behindNat
            ? "yes: the job sees this machine as " + seenAs + ", which is not one of its addresses"
            : "no: the job sees this machine's own address, " + seenAs);

    double roundTripMs = (double) probe.measureRoundTrip().toNanos() / 1e6;
    report.put("round_trip_ms", roundTripMs);
    show.accept("Round trip", String.format(Locale.ROOT, "%.1f ms", roundTripMs));

    show.accept("Inbound", checkInbound(address, probe, behindNat));

    double upMbit = probe.measureRate(true) / 1e6;
    report.put("up_mbit", upMbit);
    double downMbit = probe.measureRate(false) / 1e6;
    report.put("down_mbit", downMbit);
    show.accept("Bandwidth", formatRate(upMbit) + " up, " + formatRate(downMbit) + " down");
  }

  private static String formatRate(double mbit) {
    return String.format(Locale.ROOT, mbit < 10 ? "%.2f Mbit/s" : "%,.0f Mbit/s", mbit);
  }

  /** Whether an IP address is one of this machine's. The text came from the network. */
  static boolean isOwnAddress(String literal) throws IOException {
    // The zone of an IPv6 address names an interface of the job's machine.
    String host = literal.replaceFirst("%.*", "");
    byte[] bytes = NetUtil.createByteArrayFromIpAddressString(host);
    if (bytes == null) {
      throw new IOException("did not tell the address that it sees");
    }
    InetAddress address = InetAddress.getByAddress(bytes);
    return address.isLoopbackAddress() || NetworkInterface.getByInetAddress(address) != null;
  }

  /** Listens where a worker would, and has the job dial the port that a worker would advertise. */
  private String checkInbound(HostPort job, ProbeClient probe, boolean behindNat)
      throws IOException, InterruptedException {
    HostPort bind = settings.bind().withDefaults(job.isLoopback() ? job.host() : "", 0);
    int port;
    try {
      port = probe.listen(bind.resolve());
    } catch (UnknownHostException e) {
      return "not tested: GRADWIRE_BIND does not resolve; give an address of this machine";
    } catch (UncheckedIOException | IllegalArgumentException e) {
      return "not tested: " + e.getMessage();
    }
    HostPort advertised =
        settings.advertise().withDefaults(bind.isWildcard() ? "" : bind.host(), port);
    HostPort dialled = new HostPort(probe.sourceHost(), advertised.port());
    boolean arrived = probe.canBeDialledAt(dialled.port());
    boolean peersDialElsewhere =
        !advertised.host().isEmpty()
            && !advertised.host().equals(dialled.host())
            && !(advertised.isLoopback() && dialled.isLoopback());
    if (peersDialElsewhere) {
      return String.format(
          Locale.ROOT,
          "not tested at %s, where peers would dial a worker; the job dials back only to %s, %s",
          advertised,
          dialled,
          arrived ? "which works" : "which does not work");
    }
    report.put("can_be_dialled", arrived);
    if (arrived) {
      return "the job can dial this machine at " + dialled;
    }
    return "the job cannot dial this machine at "
        + dialled
        + ", so a worker here must dial all its peers; if one of them cannot be dialled either,"
        + (behindNat
            ? " set GRADWIRE_RELAYS, or forward a port and set GRADWIRE_BIND and GRADWIRE_ADVERTISE"
            : " set GRADWIRE_RELAYS, or open a port in the firewall and set GRADWIRE_BIND");
  }
}
