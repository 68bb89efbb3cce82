package io.gradwire.cli.admin;

import io.gradwire.internal.settings.EnvironmentVariables;
import io.gradwire.internal.settings.SettingKey;
import io.gradwire.transport.internal.trust.AllowListEntry;
import io.gradwire.transport.internal.trust.KeyFile;
import io.gradwire.transport.internal.trust.KeyIdentity;
import java.nio.file.Path;
import java.util.Locale;
import java.util.concurrent.Callable;
import org.jspecify.annotations.Nullable;
import picocli.CommandLine.Command;
import picocli.CommandLine.Model.CommandSpec;
import picocli.CommandLine.Option;
import picocli.CommandLine.Parameters;
import picocli.CommandLine.Spec;

/** The command {@code gradwire keygen}. */
@Command(
    name = "keygen",
    sortOptions = false,
    description = "Generate a key and print its allow-list line, or generate a shared secret.")
public final class KeygenCommand implements Callable<Integer> {
  private static final Path DEFAULT_FILE = Path.of("gradwire.key");

  @Spec CommandSpec spec;

  @Parameters(
      arity = "0..1",
      paramLabel = "FILE",
      description = "The new file for the private key (default: gradwire.key).")
  @Nullable Path file;

  @Option(
      names = "--role",
      paramLabel = "WORDS",
      description =
          "The roles that the key may take: worker (the default), coordinator, server, relay,"
              + " rank=N or rank=N-M, separated by commas.")
  String roles = "worker";

  @Option(
      names = "--show",
      description =
          "Print the allow-list line of an existing key: that of FILE, or else of GRADWIRE_SECRET"
              + " or GRADWIRE_KEY_FILE.")
  boolean show;

  @Option(names = "--secret", description = "Print a new value for GRADWIRE_SECRET instead.")
  boolean secret;

  @Override
  public Integer call() {
    if (secret) {
      if (file != null || show || spec.commandLine().getParseResult().hasMatchedOption("--role")) {
        throw new IllegalArgumentException(
            "--secret only prints a new secret; leave out the other arguments");
      }
      spec.commandLine().getOut().println(KeyIdentity.newSecret());
      return 0;
    }
    try {
      AllowListEntry.parse(roles);
    } catch (IllegalArgumentException e) {
      throw new IllegalArgumentException("--role is \"" + roles + "\"; " + e.getMessage(), e);
    }
    KeyIdentity identity = show ? loadExisting() : create(file == null ? DEFAULT_FILE : file);
    String words = roles.strip().replaceAll("[,\\s]+", " ");
    spec.commandLine().getOut().println(identity.fingerprint() + " " + words);
    return 0;
  }

  private KeyIdentity create(Path target) {
    KeyIdentity identity = KeyIdentity.generate();
    KeyFile.write(identity, target);
    spec.commandLine()
        .getErr()
        .printf(
            Locale.ROOT,
            "Keep %s private, and name it in GRADWIRE_KEY_FILE. Its allow-list line is public.%n",
            target);
    return identity;
  }

  private KeyIdentity loadExisting() {
    if (file != null) {
      return KeyFile.read(file);
    }
    String sharedSecret = EnvironmentVariables.current().getOrDefault(SettingKey.SECRET.key(), "");
    String keyFile = EnvironmentVariables.current().getOrDefault(SettingKey.KEY_FILE.key(), "");
    if (!sharedSecret.isEmpty()) {
      return KeyIdentity.ofSecret(sharedSecret);
    }
    return KeyFile.read(
        keyFile.isEmpty() ? DEFAULT_FILE : KeyFile.path(SettingKey.KEY_FILE.key(), keyFile));
  }
}
