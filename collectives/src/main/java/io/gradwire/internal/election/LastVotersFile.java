package io.gradwire.internal.election;

import static java.nio.charset.StandardCharsets.UTF_8;
import static java.util.Objects.requireNonNull;

import io.gradwire.internal.membership.AgreedGroupSettings;
import io.gradwire.internal.membership.NodeContact;
import io.gradwire.internal.wire.MalformedMessageException;
import io.gradwire.internal.wire.RecordCodec;
import io.gradwire.internal.wire.WireReader;
import io.gradwire.transport.internal.ErrorText;
import java.io.IOException;
import java.io.InputStream;
import java.nio.file.Files;
import java.nio.file.Path;
import java.nio.file.StandardCopyOption;
import java.util.Arrays;
import java.util.List;
import java.util.UUID;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/**
 * The voters of rank 0's job, in a file in the temporary folder. It only tells a restarted rank 0
 * to be careful, so a failure to use it is logged and ignored. It holds a list of {@link
 * NodeContact}s, and a further byte once its worker has closed.
 */
public final class LastVotersFile implements WorkerNodeSettings.LastVoters {
  private static final Logger LOG = LoggerFactory.getLogger(LastVotersFile.class);
  private static final RecordCodec<NodeContact> CODEC =
      new RecordCodec<>(0, List.of(NodeContact.class));
  private static final int MAX_BYTES = 8192;

  private final Path file;
  private final boolean needed;
  private volatile boolean closed;

  public LastVotersFile(String job, int port, AgreedGroupSettings world) {
    UUID name =
        UUID.nameUUIDFromBytes((System.getProperty("user.name") + "/" + job).getBytes(UTF_8));
    file =
        Path.of(System.getProperty("java.io.tmpdir"), "gradwire-" + name + "-" + port + ".voters");
    // Otherwise there are not enough ranks for two groups.
    needed = 2 * world.minMembers() <= world.size();
  }

  @Override
  public List<NodeContact> read() {
    if (!needed || !Files.isRegularFile(file)) {
      return List.of();
    }
    try (InputStream stream = Files.newInputStream(file)) {
      WireReader in = WireReader.of(stream.readNBytes(MAX_BYTES));
      List<NodeContact> voters = in.readList(() -> CODEC.decode(in));
      closed = in.hasMore();
      return voters;
    } catch (IOException | MalformedMessageException e) {
      LOG.warn("Ignoring {}, which cannot be read: {}", file, ErrorText.reason(e));
      return List.of();
    }
  }

  @Override
  public boolean hasClosed() {
    return closed;
  }

  /** Records that this worker has closed normally. Call it once its node has stopped. */
  public void markClosed() {
    write(read(), 1);
  }

  @Override
  public void write(List<NodeContact> voters) {
    write(voters, 0);
  }

  private void write(List<NodeContact> voters, int furtherBytes) {
    try {
      if (!needed || voters.isEmpty()) {
        Files.deleteIfExists(file);
        return;
      }
      Path next = Files.createTempFile(requireNonNull(file.getParent()), "gradwire-", ".tmp");
      byte[] list =
          WireReader.encode(
              out ->
                  WireReader.writeList(out, voters, voter -> out.writeBytes(CODEC.encode(voter))));
      Files.write(next, Arrays.copyOf(list, list.length + furtherBytes));
      Files.move(next, file, StandardCopyOption.ATOMIC_MOVE);
    } catch (IOException e) {
      LOG.warn("Cannot record the job's voters in {}: {}", file, ErrorText.reason(e));
    }
  }

  @Override
  public String toString() {
    return file.toString();
  }
}
