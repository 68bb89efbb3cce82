# Builds a module of the checkout at $root on first use. Sourced by the scripts that run one.
# shellcheck shell=bash disable=SC2154

# shellcheck source=bin/lib/java.sh
. "$root/bin/lib/java.sh"

class_path() {
  local jars=("$root/$1"/target/gradwire-*.jar)
  echo "${jars[0]}:$root/$1/target/lib/*${GRADWIRE_CLASSPATH:+:$GRADWIRE_CLASSPATH}"
}

# Maven writes the stamp when it packages the module, whoever asked it to.
is_fresh() {
  local stamp=$root/$1/target/classpath.stamp
  [ -f "$stamp" ] && [ -z "$(find "$root" \( -name target -o -name .git \) -prune -o -type f \
    \( -name pom.xml -o -path '*/src/main/*' \) -newer "$stamp" -print | head -n 1)" ]
}

# Ranks that start together share one build. The lock is a link to its holder's process id, so one
# that a killed build left behind is recognized.
take_lock() {
  local waited holder
  for ((waited = 0; waited < 1800; waited++)); do
    ln -s $$ "$1" 2>/dev/null && return
    holder=$(readlink "$1") || { [ -w "$root" ] || fail "cannot build: $root is not writable"; continue; }
    if kill -0 "$holder" 2>/dev/null; then sleep 1; else rm -f "$1"; fi
  done
  fail "another build has held $1 for 30 minutes; stop process $holder"
}

# Takes the module, and what its first build downloads.
build_if_stale() {
  local lock=$root/.build.lock
  if [ ! -L "$lock" ] && is_fresh "$1"; then return; fi
  (
    take_lock "$lock"
    trap 'rm -f "$lock"' EXIT
    is_fresh "$1" && exit
    command -v mvn >/dev/null || fail "mvn was not found; install Maven 3.8 or later"
    echo "gradwire: building; the first time, Maven downloads ${2:-about 200 MB}" >&2
    mkdir -p "$root/target"
    rm -rf "$root/$1/target/lib" "$root/$1/target/classpath.stamp" "$root/$1"/target/gradwire-*.jar
    if ! (cd "$root" && mvn -B -ntp -Dquick -Dmaven.test.skip=true -pl "$1" -am package) \
      >"$root/target/build.log" 2>&1 </dev/null; then
      grep -m 15 ERROR "$root/target/build.log" >&2 || tail -n 15 "$root/target/build.log" >&2
      fail "the build failed (it needs JDK 17 or later); see $root/target/build.log"
    fi
  )
}
