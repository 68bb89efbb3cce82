package io.gradwire.cli;

import java.util.Map;

/** Supplies the commands that are not in this module. {@link Main} finds it by ServiceLoader. */
public interface CommandProvider {
  /** The picocli command classes, by command name. */
  Map<String, Class<?>> commands();
}
