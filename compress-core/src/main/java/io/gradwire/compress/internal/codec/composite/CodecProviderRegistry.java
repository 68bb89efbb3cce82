package io.gradwire.compress.internal.codec.composite;

import io.gradwire.compress.CodecProvider;
import io.gradwire.compress.internal.codec.CodecSpec;
import io.gradwire.compress.internal.spec.NameSuggestions;
import io.gradwire.compress.internal.spec.SpecParser;
import java.util.ArrayList;
import java.util.Iterator;
import java.util.List;
import java.util.Locale;
import java.util.Map;
import java.util.ServiceConfigurationError;
import java.util.ServiceLoader;
import java.util.SortedMap;
import java.util.TreeMap;
import java.util.concurrent.atomic.AtomicBoolean;
import java.util.regex.Pattern;
import java.util.stream.Collectors;
import java.util.stream.Stream;
import org.jspecify.annotations.Nullable;
import org.slf4j.LoggerFactory;

/**
 * Finds the custom codecs on the class path for {@link CodecSpec#parse}. A broken provider affects
 * only the specs that name it.
 */
public final class CodecProviderRegistry {
  private static final Pattern NAME_PATTERN = Pattern.compile("[a-z][a-z0-9_-]{0,39}");
  private static final Pattern VALUE_PATTERN = Pattern.compile("[a-z0-9_.+%/-]{1,100}");

  /** Bounds the search, because a service loader may fail on the same entry forever. */
  private static final int MAX_PROBLEMS = 20;

  private static final AtomicBoolean WARNED = new AtomicBoolean();

  private final Map<String, List<Entry>> byName = new TreeMap<>();
  private final List<String> problems = new ArrayList<>();

  private record Entry(CodecProvider provider, SortedMap<String, String> defaults) {}

  /** Loads the providers through the thread's context class loader. */
  public CodecProviderRegistry() {
    Iterator<CodecProvider> found = ServiceLoader.load(CodecProvider.class).iterator();
    while (problems.size() < MAX_PROBLEMS) {
      String subject = "a codec provider";
      try {
        if (!found.hasNext()) {
          break;
        }
        CodecProvider provider = found.next();
        subject = provider.getClass().getName();
        add(provider);
      } catch (ServiceConfigurationError | LinkageError | RuntimeException e) {
        String cause = e.getCause() == null ? "" : ", from " + e.getCause();
        problems.add(subject + " cannot be used: " + e + cause);
      }
    }
  }

  private void add(CodecProvider provider) {
    String name = requireMatch(provider.name(), NAME_PATTERN, "name");
    if (CodecSpec.BUILT_IN.contains(name)) {
      throw new IllegalArgumentException(
          "the name " + name + " belongs to a built-in codec; choose another");
    }
    SortedMap<String, String> defaults = new TreeMap<>(Map.of(CustomSpec.FEEDBACK, "true"));
    provider
        .options()
        .forEach(
            (key, value) ->
                defaults.put(
                    requireMatch(key, NAME_PATTERN, "option"),
                    requireMatch(value, VALUE_PATTERN, "default")));
    byName.computeIfAbsent(name, unused -> new ArrayList<>()).add(new Entry(provider, defaults));
  }

  private static String requireMatch(@Nullable String word, Pattern pattern, String description) {
    if (word == null || !pattern.matcher(word).matches()) {
      throw new IllegalArgumentException(
          String.format(Locale.ROOT, "the %s \"%s\" must match %s", description, word, pattern));
    }
    return word;
  }

  /** Parses a spec whose name is not built in. */
  public CodecSpec parse(SpecParser text) {
    List<Entry> entries = byName.get(text.name());
    if (entries == null) {
      List<String> names =
          Stream.concat(CodecSpec.BUILT_IN.stream(), byName.keySet().stream()).toList();
      throw text.error(
          String.format(
              Locale.ROOT,
              "there is no codec \"%s\"%s; write name:key=value,... with one of the names %s, or"
                  + " add your codec's jar to the class path (GRADWIRE_CLASSPATH for"
                  + " bin/gradwire)%s",
              text.name(),
              NameSuggestions.hint(text.name(), names),
              String.join(", ", names),
              problems.stream().map(problem -> "; " + problem).collect(Collectors.joining())));
    }
    if (entries.size() > 1) {
      throw text.error(
          String.format(
              Locale.ROOT,
              "%s all have the name %s; rename one, or take its jar off the class path",
              entries.stream().map(entry -> entry.provider.getClass().getName()).toList(),
              text.name()));
    }
    return CustomSpec.parse(text, entries.get(0).provider, entries.get(0).defaults);
  }

  /**
   * Logs the broken providers, once per JVM. Otherwise nothing would report a provider that uses a
   * built-in name.
   */
  public static void warnOnce() {
    if (!WARNED.getAndSet(true)) {
      for (String problem : new CodecProviderRegistry().problems) {
        LoggerFactory.getLogger(CodecProviderRegistry.class).warn("{}", problem);
      }
    }
  }
}
