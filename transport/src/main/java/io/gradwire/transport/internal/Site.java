package io.gradwire.transport.internal;

import java.nio.file.Path;
import org.jspecify.annotations.Nullable;

/**
 * Where a worker is, and how the emulator treats that place.
 *
 * @param name shared by the workers that have fast links to each other; empty for none
 * @param inner the link to emulate towards the workers of the same site, if any
 * @param linkFile the emulated link to the outside is shared by all who name this file
 */
public record Site(String name, @Nullable Link inner, @Nullable Path linkFile) {
  public static final Site NONE = new Site("", null, null);

  /** Whether this can name a site. The empty name stands for none. */
  public static boolean isName(String name) {
    return name.matches("[\\w.-]{0,64}");
  }

  public boolean isNamed() {
    return !name.isEmpty();
  }

  /** Whether a peer that names {@code site} is in this one. */
  public boolean holds(String site) {
    return isNamed() && name.equals(site);
  }
}
