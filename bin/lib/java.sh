# Finds Java, and checks GRADWIRE_CLASSPATH. Sourced in a checkout and in an archive alike.
# shellcheck shell=bash

fail() {
  echo "gradwire: $*" >&2
  exit 1
}

java=${JAVA_HOME:+$JAVA_HOME/bin/}java
command -v "$java" >/dev/null || fail "$java was not found; install Java 17 or later, or set JAVA_HOME"

# Java skips an entry that is missing, and the codec in it would then just be unknown.
IFS=: read -ra extra_entries <<<"${GRADWIRE_CLASSPATH:-}"
for entry in ${extra_entries[@]+"${extra_entries[@]}"}; do
  [ -z "$entry" ] || [ -e "${entry%\*}" ] ||
    fail "GRADWIRE_CLASSPATH names $entry, which does not exist; list jars and folders, with : between them"
done
