package io.gradwire.transport.internal;

import java.nio.file.Path;
import org.jspecify.annotations.Nullable;

/**
 * The site that a worker belongs to, and the link emulation settings for that site.
 *
 * @param name shared by the workers that have fast links to each other; empty for no site
 * @param innerLink the link to emulate towards workers of the same site, if any
 * @param linkFile if set, all workers that name this file share one emulated link to other sites
 */
public record Site(String name, @Nullable LinkProfile innerLink, @Nullable Path linkFile) {
  public static final Site NONE = new Site("", null, null);

  /** Returns whether this is a valid site name. The empty name means no site. */
  public static boolean isValidName(String name) {
    return name.matches("[\\w.-]{0,64}");
  }

  public boolean isNamed() {
    return !name.isEmpty();
  }

  /** Returns whether a peer that reports this site name is in the same site. */
  public boolean matches(String site) {
    return isNamed() && name.equals(site);
  }
}
