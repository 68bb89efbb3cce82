package io.gradwire.internal.watch;

import java.time.Instant;
import java.time.temporal.ChronoUnit;
import java.util.HashMap;
import java.util.List;
import java.util.Locale;
import java.util.Map;
import java.util.stream.Collectors;

/** Converts a worker's events to Chrome's trace format, and passes them to a {@link TraceFile}. Each rank appears as a process, and each of its groups has one track for calls and one for waits. */
final class Trace implements Observer {
  /** Waits for the same peers with a shorter gap between them are drawn as one. */
  private static final long GAP_NS = 200_000;

  /** A longer wait is drawn in parts, so that it shows in the trace of a job that is stuck. */
  private static final long LONGEST_WAIT_NS = 5_000_000_000L;

  private static final int MAX_GROUPS = 256;
  private static final int MAX_NAME_CHARS = 200;

  /** Tracks are written as thread ids, so no two ranks may use the same number. */
  private static final int TRACKS_OF_A_RANK = 2 * (MAX_GROUPS + 1);

  private record Wait(List<Integer> peers, long startNs, long endNs) {}

  private final TraceFile file;
  private final long epochMicros = ChronoUnit.MICROS.between(Instant.EPOCH, Instant.now());
  private final long epochNs = System.nanoTime();
  private final Map<String, Integer> tracks = new HashMap<>();

  /** The wait that may still be extended, keyed by the group's track for calls. */
  private final Map<Integer, Wait> waits = new HashMap<>();

  private int rank;
  private long transfers;

  Trace(TraceFile file) {
    this.file = file;
  }

  @Override
  public synchronized void joined(Worker worker) {
    rank = worker.rank();
    file.begin();
    describe("process_name", firstTrack(), "rank " + rank);
  }

  private int process() {
    // Perfetto reserves 0 for the system.
    return rank + 1;
  }

  private int firstTrack() {
    return process() * TRACKS_OF_A_RANK;
  }

  private int track(String group) {
    String name = tracks.size() < MAX_GROUPS || tracks.containsKey(group) ? group : "other groups";
    Integer track = tracks.get(name);
    if (track == null) {
      track = firstTrack() + 2 * tracks.size();
      tracks.put(name, track);
      String suffix = name.isEmpty() ? "" : " in " + name;
      describe("thread_name", track, "calls" + suffix);
      describe("thread_name", track + 1, "waits" + suffix);
    }
    return track;
  }

  @Override
  public synchronized void viewed(int number, List<Integer> members) {
    String facts = ",\"s\":\"p\",\"args\":{\"members\":\"" + members + "\"}";
    event('i', "view " + number, track(""), System.nanoTime(), facts);
  }

  @Override
  public synchronized void called(Activity call) {
    int track = track(call.group());
    Effort effort = call.effort();
    String costs =
        "\"tensor_bytes\":"
            + effort.tensorBytes()
            + ",\"frame_bytes\":"
            + effort.frameBytes()
            + ",\"encode_us\":"
            + effort.encodeNs() / 1000
            + ",\"wire_us\":"
            + call.wireNs() / 1000
            + ",\"decode_us\":"
            + effort.decodeNs() / 1000;
    if (call.round() == Activity.BESIDE_ROUNDS) {
      String id = ",\"cat\":\"transfer\",\"id2\":{\"local\":\"0x" + Long.toHexString(++transfers);
      event('b', call.call(), track, call.startNs(), id + "\"},\"args\":{" + costs + "}");
      event('e', call.call(), track, call.endNs(), id + "\"}");
    } else {
      String facts = ",\"args\":{\"round\":" + call.round() + "," + costs + "}";
      slice(call.call(), track, call.startNs(), call.endNs(), facts);
      for (Effort.Stretch part : effort.stretches()) {
        slice(part.encodes() ? "encode" : "decode", track, part.startNs(), part.endNs(), "");
      }
    }
    endWait(track);
  }

  @Override
  public synchronized void waited(String group, List<Integer> peers, long startNs, long endNs) {
    int track = track(group);
    Wait open = waits.get(track);
    if (open != null
        && open.peers.equals(peers)
        && startNs - open.endNs < GAP_NS
        && open.endNs - open.startNs < LONGEST_WAIT_NS) {
      waits.put(track, new Wait(peers, open.startNs, endNs));
    } else {
      endWait(track);
      waits.put(track, new Wait(peers, startNs, endNs));
    }
  }

  private void endWait(int track) {
    Wait wait = waits.remove(track);
    if (wait != null && wait.endNs - wait.startNs >= GAP_NS) {
      String name =
          (wait.peers.size() == 1 ? "rank " : "ranks ")
              + wait.peers.stream().map(String::valueOf).collect(Collectors.joining(", "));
      slice("wait for " + name, track + 1, wait.startNs, wait.endNs, "");
    }
  }

  @Override
  public synchronized void measured(String group, String reducer, double residualNorm) {
    if (Double.isFinite(residualNorm)) {
      String name = "residual of " + (group.isEmpty() ? "" : group + "/") + reducer;
      event(
          'C', name, track(group), System.nanoTime(), ",\"args\":{\"norm\":" + residualNorm + "}");
    }
  }

  private void describe(String what, int track, String name) {
    event('M', what, track, epochNs, ",\"args\":{\"name\":" + quoted(name) + "}");
  }

  private void slice(String name, int track, long startNs, long endNs, String rest) {
    event('X', name, track, startNs, ",\"dur\":" + (micros(endNs) - micros(startNs)) + rest);
  }

  private void event(char phase, String name, int track, long atNs, String rest) {
    file.add(
        "{\"ph\":\""
            + phase
            + "\",\"name\":"
            + quoted(name)
            + ",\"pid\":"
            + process()
            + ",\"tid\":"
            + track
            + ",\"ts\":"
            + micros(atNs)
            + rest
            + "}");
  }

  /** Converts to wall-clock time, so that ranks line up as well as their machines' clocks do. */
  private long micros(long nanoTime) {
    return epochMicros + Math.floorDiv(nanoTime - epochNs, 1000);
  }

  /** Returns the text as an ASCII JSON string, cut to the length limit. */
  private static String quoted(String text) {
    StringBuilder out = new StringBuilder("\"");
    for (int i = 0; i < Math.min(text.length(), MAX_NAME_CHARS); i++) {
      char c = text.charAt(i);
      if (c == '"' || c == '\\') {
        out.append('\\').append(c);
      } else if (c < ' ' || c > '~') {
        out.append(String.format(Locale.ROOT, "\\u%04x", (int) c));
      } else {
        out.append(c);
      }
    }
    return out.append('"').toString();
  }

  @Override
  public void close() {
    synchronized (this) {
      List.copyOf(waits.keySet()).forEach(this::endWait);
    }
    file.close();
  }
}
