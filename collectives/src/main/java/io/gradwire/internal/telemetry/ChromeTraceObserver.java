package io.gradwire.internal.telemetry;

import java.time.Instant;
import java.time.temporal.ChronoUnit;
import java.util.HashMap;
import java.util.List;
import java.util.Locale;
import java.util.Map;
import java.util.stream.Collectors;

/**
 * Converts a worker's events to Chrome's trace format, and passes them to a {@link TraceFile}. Each
 * rank appears as a process, and each of its groups has one track for calls and one for waits.
 */
final class ChromeTraceObserver implements TelemetryObserver {
  /** Waits for the same peers with a shorter gap between them are drawn as one. */
  private static final long MERGE_GAP_NS = 200_000;

  /** A longer wait is drawn in parts, so that it shows in the trace of a job that is stuck. */
  private static final long MAX_WAIT_SLICE_NS = 5_000_000_000L;

  private static final int MAX_GROUPS = 256;
  private static final int MAX_NAME_CHARS = 200;

  /** Tracks are written as thread ids, so no two ranks may use the same number. */
  private static final int TRACKS_PER_RANK = 2 * (MAX_GROUPS + 1);

  private record Wait(List<Integer> peers, long startNs, long endNs) {}

  private final TraceFile file;
  private final long epochMicros = ChronoUnit.MICROS.between(Instant.EPOCH, Instant.now());
  private final long epochNs = System.nanoTime();
  private final Map<String, Integer> tracks = new HashMap<>();

  /** The wait that may still be extended, keyed by the group's track for calls. */
  private final Map<Integer, Wait> openWaits = new HashMap<>();

  private int rank;
  private long transfers;

  ChromeTraceObserver(TraceFile file) {
    this.file = file;
  }

  @Override
  public synchronized void onJoined(Worker worker) {
    rank = worker.rank();
    addMetadata("process_name", firstTrack(), "rank " + rank);
  }

  private int processId() {
    // Perfetto reserves 0 for the system.
    return rank + 1;
  }

  private int firstTrack() {
    return processId() * TRACKS_PER_RANK;
  }

  private int track(String group) {
    String name = tracks.size() < MAX_GROUPS || tracks.containsKey(group) ? group : "other groups";
    Integer track = tracks.get(name);
    if (track == null) {
      track = firstTrack() + 2 * tracks.size();
      tracks.put(name, track);
      String suffix = name.isEmpty() ? "" : " in " + name;
      addMetadata("thread_name", track, "calls" + suffix);
      addMetadata("thread_name", track + 1, "waits" + suffix);
    }
    return track;
  }

  @Override
  public synchronized void onViewChanged(int number, List<Integer> members) {
    String extraJson = ",\"s\":\"p\",\"args\":{\"members\":\"" + members + "\"}";
    addEvent('i', "view " + number, track(""), System.nanoTime(), extraJson);
  }

  @Override
  public synchronized void onCallFinished(CallEvent call) {
    int track = track(call.group());
    CallStats stats = call.stats();
    String statsJson =
        "\"tensor_bytes\":"
            + stats.tensorBytes()
            + ",\"frame_bytes\":"
            + stats.frameBytes()
            + ",\"encode_us\":"
            + stats.encodeNs() / 1000
            + ",\"wire_us\":"
            + call.wireNs() / 1000
            + ",\"decode_us\":"
            + stats.decodeNs() / 1000;
    if (call.round() == CallEvent.NO_ROUND) {
      String id = ",\"cat\":\"transfer\",\"id2\":{\"local\":\"0x" + Long.toHexString(++transfers);
      addEvent('b', call.call(), track, call.startNs(), id + "\"},\"args\":{" + statsJson + "}");
      addEvent('e', call.call(), track, call.endNs(), id + "\"}");
    } else {
      String extraJson = ",\"args\":{\"round\":" + call.round() + "," + statsJson + "}";
      addSlice(call.call(), track, call.startNs(), call.endNs(), extraJson);
      for (CallStats.Interval interval : stats.intervals()) {
        addSlice(
            interval.isEncode() ? "encode" : "decode",
            track,
            interval.startNs(),
            interval.endNs(),
            "");
      }
    }
    endWait(track);
  }

  @Override
  public synchronized void onWaited(String group, List<Integer> peers, long startNs, long endNs) {
    int track = track(group);
    Wait open = openWaits.get(track);
    if (open != null
        && open.peers.equals(peers)
        && startNs - open.endNs < MERGE_GAP_NS
        && open.endNs - open.startNs < MAX_WAIT_SLICE_NS) {
      openWaits.put(track, new Wait(peers, open.startNs, endNs));
    } else {
      endWait(track);
      openWaits.put(track, new Wait(peers, startNs, endNs));
    }
  }

  private void endWait(int track) {
    Wait wait = openWaits.remove(track);
    if (wait != null && wait.endNs - wait.startNs >= MERGE_GAP_NS) {
      String name =
          (wait.peers.size() == 1 ? "rank " : "ranks ")
              + wait.peers.stream().map(String::valueOf).collect(Collectors.joining(", "));
      addSlice("wait for " + name, track + 1, wait.startNs, wait.endNs, "");
    }
  }

  @Override
  public synchronized void onResidualMeasured(String group, String reducer, double residualNorm) {
    if (Double.isFinite(residualNorm)) {
      String name = "residual of " + (group.isEmpty() ? "" : group + "/") + reducer;
      addEvent(
          'C', name, track(group), System.nanoTime(), ",\"args\":{\"norm\":" + residualNorm + "}");
    }
  }

  private void addMetadata(String kind, int track, String name) {
    addEvent('M', kind, track, epochNs, ",\"args\":{\"name\":" + quoted(name) + "}");
  }

  private void addSlice(String name, int track, long startNs, long endNs, String extraJson) {
    addEvent(
        'X', name, track, startNs, ",\"dur\":" + (micros(endNs) - micros(startNs)) + extraJson);
  }

  private void addEvent(char phase, String name, int track, long atNs, String extraJson) {
    file.add(
        "{\"ph\":\""
            + phase
            + "\",\"name\":"
            + quoted(name)
            + ",\"pid\":"
            + processId()
            + ",\"tid\":"
            + track
            + ",\"ts\":"
            + micros(atNs)
            + extraJson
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
      List.copyOf(openWaits.keySet()).forEach(this::endWait);
    }
    file.close();
  }
}
