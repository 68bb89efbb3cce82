package io.gradwire.cli.launch;

import io.gradwire.cli.common.FlagChecks;
import io.gradwire.cli.process.ChildJvm;
import io.gradwire.internal.settings.EnvironmentVariables;
import io.gradwire.internal.settings.ServerTrainingSettings;
import io.gradwire.internal.settings.SettingKey;
import io.gradwire.server.internal.config.ConsistencyMode;
import io.gradwire.transport.internal.LinkProfile;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.Collections;
import java.util.List;
import org.jspecify.annotations.Nullable;
import picocli.CommandLine.Option;

/** The flags that add parameter servers to a job. */
public final class ServerLaunchOptions {
  /** In bits a second; faster than loopback. */
  private static final double UNLIMITED_RATE = 1e12;

  @Option(
      names = "--servers",
      paramLabel = "S",
      description = "Start S parameter servers beside the workers, in place of the all-reduce.")
  public @Nullable Integer count;

  @Option(
      names = "--consistency",
      paramLabel = "MODE",
      description = "With servers: sync, ssp:N or async (default: GRADWIRE_CONSISTENCY, or sync).")
  @Nullable String consistency;

  @Option(
      names = "--server-link",
      paramLabel = "LINK",
      description =
          "Emulate each server's link. Give it once, or once for each server (default: the round"
              + " trip of --link, with no rate limit).")
  List<String> links = new ArrayList<>();

  @Option(
      names = "--state",
      paramLabel = "DIR",
      description =
          "Store the servers' state in this folder, and restart any server that is killed.")
  @Nullable Path state;

  private static String variable(SettingKey settingKey) {
    return EnvironmentVariables.current().getOrDefault(settingKey.key(), "");
  }

  /**
   * Whether the workers use servers, either started by this command or named in the environment.
   */
  public boolean areUsed() {
    return count != null || !variable(SettingKey.SERVERS).isEmpty();
  }

  public ConsistencyMode consistency() {
    String mode = consistency == null ? variable(SettingKey.CONSISTENCY) : consistency;
    return consistency == null && mode.isEmpty()
        ? ConsistencyMode.SYNC
        : ConsistencyMode.parse(mode);
  }

  /** Rejects invalid values, and flags that would have no effect. */
  public void check() {
    if (!consistency().isSync() && !areUsed()) {
      throw new IllegalArgumentException(
          "the consistency is "
              + consistency()
              + ", but an all-reduce is always sync; add --servers S");
    }
    if (count == null) {
      if (state != null || !links.isEmpty()) {
        throw new IllegalArgumentException(
            "--state and --server-link are for servers that this command starts; add --servers S");
      }
      return;
    }
    FlagChecks.requireInRange("--servers", count, 1, ServerTrainingSettings.MAX_COUNT);
    if (!ChildJvm.isChild() && !variable(SettingKey.SERVERS).isEmpty()) {
      throw new IllegalArgumentException(
          "--servers starts local servers, but GRADWIRE_SERVERS names others; leave"
              + " out one of the two");
    }
    FlagChecks.parseLinks("--server-link", links, count, "servers");
  }

  /**
   * Describes the servers to start. Each end of an emulated connection adds half of the round trip,
   * so by default a server gets the workers' round trip, with no rate limit.
   */
  ServerLaunchConfig plan(@Nullable LinkProfile workerLink) {
    if (count == null) {
      return ServerLaunchConfig.NONE;
    }
    String defaultLink =
        workerLink == null || workerLink.roundTrip().isZero()
            ? ""
            : new LinkProfile(
                    UNLIMITED_RATE, UNLIMITED_RATE, workerLink.roundTrip(), workerLink.jitter())
                .toString();
    List<String> all =
        links.isEmpty()
            ? Collections.nCopies(count, defaultLink)
            : FlagChecks.parseLinks("--server-link", links, count, "servers");
    if (state != null) {
      FlagChecks.requireWritable("--state", state);
    }
    return new ServerLaunchConfig(all, state);
  }
}
