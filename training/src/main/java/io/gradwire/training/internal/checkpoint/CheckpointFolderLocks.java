package io.gradwire.training.internal.checkpoint;

import io.gradwire.compress.CheckpointException;
import io.gradwire.compress.internal.checkpoint.AtomicFile;
import io.gradwire.compress.internal.checkpoint.ExclusiveFileLock;
import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.security.SecureRandom;
import java.time.Duration;
import java.util.ArrayList;
import java.util.Collection;
import java.util.HashSet;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Locale;
import java.util.Map;
import java.util.Optional;
import java.util.Set;
import java.util.regex.Matcher;
import java.util.regex.Pattern;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/**
 * One worker's locks on the folders that its model resumes from and saves to. They keep a second
 * job out for as long as this one is alive.
 *
 * <p>Each worker locks a file of its own, which is named after its attempt. The members of a job
 * share the attempt, and so know each other's files. A worker locks first and then looks for other
 * jobs' locks, so of two jobs that start together at most one gets in. It looks only when it first
 * uses a folder, so a job that comes later cannot make it fail.
 */
public final class CheckpointFolderLocks {
  private static final Logger LOG = LoggerFactory.getLogger(CheckpointFolderLocks.class);
  private static final Pattern NAME =
      Pattern.compile("(\\.(run-[0-9a-f-]+)\\.rank-\\d+\\.[0-9a-f]{8})\\.(?:guard|lock)");

  /** A program may give every save a folder of its own. */
  private static final int MAX_FOLDERS = 16;

  /** Until a new file is locked, another job may take it for a dead worker's and delete it. */
  private static final int MAX_CREATE_TRIES = 8;

  private static final int MAX_PAUSE_MS = 100;

  /** The two files of a {@link ExclusiveFileLock}. */
  private record LockFiles(Path guard, Path lock) {
    static LockFiles of(Path folder, String stem) {
      return new LockFiles(folder.resolve(stem + ".guard"), folder.resolve(stem + ".lock"));
    }

    void delete() {
      try {
        Files.deleteIfExists(lock);
        Files.deleteIfExists(guard);
      } catch (IOException e) {
        LOG.debug("Cannot remove {}; the next job will", lock, e);
      }
    }
  }

  private record HeldLock(LockFiles files, ExclusiveFileLock lock) {
    void release() {
      files.delete();
      try {
        lock.close();
      } catch (IOException e) {
        LOG.debug("Cannot unlock {}", files.lock, e);
      }
    }
  }

  private final int rank;
  private final Duration maxWait;
  private final boolean isRetry;
  private final SecureRandom random = new SecureRandom();
  private final Map<Path, HeldLock> held = new LinkedHashMap<>(16, 0.75f, true);
  private final Set<String> ownNames = new HashSet<>();
  private String name = "";

  /**
   * Holds no lock yet.
   *
   * @param maxWait how long the workers of a job that has failed may take to notice that
   * @param isRetry whether to ignore other locks, which frozen workers of this job's earlier
   *     attempts may still hold
   */
  public CheckpointFolderLocks(int rank, Duration maxWait, boolean isRetry) {
    this.isRetry = isRetry;
    this.rank = rank;
    this.maxWait = maxWait;
  }

  /** Locks that are named after these attempts are this job's. */
  public synchronized void addOwn(Collection<RunAttempt> attempts) {
    attempts.forEach(attempt -> ownNames.add(attempt.label()));
  }

  /** Names the locks after the attempt, which is all that a later joiner will know. */
  public synchronized void setAttempt(RunAttempt attempt) {
    if (!name.equals(attempt.label())) {
      name = attempt.label();
      ownNames.add(name);
      List.copyOf(held.keySet()).forEach(this::lockUnchecked);
    }
  }

  /**
   * Does nothing if this worker has the folder's lock already.
   *
   * @throws CheckpointException if another job is using the folder
   */
  public void lock(Path folder) {
    long startNs = System.nanoTime();
    boolean logged = false;
    for (Optional<Path> other = tryLock(folder); other.isPresent(); other = tryLock(folder)) {
      if (System.nanoTime() - startNs >= maxWait.toNanos() || !pause()) {
        throw new CheckpointException(
            String.format(
                Locale.ROOT,
                "another running job is using the folder %s, and holds the lock %s; give each job"
                    + " and model its own folder, or stop that job. If its machine is lost or"
                    + " frozen, delete the lock",
                folder,
                other.get().getFileName()));
      }
      if (!logged && System.nanoTime() - startNs > Duration.ofSeconds(1).toNanos()) {
        logged = true;
        LOG.warn(
            "Another job holds {}; waiting {} s for it to end", other.get(), maxWait.toSeconds());
      }
    }
  }

  /** Is random, so that two jobs that start together do not keep giving way to each other. */
  private boolean pause() {
    try {
      Thread.sleep(1 + random.nextInt(MAX_PAUSE_MS));
      return true;
    } catch (InterruptedException e) {
      Thread.currentThread().interrupt();
      return false;
    }
  }

  /** Gives the other job's lock, if there is one. */
  private synchronized Optional<Path> tryLock(Path folder) {
    if (held.get(folder) != null) {
      return Optional.empty();
    }
    Optional<Path> other = otherJobsLock(folder);
    if (other.isEmpty()) {
      lockUnchecked(folder);
      other = otherJobsLock(folder);
      if (other.isPresent()) {
        release(folder);
      }
    }
    return other;
  }

  /** Also deletes the files that dead processes have left. */
  private Optional<Path> otherJobsLock(Path folder) {
    List<Path> live = new ArrayList<>();
    for (Path entry : CheckpointFolder.entries(folder)) {
      Matcher file = NAME.matcher(String.valueOf(entry.getFileName()));
      if (file.matches() && !ownNames.contains(file.group(2))) {
        LockFiles files = LockFiles.of(folder, file.group(1));
        try {
          new HeldLock(files, new ExclusiveFileLock(files.guard, files.lock)).release();
        } catch (ExclusiveFileLock.HeldException e) {
          live.add(files.lock);
        } catch (IOException e) {
          LOG.debug("Cannot tell whether {} is locked", files.lock, e);
        }
      }
    }
    return isRetry ? Optional.empty() : live.stream().findFirst();
  }

  /**
   * For a worker that has joined a job which uses the folder already. Does nothing where the folder
   * is read-only, or its file system has no locks.
   */
  public synchronized void lockUnchecked(Path folder) {
    for (int tries = 0; tries < MAX_CREATE_TRIES; tries++) {
      String stem = String.format(Locale.ROOT, ".%s.rank-%d.%08x", name, rank, random.nextInt());
      LockFiles files = LockFiles.of(folder, stem);
      try {
        AtomicFile.createFolder(folder.toAbsolutePath());
        HeldLock taken = new HeldLock(files, new ExclusiveFileLock(files.guard, files.lock));
        Optional.ofNullable(held.put(folder, taken)).ifPresent(HeldLock::release);
        if (Files.exists(files.guard) && Files.exists(files.lock)) {
          break;
        }
      } catch (IOException e) {
        LOG.debug("Cannot lock {}", files.lock, e);
        files.delete();
        if (!(e instanceof ExclusiveFileLock.HeldException)) {
          break;
        }
      }
    }
    if (held.size() > MAX_FOLDERS) {
      release(held.keySet().iterator().next());
    }
  }

  private void release(Path folder) {
    Optional.ofNullable(held.remove(folder)).ifPresent(HeldLock::release);
  }

  /** Any thread may call it. */
  public synchronized void releaseAll() {
    held.values().forEach(HeldLock::release);
    held.clear();
  }
}
