package io.gradwire;

import static java.util.Objects.requireNonNull;

import io.gradwire.internal.settings.SettingKey;
import io.gradwire.transport.internal.UnitParser;
import java.nio.file.Path;
import java.time.Duration;
import java.util.HashMap;
import java.util.Map;

/**
 * The settings that workers, parameter servers and their clients have in common. A setting that is
 * not given here comes from its environment variable, or else has its default. One thread at a time
 * may use a builder. Do not extend this class; later versions add methods.
 *
 * @param <B> the type of the builder, which each method returns
 */
public abstract class EndpointBuilder<B extends EndpointBuilder<B>> {
  private final Map<String, String> variables = new HashMap<>();

  protected EndpointBuilder() {}

  /** Overrides an environment variable. */
  @SuppressWarnings("unchecked")
  protected final B set(String variable, Object value) {
    requireNonNull(value, variable);
    variables.put(
        variable, value instanceof Duration time ? UnitParser.format(time) : value.toString());
    return (B) this;
  }

  /** Returns the overridden environment variables. */
  protected final Map<String, String> variables() {
    return Map.copyOf(variables);
  }

  /**
   * {@code GRADWIRE_JOB}: the job's name. Only processes with the same name connect to each other.
   */
  public B job(String name) {
    return set(SettingKey.JOB.key(), name);
  }

  /**
   * {@code GRADWIRE_SECRET}: 32 or more characters that the whole job shares. With a secret or a
   * key, all traffic is encrypted and unauthenticated peers are rejected. Beyond loopback, one of
   * the two is required.
   */
  public B secret(String secret) {
    return set(SettingKey.SECRET.key(), secret);
  }

  /** {@code GRADWIRE_KEY_FILE}: this process's own key, instead of a shared secret. */
  public B keyFile(Path file) {
    return set(SettingKey.KEY_FILE.key(), file);
  }

  /**
   * {@code GRADWIRE_ALLOW_FILE}: the keys that this process trusts. The file may change at any
   * time.
   */
  public B allowFile(Path file) {
    return set(SettingKey.ALLOW_FILE.key(), file);
  }

  /**
   * {@code GRADWIRE_INSECURE}: allows connections beyond loopback with neither a secret nor a key.
   */
  public B insecure(boolean insecure) {
    return set(SettingKey.INSECURE.key(), insecure);
  }

  /**
   * {@code GRADWIRE_PEER_TIMEOUT}: how long a peer may send nothing at all. After that a worker
   * counts as lost, and a client redials its server. The default is 30 s.
   */
  public B peerTimeout(Duration timeout) {
    return set(SettingKey.PEER_TIMEOUT.key(), timeout);
  }

  /** {@code GRADWIRE_LINK}: emulates this process's link, such as {@code 100mbit,50ms}. */
  public B link(String link) {
    return set(SettingKey.LINK.key(), link);
  }
}
